"""`RipplePPO`, from top to bottom: play, work out the returns, and learn from them.

The critic values every seat at once. So a move is judged by the very next position, whoever moves
there, and each seat's return is made of its own rewards.
"""

import copy
import functools
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import FloatSchedule, explained_variance, set_random_seed
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import BadType, BadValue
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..jobs.blas import one_blas_thread
from ..networks.slots.in_torch import Slots
from ..networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy
from ..user_code import pickling
from ..user_code.errors import note_once
from . import fast_path, start
from .games import AecGames, Games, LeagueGames, Payout, TaskGames, Turn
from .group import ProcessGroup
from .league import League, league_of
from .optimiser import FlatSoap, Soap
from .policy import SeatsPolicy
from .settings import SIZES

CLIP_RANGE = 0.2
FINAL_SHARE = 0.02  # of the learning rate and the entropy bonus, at the end of a run
# The optimiser's first steps move every weight by the whole learning rate, and the trunk's inputs
# are nearly all positive. At the full rate that switches most of its ReLUs off, for good.
WARM_UP_STEPS = 128
_LOGGED = ("policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction")
_LARGEST_SIDE = 1024  # of a matrix in a user's network, for SOAP
_TORCH_SEEDS, _LARGE_BLOCK = 2**32, 31 * 2**20
_STEPS_A_GAME = 20  # at least, in a task: its last step may then pass the budget by under 5%


class Minibatch(NamedTuple):
    """Some of the learner's steps, as tensors.

    Attributes:
        observations: (n, size), as `network` takes them.
        actions: (n,).
        action_masks: (n, 18), of booleans.
        advantages: (n,), not yet normalised.
        returns: (n,): the mover's own, in units of reward.
        old_log_prob: (n,): of the actions, as they were played.
        seat_returns: (n, 6, 2): the critic's targets, from the mover leftwards, for margin and win.
        in_self_play: (n,): the critic has other outputs for games against an opponent.
    """

    observations: Tensor
    actions: Tensor
    action_masks: Tensor
    advantages: Tensor
    returns: Tensor
    old_log_prob: Tensor
    seat_returns: Tensor
    in_self_play: Tensor


class Rollout:
    """The learner's steps since its last update."""

    def __init__(self, capacity: int, encoding: str) -> None:
        self.seen = ENCODINGS[encoding].empty(capacity)
        self.actions, self.in_self_play = np.zeros(capacity, np.int64), np.zeros(capacity, np.bool_)
        self.log_probs = np.zeros(capacity, np.float32)
        self.values, self.returns = np.zeros((2, capacity, MAX_PLAYERS, GOALS), np.float32)
        self.own_returns = self.advantages = np.zeros(0, np.float32)  # the mover's, of both goals
        self.usable = np.zeros(0, np.int64)  # the steps that have a return


class Diverged(BadValue):
    def __str__(self) -> str:
        return (
            "training diverged: the network's weights or outputs are no longer finite. The last "
            "checkpoint stands. Lower --learning-rate"
        )


class RipplePPO(MaskablePPO):
    """The trainer's PPO, as a Stable-Baselines3 algorithm that plays its own games, in every seat.

    Args:
        task: A study's task, of either track. It then plays that task's games, keeps to the
            protocol, and anneals over `task.steps`. By default it plays in a league.
        optimizer_class: Any torch optimiser; by default, `Soap`.
        optimizer_kwargs: Its keywords, other than `lr`.
        tensorboard_log: As in SB3.
        verbose: As in SB3.
        flags: Those of `train` that are not about a folder, such as `network`, `opponent`, `init`,
            `players`, `seed` and the rules. `learning_rate` may also be a schedule, as in SB3.
            With `steps`, it anneals over that many, and not over each call of `learn`.
    """

    policy: SeatsPolicy
    rollout_buffer: Rollout  # type: ignore[assignment]
    env: Games
    _pickled_league: bytes
    _sample_logits: list[list[float]] | None = None

    def __init__(
        self,
        task: Any = None,
        *,
        optimizer_class: Any = None,
        optimizer_kwargs: Mapping[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        **flags: Any,
    ) -> None:
        self.task, self.group = task, flags.pop("_group", ProcessGroup())
        if flags.pop("_init_setup_model", True) is False:  # `load` brings the rest
            if flags["env"] is not None:
                raise BadValue("RipplePPO plays its own games: load it without env=, or with task=")
            super().__init__(SeatsPolicy, None, device=flags["device"], _init_setup_model=False)  # type: ignore[arg-type]
            return
        schedule = flags.pop("learning_rate") if callable(flags.get("learning_rate")) else None
        self._given = [name for name in SIZES if flags.get(name) is not None]
        begun: start.Start = start.without_a_folder(task, flags)
        self.settings = settings = begun.settings
        optimizer_class, optimizer_kwargs = begun.optimiser(optimizer_class, optimizer_kwargs)
        self.optimizer_kwargs = dict(optimizer_kwargs)
        if optimizer_class is Soap and begun.architecture.is_users:
            optimizer_kwargs = {"largest_side": _LARGEST_SIDE, **optimizer_kwargs}
        if optimizer_class is Soap and settings.threads == 1:
            optimizer_class = FlatSoap
        super().__init__(
            SeatsPolicy,
            None,  # type: ignore[arg-type]
            learning_rate=schedule or settings.learning_rate,
            batch_size=settings.batch_size,
            n_epochs=settings.epochs,
            gamma=1,
            gae_lambda=settings.gae_lambda,
            clip_range=CLIP_RANGE,
            vf_coef=settings.value_weight,
            policy_kwargs={
                "architecture": begun.architecture,
                "width": settings.width,
                "barrier": settings.barrier,
                "optimizer_class": optimizer_class,
                "optimizer_kwargs": optimizer_kwargs,
            },
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=settings.seed,
            device=start.device_for(settings, self.group.local_rank),
            _init_setup_model=False,
        )
        self.observation_space = ENCODINGS[begun.architecture.encoding].space()
        self.action_space, self.n_envs = spaces.Discrete(ACTIONS), settings.games
        self.league = league_of(begun.opponent.make() if begun.opponent else None)
        self.num_timesteps = self.steps_in_all = begun.steps  # `learn` may reset the first
        self.gradient_steps = 0
        self.evaluations: list[dict[str, Any]] = []  # `train` adds to these, for callbacks to see
        self._setup_model()
        if begun.weights is not None:
            self.policy.module.adopt(begun.weights)

    @property
    def network(self) -> Any:
        """The torch module: a user's own, if one was given."""
        return self.policy.module.network

    def _setup_model(self) -> None:
        rate = self.learning_rate
        self.lr_schedule = rate if callable(rate) else lambda remaining: rate * annealed(remaining)
        self.clip_range: Any = FloatSchedule(self.clip_range)
        set_random_seed(self._seed_for("network") % _TORCH_SEEDS, self.device.type == "cuda")
        spaces_and_rate = self.observation_space, self.action_space, self.lr_schedule
        self.policy = SeatsPolicy(*spaces_and_rate, **self.policy_kwargs).to(self.device)
        self.policy.module.use_threads(self.settings.threads)
        self._figures: list[Tensor] = []
        self._generator = np.random.default_rng(self._seed_for("league"))
        keep_freed_memory()

    def _seed_for(self, purpose: str) -> int:
        seed = derive_seed(self.settings.seed, purpose, self.steps_in_all)
        return derive_seed(seed, "worker", self.group.rank) if self.group.rank else seed

    def _setup_learn(self, total_timesteps: int, *arguments: Any) -> tuple[int, BaseCallback]:
        if self.env is None:
            self._deal(total_timesteps)
        return super()._setup_learn(total_timesteps, *arguments)

    def _deal(self, total_timesteps: int) -> None:
        """Make this worker's games, now that the length is known. A resumed run gets new deals."""
        settings, group = self.settings, self.group
        if not (self.steps_in_all or settings.steps or settings.minutes):
            self.settings = settings = settings.fitted(self._given, total_timesteps)
            self.batch_size, self.n_epochs = settings.batch_size, settings.epochs
        if self.task is not None:
            games = max(1, min(settings.games, self.task.steps // _STEPS_A_GAME))
            self.env = TaskGames(self.task, games, str(settings.encoding))
        else:
            first_seed = derive_seed(settings.seed, "training deals", self.steps_in_all)
            own = np.array_split(np.arange(settings.games), group.size)[group.rank]
            seeds, tables = consecutive_seeds(first_seed, settings.games)[own], settings.tables()
            first = own[0] % len(tables)  # a game has the same table however many workers there are
            kind, tables = (
                AecGames if settings.env == "aec" else LeagueGames,
                tables[first:] + tables[:first],
            )
            self.env = kind(settings, tables, seeds, self.league, self._generator, group.watch)
        self.n_envs, self.n_steps = self.env.num_envs, -(-settings.rollout // self.env.num_envs)
        self.rollout_buffer = Rollout(settings.rollout + 2 * self.n_envs, self.env.encoding)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 1,
        tb_log_name: str = "RipplePPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Play and learn in whole rollouts, until it has made this many steps.

        Args:
            total_timesteps: The learner's moves, in whichever seats. A task's budget ends it too.
            callback: SB3 callbacks. A step is a move in each of `n_envs` games.
            log_interval: The updates between dumps of the logger.
            tb_log_name: As in SB3.
            reset_num_timesteps: As in SB3.
            progress_bar: As in SB3.
        """
        listens = callback is not None or progress_bar
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        with self._threads():
            self._learn_until(total_timesteps, callback if listens else None, log_interval)
        callback.on_training_end()
        return self

    def _learn_until(self, total_timesteps: int, callback: Any, log_interval: int | None) -> None:
        for iteration in itertools.count(1):
            done = self.task.steps_used if self.task else self.steps_in_all
            if self.num_timesteps >= total_timesteps or (self.task and done >= self.task.steps):
                break
            length = self.settings.steps
            progress = min(1, done / length) if length else self.num_timesteps / total_timesteps
            if not self.iterate(progress, callback):
                break
            if log_interval is not None and iteration % log_interval == 0:
                self.dump_logs(iteration)

    def iterate(self, progress: float, callback: BaseCallback | None = None) -> bool:
        """One rollout and one update. Return False if the callback has stopped it.

        Args:
            progress: The share of the run that is done, which the schedules follow.
            callback: One that has been started. With several workers, all call this together.
        """
        self._current_progress_remaining = 1 - progress
        self.ent_coef = self.settings.entropy * annealed(1 - progress)
        before, league = self.num_timesteps, self.league
        with self._threads():
            goes_on = self.collect_rollouts(callback)
            own = self.num_timesteps - before, len(self.rollout_buffer.usable), goes_on
            reports = self.group.all_gather([*own, list(league.loss_rates.values())])
            steps, usable, all_go_on, loss_rates = zip(*reports, strict=True)
            self.num_timesteps = before + sum(steps) // self.group.size
            self.steps_in_all += sum(steps) // self.group.size
            league.loss_rates.update(zip(league, np.mean(loss_rates, axis=0).tolist(), strict=True))
            # Advantages are normalised within a minibatch, which takes two steps at least.
            self._minibatches = min(max(1, round(min(usable) / self.batch_size)), min(usable) // 2)
            if self._minibatches and all(all_go_on):
                with self.group.watch("update"):
                    self.train()
        is_due = self.steps_in_all // self.settings.snapshot_every > league.snapshots_taken
        if is_due and self.settings.opponent is None and self.task is None:
            league.add_snapshot(self.snapshot(), f"step {self.steps_in_all}")
        return all(all_go_on)

    def collect_rollouts(self, callback: BaseCallback | None = None) -> bool:  # type: ignore[override]
        """Play until the buffer is full. Return False if the callback has stopped it.

        Args:
            callback: One that has been started.
        """
        buffer, games, filled = self.rollout_buffer, self.env, 0
        wanted = self.settings.rollout
        if self.task is not None:
            wanted = min(wanted, self.task.steps - self.task.steps_used)
        moves: list[tuple[Turn, slice, Payout]] = []
        if callback:
            callback.on_rollout_start()
        with self.policy.acting():
            while True:
                turn = games.turn()
                self._decide(turn, stored := slice(filled, filled + len(turn.rows)))
                if filled >= wanted:  # these last values only close the returns
                    break
                with self.group.watch("environment"):
                    paid = games.play(turn.rows, buffer.actions[stored], buffer.values[stored])
                moves.append((turn, stored, paid))
                filled = stored.stop
                self.num_timesteps += len(turn.rows) * self.group.size  # an estimate, until the end
                if callback:
                    seen = {"actions": buffer.actions[stored], "dones": ~paid.goes_on[:, 0, -1]}
                    callback.update_locals(seen | {"rewards": paid.rewards, "infos": games.infos()})
                    if not callback.on_step():
                        return False
        with self.group.watch("update"):
            self._work_out_returns(moves, turn, stored)
        if callback:
            callback.on_rollout_end()
        return True

    def _decide(self, turn: Turn, stored: slice) -> None:
        if not len(turn.rows):
            return
        buffer = self.rollout_buffer
        seen = {key: array[stored] for key, array in buffer.seen.items()}
        with self.group.watch("environment"):
            self.env.observe(turn.rows, seen)
        with self.group.watch("forward pass"):
            buffer.in_self_play[stored] = turn.in_self_play
            outputs = self.policy.module(self.policy.inputs(seen["observation"]))
            logits, values = (tensor.cpu().numpy() for tensor in outputs)
            if not (logits.max() < np.inf and np.isfinite(values).all()):
                raise Diverged
            buffer.values[stored] = fast_path.values_in_use(values, turn.in_self_play)
            buffer.actions[stored], buffer.log_probs[stored] = fast_path.sample(
                logits, seen["action_mask"], self._generator
            )

    def _work_out_returns(
        self, moves: list[tuple[Turn, slice, Payout]], last: Turn, closing: slice
    ) -> None:
        """GAE's lambda-returns, backwards. Opponents' moves just pass their rewards along."""
        buffer = self.rollout_buffer
        # NaN marks a game that stopped on an opponent's move: the move before has no return.
        ahead = np.full((self.n_envs, MAX_PLAYERS, GOALS), np.nan, np.float32)
        seats, pairs = fast_path.by_seat(ahead).ravel(), fast_path.by_seat
        seats[last.places] = pairs(buffer.values[closing])[..., 0]
        for turn, stored, paid in reversed(moves):
            np.copyto(ahead, 0, where=~paid.goes_on)
            ahead += paid.rewards
            values, returns = buffer.values[stored], buffer.returns[stored]
            pairs(returns)[..., 0] = seats[turn.places]
            errors = returns - values
            errors[np.isnan(errors)] = 0
            seats[turn.places] = pairs(values + self.gae_lambda * errors)[..., 0]
        own = buffer.returns[: closing.start, 0]
        buffer.own_returns = own[:, MARGIN_GOAL] + own[:, WIN_GOAL]
        guesses = buffer.values[: closing.start, 0]
        buffer.advantages = buffer.own_returns - guesses[:, MARGIN_GOAL] - guesses[:, WIN_GOAL]
        buffer.usable = np.flatnonzero(~np.isnan(buffer.advantages))

    def _arrays_of(self, rows: Array) -> tuple[Array, ...]:
        """A `Minibatch`'s fields, after its observations."""
        buffer = self.rollout_buffer
        masks = buffer.seen["action_mask"].view(np.bool_)
        own = buffer.actions, masks, buffer.advantages, buffer.own_returns, buffer.log_probs
        return tuple(
            array.take(rows, axis=0) for array in (*own, buffer.returns, buffer.in_self_play)
        )

    def loss(self, batch: Minibatch) -> Tensor:
        """PPO's clipped loss, with the critic's error and the entropy bonus. Override this.

        Args:
            batch: A `Minibatch`.
        """
        values, log_prob, entropy = self.policy.evaluate_actions(
            (batch.observations, batch.in_self_play), batch.actions, batch.action_masks
        )
        advantages = (batch.advantages - batch.advantages.mean()) / (
            batch.advantages.std() + fast_path.EPSILON
        )
        log_ratio, clip = (
            log_prob - batch.old_log_prob,
            self.clip_range(self._current_progress_remaining),
        )
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -torch.minimum(advantages * ratio, advantages * clipped).mean()
        value_loss = torch.nn.functional.mse_loss(values, batch.seat_returns)
        entropy_loss = -entropy.mean()
        drift = (ratio - 1 - log_ratio).mean(), (ratio != clipped).float().mean()
        self._figures.append(torch.stack([policy_loss, value_loss, entropy_loss, *drift]).detach())
        return policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss

    def train(self) -> None:
        """Learn from the last rollout. Nothing is read back from the device until the end."""
        try:
            losses = self._update()
            is_finite = bool(parameters_to_vector(self.policy.parameters()).sum().isfinite())
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            is_finite = False  # the optimiser has met a gradient that is not
        if not is_finite:
            raise Diverged
        self._n_updates += self.n_epochs
        figures = {"loss": losses.mean().item(), "n_updates": self._n_updates}
        if self._figures:  # a subclass's loss may not have called ours
            figures |= dict(zip(_LOGGED, torch.stack(self._figures).mean(0).tolist(), strict=True))
        buffer = self.rollout_buffer
        own = (array[buffer.usable, 0, MARGIN_GOAL] for array in (buffer.values, buffer.returns))
        figures["explained_variance"] = explained_variance(*own)
        figures["learning_rate"] = self.lr_schedule(self._current_progress_remaining)
        for name, value in figures.items():
            self.logger.record(f"train/{name}", value)

    def _update(self) -> Tensor:
        layers = [layer for layer in self.policy.parameters() if layer.requires_grad]
        sizes, losses = [layer.numel() for layer in layers], list[Tensor]()
        gradient = layers[0].new_zeros(sum(sizes))  # in one piece, for the workers to average
        for layer, part in zip(layers, torch.split(gradient, sizes), strict=True):
            layer.grad = part.view_as(layer)
        self.policy.set_training_mode(True)
        self._figures, module = [], self.policy.module
        has_own_loss = getattr(self.loss, "__func__", None) is not _OUR_LOSS
        is_compiled = isinstance(module, Slots) and module.is_compiled and not has_own_loss

        def closure() -> Any:
            gradient.zero_()
            losses.append(self._backward_compiled(rows) if is_compiled else self._backward(rows))
            self.group.all_reduce_mean(gradient)
            gradient.mul_((self.max_grad_norm / (gradient.norm() + fast_path.EPSILON)).clamp(max=1))
            return losses[-1]

        rate = self.lr_schedule(self._current_progress_remaining)
        for _ in range(self.n_epochs):
            shuffled = self._generator.permutation(self.rollout_buffer.usable)
            for rows in np.array_split(shuffled, self._minibatches):  # noqa: B007  (the closure's)
                self.gradient_steps += 1
                for group in self.policy.optimizer.param_groups:
                    group["lr"] = rate * min(1, self.gradient_steps / WARM_UP_STEPS)
                self.policy.optimizer.step(closure)
        if self.policy.architecture.is_users:
            module.follow_statistics(
                self.policy.inputs(self.rollout_buffer.seen["observation"].take(rows, axis=0))
            )
        if self.group.size > 1:  # machines may round differently, and statistics do differ
            statistics = [buffer for buffer in self.policy.buffers() if buffer.is_floating_point()]
            self.group.broadcast([*self.policy.parameters(), *statistics])
        return torch.stack(losses)

    def _backward(self, rows: Array) -> Tensor:
        observations = self.policy.inputs(
            self.rollout_buffer.seen["observation"].take(rows, axis=0)
        )
        loss = self.loss(Minibatch(observations, *map(self._tensor, self._arrays_of(rows))))
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise BadType(f"loss must return a scalar tensor with a gradient, not {loss!r:.60}")
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _backward_compiled(self, rows: Array) -> Tensor:
        clip, features = (
            self.clip_range(self._current_progress_remaining),
            self.rollout_buffer.seen["observation"],
        )
        weights = fast_path.Coefficients(clip, self.vf_coef, self.ent_coef, self.policy.barrier)
        outputs, backward = self.policy.module.traced(features, rows)
        figures, *gradients = fast_path.loss_and_gradients(outputs, self._arrays_of(rows), weights)
        backward(*gradients)
        self._figures.append(torch.from_numpy(figures[1:]))
        return torch.as_tensor(figures[0])

    def snapshot(self) -> NeuralPolicy | ModulePolicy:
        """A copy of the policy as it is now, which is seen to play as the live network does."""
        weights = self.policy.module.export()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise Diverged
        return self.policy.checked_player(weights)

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.policy.device)

    @contextmanager
    def _threads(self) -> Iterator[None]:
        """The same seed gives the same weights only with the same threads."""
        before = torch.get_num_threads()
        torch.set_num_threads(self.settings.threads)
        try:
            with one_blas_thread():
                yield
        finally:
            torch.set_num_threads(before)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Write an SB3 zip, without any secret that its attributes, network or opponent hold.

        Args:
            path: As in SB3.
            exclude: As in SB3.
            include: As in SB3.
        """
        saved, exclude = copy.copy(self), list(exclude or ())
        skipped = {*self._excluded_save_params(), *exclude} - set(include or ())
        by_torch = {
            name.partition(".")[0] for name in itertools.chain(*self._get_torch_save_params())
        }
        for name in vars(self).keys() - skipped - by_torch:
            stored = pickling.for_storage({name: getattr(self, name)}, pickling.dumps)
            if stored.secrets:
                note_once(f"the zips of {type(self).__name__} {stored.note()}.")
            if name == "league":
                del saved.league
                saved._pickled_league = stored.content
            elif stored.secrets:
                setattr(saved, name, pickling.Sealed(stored.content, name))
        if self.policy.architecture.is_users:
            saved._sample_logits = self.policy.module.sample_logits()
        super(RipplePPO, saved).save(path, exclude, include)

    @classmethod
    def load(cls, path: Any, *arguments: Any, **keywords: Any) -> Self:
        """Read an SB3 zip. A user's network must still give the logits that it was saved with.

        Args:
            path: As in SB3.
            arguments: As in SB3.
            keywords: As in SB3.
        """
        model = super().load(path, *arguments, **keywords)
        if model._sample_logits is not None:
            model.policy.module.check_logits(model._sample_logits, path)
        return model

    @functools.cached_property
    def league(self) -> League:
        """Its opponents. A loaded model unpickles them only once it trains."""
        league: League = pickling.loads(self._pickled_league)["league"]
        return league

    def _excluded_save_params(self) -> list[str]:
        own = ["task", "group", "lr_schedule", "_generator", "_figures", "_last_obs"]
        return [*super()._excluded_save_params(), *own]


_OUR_LOSS = RipplePPO.loss


def annealed(remaining: float) -> float:
    return FINAL_SHARE + (1 - FINAL_SHARE) * remaining


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones.

    Otherwise it maps new pages for every activation, which costs a fifth of the time.
    """
    np.empty(_LARGE_BLOCK, np.uint8)
