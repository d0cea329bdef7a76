"""The PettingZoo environment: every seat is an agent."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv

from .core.actions import ACTIONS, IllegalAction
from .core.checks import check_choice, check_int
from .core.rules import rules_from_kwargs
from .core.types import Array, Observation
from .encodings import ENCODINGS
from .encodings.cards import state_space
from .engine.rewards import SUBSTITUTED
from .game.game import ONLY_ROW, Game
from .game.options import KEYWORDS, Options
from .game.supervisor import UNSUPERVISED
from .render import RENDER_FPS, RENDER_MODES, Renderer

MAX_CYCLES = 2**62
_INT8 = np.dtype(np.int8)


class raw_env(AECEnv[str, Any, Any]):
    """Ripple as an AEC environment. It checks its own input, so it needs no wrappers.

    Args:
        reward: "margin", "score" or "win".
        encoding: "features", "cards" or "onehot".
        on_illegal: "raise", or "substitute" to play the lowest legal action at a small cost.
        render_mode: None, "ansi", "rgb_array" or "human".
        max_cycles: Truncate the game after this many steps for each player.
        rules: Any fields of `Rules`.
    """

    metadata = {  # noqa: RUF012
        "name": "ripple_v0",
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
        "is_parallelizable": False,
    }
    _supervisor = UNSUPERVISED

    def __init__(
        self,
        *,
        reward: str = "margin",
        encoding: str = "features",
        on_illegal: str = "raise",
        render_mode: str | None = None,
        max_cycles: int | None = None,
        **rules: Any,
    ) -> None:
        self.rules = rules_from_kwargs(rules, (*KEYWORDS, "max_cycles"))
        self._options = Options(reward, encoding, on_illegal)
        self._renderer = Renderer(render_mode)
        self.render_mode = render_mode
        cycles = MAX_CYCLES if max_cycles is None else max_cycles
        self._max_steps = check_int("max_cycles", cycles, 1, MAX_CYCLES) * self.rules.players

        self.possible_agents = [f"player_{seat}" for seat in range(self.rules.players)]
        self._seats = {agent: seat for seat, agent in enumerate(self.possible_agents)}
        self.observation_spaces = {agent: ENCODINGS[encoding].space() for agent in self._seats}
        self.action_spaces = {agent: spaces.Discrete(ACTIONS) for agent in self._seats}
        self.state_space = state_space()
        self.agents = []
        self._game: Game | None = None

    @property
    def game(self) -> Game:
        """The game of the current episode."""
        if self._game is None:
            raise ResetNeeded("there is no game yet: call reset() first")
        return self._game

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Deal a game.

        Args:
            seed: Decides the deals. Without one, the game follows from the last.
            options: "deck" stacks the first round.
        """
        deck = self._options.reset_options(options, ["deck"]).get("deck")
        if deck is not None:
            self._supervisor.check_allowed("a stacked deck")
        if seed is None and self._game is not None:
            self._game = self._game._next_game(deck)
        else:
            self._game = Game(self.rules, self._supervisor.seed_for(seed, 0), deck)
        self.agents = self.possible_agents.copy()
        self.agent_selection = self.agents[self._game.current_player]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: self._make_info(np.zeros(ACTIONS, _INT8)) for agent in self.agents}
        self.infos[self.agent_selection]["action_mask"][self._game.legal_actions()] = 1
        self._steps_left = self._max_steps  # 0 once the episode has ended, for whatever reason
        self._paid = False
        if self.render_mode == "human":
            self.render()

    def agent_iter(self, max_iter: int = 2**63) -> Iterator[str]:  # type: ignore[override]
        self.game  # noqa: B018  (raises before a reset)
        while self.agents and max_iter > 0:
            max_iter -= 1
            yield self.agent_selection

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.agents:
            raise self._reset_needed_error()
        agent = self.agent_selection
        return (
            self.observe(agent) if observe else None,
            self._cumulative_rewards[agent],
            self.terminations[agent],
            self.truncations[agent],
            self.infos[agent],
        )

    def observe(self, agent: str) -> Observation:
        if agent not in self._seats:
            check_choice("agent", agent, self._seats)
        seat = self._seats[agent]
        observation = (self._game or self.game)._observe(ENCODINGS[self._options.encoding], seat)
        if not self._steps_left:
            observation["action_mask"][:] = 0
        return observation

    def state(self) -> Array:
        """Return every card, including the hidden ones, for centralised critics."""
        self._supervisor.check_allowed("state()")
        full: Array = self.game._as_array().full_states(ONLY_ROW)[0]
        return full

    def step(self, action: int | None) -> None:
        game = self._game
        if game is None or not self.agents:
            raise self._reset_needed_error()
        if not self._steps_left:
            if action is not None:
                raise IllegalAction(
                    f"the game is over: the only valid action is None, not {action!r}"
                )
            self._was_dead_step(action)
            return

        agent, mask = self.agent_selection, np.empty(ACTIONS, _INT8)
        outcome = game._play(action, mask, self._options.substitute)  # type: ignore[arg-type]
        count_moves = self._supervisor.count_moves
        if count_moves:
            count_moves(1)
        self._steps_left -= 1
        self._cumulative_rewards[agent] = 0.0
        next_agent = self.agent_selection = self.possible_agents[game._mover]
        if next_agent != agent:
            self.infos[agent] = self._make_info(np.zeros(ACTIONS, _INT8))
        self.infos[next_agent] = self._make_info(mask)
        if outcome or self._paid or not self._steps_left:
            self._update_rewards_and_endings(agent, outcome)
        if self.render_mode == "human":
            self.render()

    def _update_rewards_and_endings(self, mover: str, outcome: int) -> None:
        """Do the rare part of a step: rewards, illegal actions and the game's end."""
        game, substituted = self.game, bool(outcome & SUBSTITUTED)
        if substituted:
            self._options.log_substitution()
        rewards = game._rewards(self._options.reward, self._seats[mover], outcome)
        self._paid = bool(outcome)  # so that the next step sets the rewards back to zero
        self.rewards = dict(zip(self.agents, rewards.tolist(), strict=True))
        self._accumulate_rewards()

        if game.is_over or not self._steps_left:
            terminated = game.is_over and not game._as_array().truncated[0]
            self._steps_left = 0
            self.terminations = dict.fromkeys(self.agents, terminated)
            self.truncations = dict.fromkeys(self.agents, not terminated)
        for agent, info in self.infos.items():
            mask = info["action_mask"].copy() if self._steps_left else np.zeros(ACTIONS, _INT8)
            self.infos[agent] = self._make_info(mask, substituted and agent == mover)

    def _make_info(self, mask: Array, illegal_action: bool = False) -> dict[str, Any]:
        """Return an agent's `info` dict."""
        if self._options.substitute:
            return {"action_mask": mask, "illegal_action": illegal_action}
        return {"action_mask": mask}  # TorchRL's wrapper fails on any key beside this one

    def _reset_needed_error(self) -> ResetNeeded:
        cause = "there is no game yet" if self._game is None else "the game is over"
        return ResetNeeded(f"{cause}: call reset() first")

    def render(self) -> str | Array | None:
        """Draw the table as the player to move sees it."""
        return self._renderer.render(self.game)

    def close(self) -> None:
        self._renderer.close()


def env(**keywords: Any) -> raw_env:
    """Make the PettingZoo AEC environment.

    Example:

        env = ripple_env.env(players=3)
        env.reset(seed=0)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, info = env.last()
            done = terminated or truncated
            env.step(None if done else env.action_space(agent).sample(info["action_mask"]))

    Args:
        keywords: Those of `raw_env`.
    """
    return raw_env(**keywords)
