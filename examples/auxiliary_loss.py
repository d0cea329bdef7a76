"""PPO with an extra loss: ripple-study examples/auxiliary_loss.py:learn --out studies/auxiliary"""

import torch

import ripple_agents


class MaskAwarePPO(ripple_agents.RipplePPO):
    """It also learns to put little weight on illegal moves, before they are masked."""

    def loss(self, batch):
        logits = self.network(batch.observations)[0]
        illegal = logits.softmax(dim=1) * torch.logical_not(batch.action_masks)
        return super().loss(batch) + 0.01 * illegal.sum(dim=1).mean()


def learn(task, seed):
    model = MaskAwarePPO(task, seed=seed)
    while task.steps_used < task.steps:
        model.learn(task.steps // 20, reset_num_timesteps=False)
        yield ripple_agents.from_sb3(model)
