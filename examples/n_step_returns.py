"""Another advantage estimator: ripple-train --algorithm examples/n_step_returns.py:NStepPPO"""

import numpy as np

import ripple_agents


class NStepPPO(ripple_agents.RipplePPO):
    """Three-step returns in place of GAE."""

    def compute_returns_and_advantage(self):
        buffer = self.rollout_buffer
        returns = buffer.values
        for _ in range(3):  # each pass looks one of the mover's steps further ahead
            has_next = buffer.next_indices >= 0
            ahead = np.where(has_next, returns[buffer.next_indices], buffer.next_values)
            returns = buffer.rewards + self.gamma * ahead
        buffer.returns, buffer.advantages = returns, returns - buffer.values
