"""An extra head: ripple-train --algorithm examples/opponent_head.py:PredictingPPO"""

from torch import as_tensor, nn
from torch.nn.functional import cross_entropy

import ripple_agents


class PredictingPPO(ripple_agents.RipplePPO):
    """It also learns to predict the opponent's next move."""

    def extra_modules(self):
        return {"head": nn.Linear(self.hidden_size, 18)}

    def loss(self, batch):
        moves = as_tensor(self.rollout_buffer.next_opponent_actions)[batch.indices].to(self.device)
        logits = self.extras["head"](self.hidden(batch))
        errors = cross_entropy(logits, moves, ignore_index=-1, reduction="none")  # -1 is unknown
        return super().loss(batch) + 0.1 * errors.mean()
