"""The Gymnasium environment: one seat of the AEC environment, with the opponents inside."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from .aec import raw_env
from .core.actions import IllegalAction
from .core.checks import whole_number
from .core.rules import rules_from
from .core.seeds import MAX_SEED
from .core.types import Array, Observation
from .game.game import ONLY_ROW, Game
from .policies.opponents import SEAT_KEYWORDS, Opponent, checked_seat, opponents_for
from .policies.protocol import ask
from .render import RENDER_FPS, RENDER_MODES, Renderer


class RippleEnv(gymnasium.Env[Observation, int]):
    """A step plays the learner's action, and then the opponents' until it is to move again."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(
        self,
        *,
        opponent: Opponent | Sequence[Opponent] = "greedy",
        seat: int | None = None,
        reward: str = "margin",
        encoding: str = "features",
        on_illegal: str = "substitute",
        render_mode: str | None = None,
        **rules: Any,
    ) -> None:
        self.rules = rules_from(rules, SEAT_KEYWORDS)
        self._aec = raw_env(reward=reward, encoding=encoding, on_illegal=on_illegal, **rules)
        self._opponents = opponents_for(opponent, self.rules)
        self._fixed_seat = checked_seat(seat, self.rules)
        self.seat = self._fixed_seat or 0
        self._renderer = Renderer(render_mode)
        self.render_mode = render_mode
        self.observation_space = self._aec.observation_space("player_0")
        self.action_space = self._aec.action_space("player_0")

    @property
    def game(self) -> Game:
        return self._aec.game

    def action_masks(self) -> Array:
        """The legal actions as booleans, where sb3-contrib looks for them."""
        return self._aec.observe(self._agent)["action_mask"].astype(np.bool_)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        seed = None if seed is None else whole_number("seed", seed, 0, MAX_SEED)
        self._aec.reset(seed, options)
        super().reset(seed=seed)
        if self._fixed_seat is None:
            self.seat = self.game._as_array().draw_seats(ONLY_ROW).item()
        self._play_opponents()
        return self._look(illegal_action=False)

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        aec, agent = self._aec, self._agent
        if self.game.is_over:
            raise ResetNeeded("the game is over: call reset() first")
        if aec.agent_selection != agent:
            raise ResetNeeded("an opponent failed to move: call reset() first")
        aec.step(action)
        illegal_action = aec.infos[agent].get("illegal_action", False)
        self._play_opponents()
        seen, info = self._look(illegal_action)
        return (
            seen,
            aec._cumulative_rewards[agent],
            aec.terminations[agent],
            aec.truncations[agent],
            info,
        )

    @property
    def _agent(self) -> str:
        return self._aec.possible_agents[self.seat]

    def _play_opponents(self) -> None:
        game = self.game
        while game.current_player != self.seat and not game.is_over:
            policy = self._opponents[(game.current_player - self.seat) % self.rules.players - 1]
            actions = ask(policy, game._as_array(), ONLY_ROW)
            if fault := game._as_array().first_illegal(ONLY_ROW, actions):
                raise IllegalAction(f"the opponent in seat {game.current_player}: {fault[1]}")
            self._aec.step(actions.item())

    def _look(self, illegal_action: bool) -> tuple[Observation, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        seen = self._aec.observe(self._agent)
        return seen, {"action_mask": seen["action_mask"].copy(), "illegal_action": illegal_action}

    def render(self) -> Any:
        return self._renderer.render(self.game)

    def close(self) -> None:
        self._renderer.close()
