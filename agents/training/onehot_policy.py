"""A `MaskablePPO` policy for two players and the "onehot" encoding."""

from typing import Any

from torch import Tensor

from ..networks.two_seats import TwoSeats
from .policy import LogitPolicy, box_of


class OneHotPolicy(LogitPolicy):
    """A network for two players and the "onehot" encoding, as in `MaskablePPO(OneHotPolicy, env)`.

    Args:
        observation_space: From SB3.
        action_space: From SB3.
        lr_schedule: From SB3.
        width: The units for each slot; the trunk has four times as many.
        barrier: The weight of the legal moves' mean log-probability within the entropy bonus.
        keywords: SB3's other `policy_kwargs`, such as `optimizer_class`.
    """

    def _build_network(self) -> None:
        self._check_encoding("onehot")
        self.network = TwoSeats(self.width)

    def _logits_and_values(self, obs: Any) -> tuple[Tensor, Tensor]:
        outputs: tuple[Tensor, Tensor] = self.network(box_of(obs))
        return outputs
