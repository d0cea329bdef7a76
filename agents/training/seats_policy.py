"""The trainer's policies, which value both goals for every seat: one for each form of network."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ripple_env.core.types import Array

from ..modules.architectures import SLOTS, Architecture
from ..modules.checks import check_copy, check_play
from ..modules.own import seeded
from ..network.architecture import GOALS
from ..network.compiled import Network
from ..network.inputs import Inputs, arrange
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, checked_weights
from .policy import LogitPolicy, RipplePolicy
from .torch_network import CompiledNetwork, on_device


class SeatsPolicy(LogitPolicy):
    """An observation is what `inputs_for` or `batches_for` gives, with a mask of self-play."""

    def __init__(
        self, *arguments: Any, architecture: Architecture = SLOTS, **keywords: Any
    ) -> None:
        self.architecture = architecture
        super().__init__(*arguments, **keywords)

    def trainable(self) -> Mapping[str, nn.Parameter]:
        raise NotImplementedError

    def export(self) -> dict[str, Array]:
        raise NotImplementedError

    def adopt(self, weights: Mapping[str, Array]) -> None:
        raise NotImplementedError

    def player(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """A policy that plays with these weights of the same architecture."""
        raise NotImplementedError

    def batches_for(self, observations: Array, rows: Array, parts: list[slice]) -> list[Any]:
        """The network's inputs for each part of the rows. They go to a device in one transfer."""
        raise NotImplementedError

    def inputs_for(self, observations: Array, rows: Array) -> Any:
        return self.batches_for(observations, rows, [slice(0, len(rows))])[0]

    def snapshot(self, weights: Mapping[str, Array]) -> NeuralPolicy | ModulePolicy:
        """The `player` for its present weights, once that is seen to play as it does itself."""
        return self.player(weights)

    def after_update(self, inputs: Any) -> None:
        """Is given a minibatch of the rollout that it has just learned from."""

    def compile_now(self) -> None:
        """Compile whatever the first update would wait for."""

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Within this the weights stay as they are."""
        self.set_training_mode(False)
        try:
            with torch.no_grad():
                yield
        finally:
            self.set_training_mode(True)

    def _outputs(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """Logits (n, 18), and values (n, 6, VALUES)."""
        raise NotImplementedError

    def _heads(self, obs: tuple[Any, Tensor]) -> tuple[Tensor, Tensor]:
        inputs, in_self_play = obs
        logits, values = self._outputs(inputs)
        chosen = in_self_play[:, None, None]
        return logits, torch.where(chosen, values[..., :GOALS], values[..., GOALS:])


class Rows(NamedTuple):
    """Some rows of a batch of features, for the compiled network."""

    features: Array
    rows: Array


class AllSeatsPolicy(RipplePolicy, SeatsPolicy):
    """Our network for "features": compiled on one core of a CPU, and in torch elsewhere."""

    _packed: Network | None = None
    _heads = SeatsPolicy._heads

    @property
    def is_compiled(self) -> bool:
        return self.device.type == "cpu" and torch.get_num_threads() == 1

    def trainable(self) -> Mapping[str, nn.Parameter]:
        return dict(self.layers)

    def player(self, weights: Mapping[str, Array]) -> NeuralPolicy:
        return NeuralPolicy(checked_weights("a snapshot", weights))

    def batches_for(self, observations: Array, rows: Array, parts: list[slice]) -> list[Any]:
        if self.is_compiled:
            return [Rows(observations, rows[part]) for part in parts]
        inputs = arrange(observations, rows)
        first, moved = [*inputs.first.tolist(), len(inputs.seats)], on_device(inputs, self.device)
        return [moved.part(part, slice(first[part.start], first[part.stop])) for part in parts]

    def compile_now(self) -> None:
        Network.of(self.export()).compile_backward()

    @contextmanager
    def acting(self) -> Iterator[None]:
        self._packed = self._pack() if self.is_compiled else None  # once, and not for each move
        try:
            with super().acting():
                yield
        finally:
            self._packed = None

    def _pack(self) -> Network:
        return Network.of({name: layer.detach().numpy() for name, layer in self.layers.items()})

    def _outputs(self, inputs: Rows | Inputs) -> tuple[Tensor, Tensor]:
        if isinstance(inputs, Inputs):
            return self._run(inputs)
        if self._packed is not None:
            logits, values = map(torch.from_numpy, self._packed.forward(*inputs))
        else:
            network = self._pack()
            layers = (self.layers[name] for name in network)
            logits, values = CompiledNetwork.apply(network, *inputs, *layers)  # type: ignore[no-untyped-call]
        return logits, values


class ModuleSeatsPolicy(SeatsPolicy):
    """Any torch module, under the trainer's value head."""

    def _build_network(self) -> None:
        self.module = seeded(self.architecture, self.width)

    def after_update(self, inputs: Tensor) -> None:
        if self.architecture.code is not None:
            self.module.follow_statistics(inputs.float())

    def snapshot(self, weights: Mapping[str, Array]) -> ModulePolicy:
        player = self.player(weights)
        if self.architecture.code is not None:
            check_play(player.module)
            check_copy(self.module, player.module)
        return player

    def trainable(self) -> Mapping[str, nn.Parameter]:
        return {name: each for name, each in self.module.named_parameters() if each.requires_grad}

    def export(self) -> dict[str, Array]:
        return self.module.export()

    def adopt(self, weights: Mapping[str, Array]) -> None:
        self.module.adopt(weights)

    def player(self, weights: Mapping[str, Array]) -> ModulePolicy:
        return ModulePolicy(self.architecture, self.width, weights)

    def batches_for(self, observations: Array, rows: Array, parts: list[slice]) -> list[Any]:
        moved = torch.as_tensor(observations[rows], device=self.device)
        return [moved[part] for part in parts]

    def _outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs: tuple[Tensor, Tensor] = self.module(inputs.float())
        return outputs


def policy_class(architecture: Architecture) -> type[SeatsPolicy]:
    return AllSeatsPolicy if architecture == SLOTS else ModuleSeatsPolicy
