"""Self-play on `BatchGame`: REINFORCE with a linear policy. Usage: batch_self_play.py [UPDATES]"""

import sys

import numpy as np
import torch

from ripple_env import BatchGame, Rules

updates = int(sys.argv[1]) if len(sys.argv) > 1 else 200
torch.manual_seed(0)
batch = BatchGame(256, Rules(rounds=1, turn_limit=15), seed=0, autoreset=False)
policy = torch.nn.Linear(batch.observe()["observation"].shape[1], 18)
optimiser = torch.optim.Adam(policy.parameters(), lr=0.02)
games = np.arange(len(batch))

for update in range(updates):
    batch.reset()
    log_probs = torch.zeros(len(batch), batch.rules.players)  # summed over each seat's moves
    returns = np.zeros(log_probs.shape)
    over = np.zeros(len(batch), bool)
    while not over.all():
        observations = batch.observe()
        logits = policy(torch.from_numpy(observations["observation"]))
        logits = logits.masked_fill(torch.from_numpy(observations["action_mask"] == 0), -1e9)
        distribution = torch.distributions.Categorical(logits=logits)
        actions = distribution.sample()
        log_probs[games, batch.current_player] += distribution.log_prob(actions) * torch.from_numpy(
            ~over
        )
        result = batch.step(actions.numpy())  # a finished game ignores its action
        returns += result.rewards  # one column for each seat
        over = result.terminated | result.truncated

    optimiser.zero_grad()
    (-(log_probs * torch.from_numpy(returns)).mean()).backward()
    optimiser.step()
    if update % 20 == 0 or update == updates - 1:
        print(f"update {update}: mean score {result.totals.mean():+.1f}")
