"""TorchRL: PPO in self-play. Needs `.[frameworks]`. Usage: torchrl_ppo.py [STEPS]"""

import sys

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import PettingZooWrapper
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

import ripple_agents
import ripple_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
torch.manual_seed(0)
game = ripple_env.env(rounds=1, turn_limit=20)  # so that a rollout holds whole rounds
size = game.observation_space("player_0")["observation"].shape[0]
env = PettingZooWrapper(game, group_map={"seats": game.possible_agents}, use_mask=True, seed=0)

OBSERVATION_KEY = ("seats", "observation", "observation")
network = MLP(size, 18, num_cells=[64])
actor = ProbabilisticActor(
    TensorDictModule(network, [OBSERVATION_KEY], [("seats", "logits")]),
    in_keys={"logits": ("seats", "logits"), "mask": ("seats", "action_mask")},
    out_keys=[("seats", "action")],
    distribution_class=MaskedCategorical,
    return_log_prob=True,
)
critic = TensorDictModule(
    MLP(size, 1, num_cells=[64]), [OBSERVATION_KEY], [("seats", "state_value")]
)
loss = ClipPPOLoss(actor, critic, entropy_bonus=False)
loss.set_keys(
    action=("seats", "action"),
    value=("seats", "state_value"),
    advantage=("seats", "advantage"),
    value_target=("seats", "value_target"),
    sample_log_prob=actor.log_prob_key,
)
optimiser = torch.optim.Adam(loss.parameters(), lr=1e-3)

for _ in range(steps // 200):
    with torch.no_grad():
        played = env.rollout(200, actor, break_when_any_done=False)
        now, then = critic(played)["seats"], critic(played["next"])["seats"]
        advantage, now["value_target"] = generalized_advantage_estimate(
            1.0,
            0.9,
            now["state_value"],
            then["state_value"],
            then["reward"],
            then["done"],
            time_dim=0,
        )
        now["advantage"] = advantage * now["mask"].unsqueeze(-1)  # only the mover's action counts
    for _ in range(4):
        losses = loss(played)
        optimiser.zero_grad()
        (losses["loss_objective"] + losses["loss_critic"]).backward()
        optimiser.step()


class Trained:
    encoding = "features"

    @torch.no_grad()
    def act_batch(self, observations):
        logits = network(torch.as_tensor(observations["observation"])).numpy()
        return np.where(observations["action_mask"], logits, -np.inf).argmax(axis=1)


print(ripple_agents.evaluate(Trained(), "random", games=100, rounds=1))
