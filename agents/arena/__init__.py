"""Tournaments and benchmark suites: playing the games, and computing the results.

Start with `tournament.py`, whose `evaluate` loads the policies (`entrants.py`), decides who plays
whom (`schedule.py` and `suites.py`) and hands over to the driver in `runner.py`. A *match* is all
the games between some entrants, who are its *sides*. It is played in *chunks*.

- Playing: `match.py`, `referee.py`, and `positions.py` for the suite of single positions.
- Counting: `tally.py`, and `audit.py` for the analysis of moves.
- Statistics: `totals.py` and `statistics.py`.
- Results: `results.py`, `findings.py` and `outputs.py`. The package `reports` renders them.
- Resuming: `match_record.py` and `resume.py`.
"""
