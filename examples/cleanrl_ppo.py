"""PPO with a league, all in one file, in CleanRL's style. Usage: cleanrl_ppo.py [STEPS]"""

import sys

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import ripple_agents

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000
GAMES, ROLLOUT, MINIBATCHES, EPOCHS = 256, 32, 8, 2
LEARNING_RATE, GAMMA, LAMBDA, CLIP, ENTROPY = 2e-3, 0.97, 0.8, 0.2, 0.01
UPDATES_PER_SNAPSHOT = 30


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Agent(nn.Module):
    """With `encoding` and `act_batch`, the network is a Ripple policy as it stands."""

    encoding = "features"

    def __init__(self, inputs):
        super().__init__()
        self.actor, self.critic = network(inputs, 18), network(inputs, 1)

    def logits(self, obs, masks):
        return self.actor(obs).masked_fill(masks == 0, -1e8)

    @torch.no_grad()
    def act_batch(self, observations):
        obs, masks = (torch.as_tensor(observations[key]) for key in ("observation", "action_mask"))
        return self.logits(obs, masks).argmax(dim=1).numpy()


torch.manual_seed(0)
torch.set_num_threads(1)
league = ripple_agents.League()
envs = gymnasium.make_vec(
    "ripple_env:RippleRound-v0",
    GAMES,
    opponent=league,
    flat=True,
    luck=True,
    autoreset_mode="SameStep",
)
agent = Agent(envs.single_observation_space.shape[0])
optimiser = torch.optim.Adam(agent.parameters(), eps=1e-5)
observations, infos = envs.reset(seed=0)

updates = max(STEPS // (GAMES * ROLLOUT), 1)
for update in range(updates):
    optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / updates)
    if update % UPDATES_PER_SNAPSHOT == 0:
        league.add_snapshot(agent)  # a copy; environments in this process see it at once

    # Play.
    steps = []
    with torch.no_grad():
        for _ in range(ROLLOUT):
            obs, masks = torch.as_tensor(observations), torch.as_tensor(infos["action_mask"])
            distribution = Categorical(logits=agent.logits(obs, masks))
            actions = distribution.sample()
            observations, rewards, ended, _, infos = envs.step(actions.numpy())
            if "final_info" in infos:
                league.record(infos["final_info"]["result"])
            outcome = torch.as_tensor(np.float32([rewards, ~ended]))
            steps.append((obs, masks, actions, distribution.log_prob(actions), *outcome))
        obs, masks, actions, log_probs, rewards, goes_on = map(
            torch.stack, zip(*steps, strict=True)
        )

        # Work out the advantages, backwards.
        values = agent.critic(torch.cat([obs, torch.as_tensor(observations)[None]]))[..., 0]
        advantages = torch.zeros(ROLLOUT + 1, GAMES)
        for t in reversed(range(ROLLOUT)):
            ahead = values[t + 1] + LAMBDA * advantages[t + 1]
            advantages[t] = rewards[t] + GAMMA * goes_on[t] * ahead - values[t]
        returns = (advantages + values)[:-1]

    # Learn.
    batch = [
        tensor.flatten(0, 1)
        for tensor in (obs, masks, actions, log_probs, advantages[:-1], returns)
    ]
    for _ in range(EPOCHS):
        for rows in torch.randperm(GAMES * ROLLOUT).chunk(MINIBATCHES):
            obs, masks, actions, log_probs, advantages, returns = (tensor[rows] for tensor in batch)
            distribution = Categorical(logits=agent.logits(obs, masks))
            ratio = (distribution.log_prob(actions) - log_probs).exp()
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            objective = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            error = (agent.critic(obs)[:, 0] - returns).square()
            optimiser.zero_grad()
            (error / 2 - objective - ENTROPY * distribution.entropy()).mean().backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimiser.step()

print(ripple_agents.evaluate(agent, "greedy", games=min(STEPS, 4000), rounds=1))
