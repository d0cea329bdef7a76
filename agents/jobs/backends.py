"""Where jobs run: in this process, in worker processes, or on a Dask cluster."""

import functools
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ripple_env import Game
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleValueError

from .blas import one_blas_thread
from .job import STATUS_SIZE, Job, JobLost, WorkersLost
from .processes import Workers

MAX_WORKERS = 256
CONNECT_SECONDS = 10
_POLL_SECONDS = 1


class Backend(NamedTuple):
    """A place to run jobs. `workers` is how many can run at once, or 0 for this process."""

    submit: Callable[[Job], Future[Any]]
    workers: int
    check: Callable[[], None] = lambda: None  # raises if the work can never finish
    # Raised by the future of a job that is not retried.
    lost_job_errors: tuple[type[Exception], ...] = ()

    def result(self, future: Future[Any]) -> Any:
        """Wait for a job's result."""
        while not self.wait([future]):
            pass
        try:
            return future.result()
        except self.lost_job_errors:
            raise JobLost(
                "Dask gave up on a job, since each worker that it was sent to died. "
                "Is there enough memory, and time?"
            ) from None

    def wait(self, futures: Collection[Future[Any]]) -> set[Future[Any]]:
        """Wait a moment for any of the futures, and return those that are done."""
        done = wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done
        if not done or any(item.cancelled() or item.exception() for item in done):
            self.check()
        return done


def out_of_process(workers: int | None, scheduler: str | None) -> AbstractContextManager[Backend]:
    """Return the backend that the `workers` and `scheduler` keywords ask for."""
    if workers is not None and scheduler is not None:
        raise RippleValueError("give workers or a scheduler, not both")
    if scheduler is not None:
        return on_cluster(scheduler)
    return in_workers(check_int("workers", 1 if workers is None else workers, 1, MAX_WORKERS))


@contextmanager
def in_process() -> Iterator[Backend]:
    """Run each job in this process, as soon as it is submitted."""

    def submit(job: Job) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(job.run(np.zeros(STATUS_SIZE, np.int64)))
        return future

    with one_blas_thread():
        yield Backend(submit, workers=0)


@contextmanager
def in_workers(count: int) -> Iterator[Backend]:
    """Run jobs in up to `count` worker processes, which are killed when the block ends."""
    Game(seed=0)  # on a cold cache this process compiles first, so that it can explain the wait
    workers, threads = Workers(), ThreadPoolExecutor(count)
    try:
        yield Backend(lambda job: threads.submit(workers.run, job), count)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        workers.close()


@contextmanager
def on_cluster(address: str) -> Iterator[Backend]:
    """Run jobs on the Dask cluster whose scheduler is at `address`."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise RippleValueError(
            'a scheduler needs Dask: run `pip install ".[dask]"` in the checkout'
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RippleValueError(f"the scheduler at {address} does not answer: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise RippleValueError(f"the scheduler at {address} has no workers") from None
        executor, had_workers = client.get_executor(pure=False), True

        def check() -> None:
            """Raise if the scheduler is lost, and warn once if it has no workers left."""
            nonlocal had_workers
            try:
                if client.status != "running":
                    raise ConnectionError
                has_workers = bool(client.nthreads())
            except OSError:
                raise WorkersLost(f"the scheduler at {address} has been lost") from None
            if had_workers and not has_workers:
                logging.getLogger("ripple_agents").warning(
                    "Waiting for Dask workers: the scheduler at %s has none left.", address
                )
            had_workers = has_workers

        threads = sum(client.nthreads().values())
        # Closing the client cancels whatever is left.
        submit = functools.partial(executor.submit, _run_on_cluster, client.id)
        yield Backend(submit, threads, check, (KilledWorker,))


_CLUSTER_WORKERS: dict[str, Workers] = {}  # by client


def _run_on_cluster(client: str, job: Job) -> Any:
    """Run a job from a Dask task, in a child process of the Dask worker.

    Each client has its own child processes, since a user's modules stay loaded in them.
    """
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    for other_client in _CLUSTER_WORKERS.copy().keys() - {client}:
        _CLUSTER_WORKERS[other_client].close_idle()
    workers = _CLUSTER_WORKERS.setdefault(client, Workers())
    return workers.run(job, is_cancelled=lambda: task.state == "cancelled")
