"""The PettingZoo loop: four players make random legal moves."""

import ripple_env

env = ripple_env.env(players=4, render_mode="ansi")
env.reset(seed=0)
returns = dict.fromkeys(env.agents, 0.0)
for agent in env.agent_iter():
    observation, reward, terminated, truncated, info = env.last()
    returns[agent] += reward
    done = terminated or truncated
    env.step(None if done else env.action_space(agent).sample(observation["action_mask"]))

print(env.render())
print("Returns:", {agent: round(value, 2) for agent, value in returns.items()})
