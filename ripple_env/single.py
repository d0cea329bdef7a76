"""The Gymnasium environment: one seat of one game, with the opponents inside."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from .core.actions import ACTIONS
from .core.checks import check_int
from .core.seeds import MAX_SEED
from .core.types import Array
from .encodings import ENCODINGS
from .encodings.cards import CARDS, state_space
from .engine.rewards import ROUND_ENDED, SUBSTITUTED
from .game.game import ONLY_ROW, Game
from .policies import feed
from .policies.opponents import Opponent, Opponents
from .render import RENDER_FPS, RENDER_MODES
from .single_seat.results import columns_to_dicts, result_columns
from .single_seat.settings import SeatSettings


class RippleEnv(gymnasium.Env[Any, int]):
    """One seat of a game. A step plays the learner's action, and then the opponents' moves.

    Example:

        env = gymnasium.make("Ripple-v0", opponent="heuristic", rounds=1)
        observation, info = env.reset(seed=0)
        action = env.action_space.sample(info["action_mask"])
        observation, reward, terminated, truncated, info = env.step(action)

    Args:
        opponent: A spec, a policy or a `Pool` for all the other seats, or a list with a spec or
            policy for each, from the learner's left.
        seat: The learner's seat. By default it is drawn for each episode.
        reward: "margin", "score" or "win".
        encoding: "features", "cards" or "onehot".
        flat: Make the observation the `Box` alone. The mask stays in `info` and `action_masks()`.
        luck: Subtract the luck of each card from the reward. That lowers its variance, and keeps
            its mean.
        opponent_moves: Add the other seats' moves since the learner's last one to the observation.
        on_illegal: "substitute" plays the lowest legal action at a small cost; "raise" raises.
        render_mode: None, "ansi", "rgb_array" or "human".
        rules: Any fields of `Rules`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(
        self,
        *,
        opponent: Opponent = "greedy",
        seat: int | None = None,
        reward: str = "margin",
        encoding: str = "features",
        flat: bool = False,
        luck: bool = False,
        opponent_moves: bool = False,
        on_illegal: str = "substitute",
        render_mode: str | None = None,
        **rules: Any,
    ) -> None:
        self._settings = settings = SeatSettings(
            opponent=opponent,
            seat=seat,
            reward=reward,
            encoding=encoding,
            flat=flat,
            luck=luck,
            opponent_moves=opponent_moves,
            on_illegal=on_illegal,
            render_mode=render_mode,
            **rules,
        )
        self.rules, self.seat, self.render_mode = settings.rules, settings.seat or 0, render_mode
        self.encoding, self.flat, self.opponent_moves = encoding, settings.flat, opponent_moves
        self.observation_space = settings.observation_space()
        self.action_space: Any = gymnasium.spaces.Discrete(ACTIONS)
        self.state_space = state_space()
        self._opponents = Opponents(settings.first_lineup, 1, self.rules.players, opponent_moves)
        self._encoding = ENCODINGS[settings.options.encoding]
        self._game: Game | None = None
        self._is_over = False  # a cached `game.is_over`, which is slower to read
        self._next_mask = np.zeros(ACTIONS, np.int8)
        self._unpaid = 0.0  # what the learner has earned since its last step
        self._why_no_step: str | None = "there is no game yet"

    @property
    def game(self) -> Game:
        """The game of the current episode."""
        if self._game is None:
            raise ResetNeeded("there is no game yet: call reset() first")
        return self._game

    @property
    def opponent(self) -> Opponent:
        """The opponent, as it was given. A new value takes effect from the next episode."""
        opponent: Opponent = self._opponents.lineups[0].given
        return opponent

    @opponent.setter
    def opponent(self, opponent: Opponent) -> None:
        self._opponents.replace(ONLY_ROW, self._settings.new_lineup(opponent))

    def action_masks(self) -> Array:
        """Return the legal actions as booleans. sb3-contrib calls this method."""
        return self.game._observe(CARDS, self.seat)["action_mask"].view(np.bool_)

    def state(self) -> Array:
        """Return every card, including the hidden ones, for centralised critics."""
        self._settings.supervisor.check_allowed("state()")
        full: Array = self.game._as_array().full_states(ONLY_ROW)[0]
        return full

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Deal a game, and play until the learner is to move.

        Args:
            seed: Decides the deals, the seat and the draw from a pool. Without one, the game
                follows from the last.
            options: "deck" stacks the first round, and "opponent" sets `opponent`.
        """
        settings = self._settings
        seed = None if seed is None else check_int("seed", seed, 0, MAX_SEED)
        deck, lineup = settings.reset_options(options)
        if lineup is not None:
            self._opponents.replace(ONLY_ROW, lineup)
        super().reset(seed=seed)
        if seed is None and self._game is not None:
            game = self._game = self._game._next_game(deck)
        else:
            game = self._game = Game(self.rules, settings.supervisor.seed_for(seed, 0), deck)
        if settings.seat is None:
            self.seat = game._as_array().draw_seats(ONLY_ROW).item()
        self._unpaid, self._is_over, self._why_no_step = 0.0, False, "an opponent failed"
        self._opponents.start_one(game, self.seat)
        self._play_opponents(game)
        return self._observation_and_info(game, illegal_action=False)

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Play the learner's action, and then the opponents'.

        Args:
            action: An integer from 0 to 17.
        """
        if self._why_no_step is not None:
            raise ResetNeeded(f"{self._why_no_step}: call reset() first")
        game, options = self.game, self._settings.options
        self._settings.supervisor.count_steps(1)
        illegal_action = self._move(game, action, options.substitute) & SUBSTITUTED != 0
        if illegal_action:
            options.log_substitution()
        if game._mover != self.seat:
            self._play_opponents(game)
        reward, self._unpaid = self._unpaid, 0.0
        observation, info = self._observation_and_info(game, illegal_action)
        if not self._is_over:
            return observation, reward, False, False, info
        self._why_no_step, games = "the game is over", game._as_array()
        columns = result_columns(games, ONLY_ROW, np.array([self.seat]), self._opponents.names)
        info["result"] = columns_to_dicts(columns)[0]
        truncated = bool(games.truncated[0])
        return observation, reward, not truncated, truncated, info

    def _move(self, game: Game, action: int, substitute: bool = False) -> int:
        """Play any seat's action, collect the learner's reward, and return the outcome's bits."""
        options, mover = self._settings.options, game._mover
        if options.luck is not None:
            action = check_int("action", action, 0, ACTIONS - 1)
            luck_points = options.luck.of_moves(game._as_array(), ONLY_ROW, np.array([action]))
        seating = self._opponents.seating
        if seating.feed is not None:
            action = check_int("action", action, 0, ACTIONS - 1)
            if substitute or action in game.legal_actions():  # otherwise `_play` raises below
                seating.note(game._as_array(), ONLY_ROW, action)
        outcome, reward = game._play(action, self._next_mask, substitute), 0.0
        count_moves = self._settings.supervisor.count_moves
        if count_moves:
            count_moves(1)
        if outcome:
            reward = game._rewards(options.reward, mover, outcome).item(self.seat)
            self._is_over = game.is_over
        if options.luck is not None:
            games = game._as_array()
            if outcome & ROUND_ENDED:
                luck_points += options.luck.of_scoring(games, ONLY_ROW)
            reward += games.rewards_for_points(ONLY_ROW, luck_points, options.reward).item(
                self.seat
            )
        self._unpaid += reward
        return outcome

    def _play_opponents(self, game: Game) -> None:
        """Play the opponents' moves until the game is over, or the learner is to move."""
        self._why_no_step, seating = "an opponent failed", self._opponents.seating
        while game._mover != self.seat and not self._is_over:
            self._move(game, seating.action(game))
        self._why_no_step = None

    def _observation_and_info(self, game: Game, illegal_action: bool) -> tuple[Any, dict[str, Any]]:
        """Return the learner's observation and `info`, and update any window."""
        if self.render_mode == "human":
            self.render()
        observation = game._observe(self._encoding, self.seat)
        moves = self._opponents.feed
        if moves is not None:
            seat = np.array([self.seat])
            observation[feed.OPPONENT_MOVES_KEY] = moves.since_own_move(
                game._as_array(), ONLY_ROW, seat
            )[0]
        info = {"action_mask": observation["action_mask"].copy(), "illegal_action": illegal_action}
        return self._settings.format_observation(observation), info

    def render(self) -> Any:
        """Draw the table, with the learner's seat marked and the opponents named."""
        return self._settings.renderer.render(self.game, self._opponents.seat_labels(0, self.seat))

    def close(self) -> None:
        """Close the window, if there is one."""
        self._settings.renderer.close()
