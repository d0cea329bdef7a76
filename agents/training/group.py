"""The workers of one run, and what they exchange. Only numbers and JSON pass between them."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, distributed

from ..jobs.job import WorkersLost
from .stopwatch import Stopwatch

LEADER = 0
SILENCE_SECONDS = 600  # for which a worker waits on one that neither answers nor hangs up


class ProcessGroup:
    """All the workers make each call together. By default, a group is one worker alone."""

    def __init__(self, rank: int = LEADER, size: int = 1, local_rank: int = 0) -> None:
        self.rank, self.size, self.local_rank = rank, size, local_rank
        self.leads = rank == LEADER
        self.watch = Stopwatch()
        self.on_the_clock = False  # waiting for the others to start is not counted as exchange

    def all_gather(self, value: Any) -> list[Any]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        text = json.dumps(value).encode()
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(text)
        self._exchange(distributed.all_reduce, sizes)
        own = _as_tensor(text.ljust(int(sizes.max())))
        texts = [torch.empty_like(own) for _ in range(self.size)]
        self._exchange(distributed.all_gather, texts, own)
        return [json.loads(text.numpy().tobytes()) for text in texts]

    def broadcast_bytes(self, data: bytes) -> bytes:
        """What the leader gives, which must not be empty."""
        if self.size == 1:
            return data
        size = self.all_gather(len(data))[LEADER]
        shared = _as_tensor(data if self.leads else bytes(size))
        self._exchange(distributed.broadcast, shared, LEADER)
        return shared.numpy().tobytes()

    def all_reduce_mean(self, tensor: Tensor) -> None:
        if self.size > 1:
            total = tensor.cpu()
            self._exchange(distributed.all_reduce, total)
            tensor.copy_(total / self.size)

    @torch.no_grad()
    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
            self._exchange(distributed.broadcast, joined, LEADER)
            parts = torch.split(joined, [tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def _exchange(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            with self.watch("exchange") if self.on_the_clock else nullcontext():
                collective(*arguments)
        except RuntimeError as error:
            raise WorkersLost(
                f"another worker has stopped, or has been silent for {SILENCE_SECONDS // 60} "
                "minutes. The last checkpoint stands, if there is one: repeat the command "
                "with --resume"
            ) from error


def _as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
