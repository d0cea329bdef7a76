"""Where chunks are played: in this process, in child processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from .guard import Guards, play_on_cluster
from .match import Chunk, Fault, Played, play

CONNECT_SECONDS = 10
_QUEUED_PER_WORKER = 4


class Backend(NamedTuple):
    submit: Callable[[Chunk], Future[Played | Fault]]
    window: int  # how many chunks to have under way


@contextmanager
def in_process() -> Iterator[Backend]:
    def submit(chunk: Chunk) -> Future[Played | Fault]:
        future: Future[Played | Fault] = Future()
        future.set_result(play(chunk))
        return future

    with threadpool_limits(1, "blas"):  # as in a child, so that rounding is the same
        yield Backend(submit, 1)


@contextmanager
def in_children(workers: int) -> Iterator[Backend]:
    guards, threads = Guards(), ThreadPoolExecutor(workers)
    try:
        yield Backend(
            lambda chunk: threads.submit(guards.play, chunk), workers * _QUEUED_PER_WORKER
        )
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        guards.close()


@contextmanager
def on_cluster(address: str) -> Iterator[Backend]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            'a scheduler needs Dask: run `pip install ".[dask]"` in the checkout'
        ) from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"the scheduler at {address} does not answer: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise ValueError(f"the scheduler at {address} has no workers") from None
        executor = client.get_executor(pure=False)
        window = sum(client.nthreads().values()) * _QUEUED_PER_WORKER
        try:
            yield Backend(lambda chunk: executor.submit(play_on_cluster, chunk), window)
        finally:
            executor.shutdown(wait=False)
