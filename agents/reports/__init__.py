"""Present results as text, HTML pages and figures.

A tournament is shown by `tournament.py` in the terminal, and by `tournament_page.py` as a page.
`opponents.py` and `positions.py` do both for the suites. `viewer.py` feeds the game viewer. The
templates are in `pages/`, and `tables.py` and `plotting.py` are helpers that other packages share.

`arena` calls this package, so the classes of its results are imported here only for annotations.
"""
