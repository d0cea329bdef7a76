"""Studies: learning algorithms, compared across the benchmark's tasks and across training seeds.

Start with `study.py`, whose `run_study` runs one `Trial` (`trial.py`) for each algorithm, task and
seed. `task.py` is what an algorithm is given, and `testing.py` scores it. `folder.py` and
`history.py` save and reuse runs. `findings.py` and `statistics.py` summarise them, and `report.py`
writes the tables and figures. The reference algorithms are in `single_seat/`, `self_play/` and
`ripple_ppo.py`.
"""
