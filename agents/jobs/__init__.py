"""Run independent jobs in this process, in worker processes or on a Dask cluster.

Start with `job.py` for what a job is, and `backends.py` for where it can run. `processes.py`
manages the workers, `shipping.py` sends them a user's code, and `stopping.py` handles signals.
"""
