"""`RipplePPO`, in the order in which it runs: collect a rollout, compute its returns, and update.

buffer.py computes the returns. base.py has the settings, the games, and saving and loading.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import explained_variance, obs_as_tensor
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.types import Array

from ..networks.slots.in_torch import Slots
from ..networks.slots.layers import GOALS, MARGIN_GOAL
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy
from . import fast_path
from .base import BasePPO
from .buffer import Minibatch, RolloutBuffer, Step, add_rewards, pack_sequences
from .distributed import ProcessGroup
from .env_games import EnvGames
from .games import Games, StepResult, Turn
from .league import League
from .memory import SeatMemory
from .parameters import check_all_are_optimised, leaves_of, parameters_of
from .settings import ENVS, HYPERPARAMETER, MODEL, Settings, names_in_groups

# The learning rate rises linearly over this many gradient steps. The optimiser's first steps move
# every weight by the whole rate, and at the full rate that would switch off most of the trunk's
# ReLUs for good.
WARM_UP_STEPS = 128
_EPSILON = 1e-8
_KL_TOLERANCE = 1.5  # times `target_kl`, as in SB3
_LOSS_METRICS = ("policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "clip_fraction")


class Diverged(RippleValueError):
    """Raised when the network's weights or outputs are no longer finite."""

    def __str__(self) -> str:
        return (
            "training diverged: the network's weights or outputs are no longer finite. The last "
            "checkpoint is intact. Lower `learning_rate=`"
        )


class RipplePPO(BasePPO):
    """PPO for Ripple, as a Stable-Baselines3 algorithm. By default it trains mostly by self-play.

    For example, `RipplePPO(opponent="heuristic", gamma=0.99).learn(100_000)`. The keywords from
    `steps` to `trust` are [training settings](#training-settings), whose defaults apply where they
    are None. `learning_rate` and `clip_range` may also be schedules, and `opponent` a `Pool`.

    Args:
        env: A Ripple Gymnasium environment or an SB3 `VecEnv` of them, with any wrappers. Or a
            study's task, whose protocol it then follows. Or "batch" or "aec", for its own games.
        task: A study's task, as another way to pass it.
        tensorboard_log: As in SB3.
        stats_window_size: As in SB3.
        verbose: As in SB3.
        rules: Any other fields of `Rules`, for its own games.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        task: Any = None,
        steps: int | None = None,
        seed: int | None = None,
        players: int | Sequence[int] | None = None,
        opponent: Any = None,
        network: Any = None,
        encoding: str | None = None,
        init: Any = None,
        games: int | None = None,
        rollout: int | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        learning_rate: float | Schedule | None = None,
        entropy: float | None = None,
        barrier: float | None = None,
        value_weight: float | None = None,
        gamma: float = Settings.gamma,
        gae_lambda: float = Settings.gae_lambda,
        clip_range: float | Schedule = Settings.clip_range,
        target_kl: float | None = None,
        max_grad_norm: float = Settings.max_grad_norm,
        normalize_advantage: bool = Settings.normalize_advantage,
        sequence_length: int | None = None,
        win_weight: float = Settings.win_weight,
        self_play: float = Settings.self_play,
        snapshot_every: int = Settings.snapshot_every,
        width: int | None = None,
        threads: int = Settings.threads,
        device: str = Settings.device,
        optimizer_class: Any = None,
        optimizer_kwargs: Mapping[str, Any] | None = None,
        trust: bool = Settings.trust,
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        verbose: int = 0,
        **rules: Any,
    ) -> None:
        arguments = dict(locals())
        # A run or a zip brings its own settings.
        settings: Settings | None = rules.pop("_settings", None)
        group: ProcessGroup | None = rules.pop("_group", None)
        keywords = {name: value for name, value in rules.items() if value is not None}
        for name, default in _DEFAULTS.items():
            if arguments[name] is not None and not _is_default(arguments[name], default):
                keywords[name] = arguments[name]
        if isinstance(env, str) and env in ENVS:
            env, keywords["env"] = None, env
        if env is not None and task is not None:
            raise RippleValueError(
                "Cannot train on both an environment and a task: give one of them."
            )
        super().__init__(
            task if env is None else env,
            keywords,
            settings,
            group,
            tensorboard_log=tensorboard_log,
            stats_window_size=stats_window_size,
            verbose=verbose,
        )

    @property
    def network(self) -> Any:
        """The torch module: a user's own, if one was given."""
        return self.policy.module.network

    @property
    def hidden_size(self) -> int:
        """The width of what `hidden` returns."""
        size: int = self.policy.module.hidden_size
        return size

    def hidden(self, batch: Minibatch) -> Tensor:
        """Run the network, and return its last hidden layer, of shape (n, `hidden_size`).

        Args:
            batch: A `Minibatch`.
        """
        features: Tensor = self.policy.module.hidden(batch.inputs)
        return features

    def extra_modules(self) -> Mapping[str, nn.Module]:
        """Override this to return extra torch modules by name. They are then in `self.extras`.

        They are trained, saved and resumed with the network, but are not part of the policy.
        """
        return {}

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 1,
        tb_log_name: str = "RipplePPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        use_masking: bool = True,
    ) -> Self:
        """Collect whole rollouts and learn from them, until the learner has made this many steps.

        Args:
            total_timesteps: The learner's moves, in all its seats. A task's budget also ends it.
            callback: SB3 callbacks. A step is a move in each of `n_envs` games.
            log_interval: The updates between dumps of the logger.
            tb_log_name: As in SB3.
            reset_num_timesteps: As in SB3.
            progress_bar: As in SB3.
            use_masking: It must be True.
        """
        if not use_masking:
            raise RippleValueError(
                "Cannot learn with use_masking=False: RipplePPO always masks its moves."
            )
        has_callback = callback is not None or progress_bar
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        with self._threads():
            self._learn_until(total_timesteps, callback if has_callback else None, log_interval)
        callback.on_training_end()
        return self

    def _learn_until(self, total_timesteps: int, callback: Any, log_interval: int | None) -> None:
        """Iterate until the total steps or a task's budget are used, or a callback stops it."""
        for iteration in itertools.count(1):
            done, length = self.steps_in_all, self.settings.steps
            if self.task is not None:
                done, length = self.task.steps_used, self.task.steps
            if self.num_timesteps >= total_timesteps or (self.task and done >= self.task.steps):
                break
            progress = min(1, done / length) if length else self.num_timesteps / total_timesteps
            if not self.iterate(progress, callback):
                break
            if log_interval is not None and iteration % log_interval == 0:
                self.dump_logs(iteration)

    def iterate(self, progress: float, callback: BaseCallback | None = None) -> bool:
        """Collect one rollout and make one update. Return False if the callback has asked to stop.

        Args:
            progress: The share of the run that is done, which the schedules follow.
            callback: An SB3 callback that has been initialised.
        """
        self._set_progress(progress)
        steps_before, league = self.num_timesteps, self.league
        loss_rates = league.loss_rates if isinstance(league, League) else {}
        with self._threads():
            keep_going = self.collect_rollouts(callback)

            # The workers add up their steps, average their leagues' loss rates, and stop together.
            report = [self.num_timesteps - steps_before, keep_going, list(loss_rates.values())]
            all_steps, all_keep_going, all_rates = zip(*self.group.all_gather(report), strict=True)
            new_steps = sum(all_steps) // self.group.size
            self.num_timesteps = steps_before + new_steps
            self.steps_in_all += new_steps
            loss_rates.update(zip(list(loss_rates), np.mean(all_rates, 0).tolist(), strict=True))
            keep_going = all(all_keep_going)

            if keep_going:
                with self.group.stopwatch("update"):
                    self.train()
        if isinstance(league, League) and self.settings.opponent is None:
            snapshots_due = self.steps_in_all // self.settings.snapshot_every
            if snapshots_due > league.snapshots_taken:
                league.add_snapshot(self.snapshot(), f"step {self.steps_in_all}")
        return keep_going

    # Playing

    def collect_rollouts(self, callback: BaseCallback | None = None) -> bool:  # type: ignore[override]
        """Play until the buffer is full. Return False if the callback has stopped it.

        Args:
            callback: An SB3 callback that has been initialised.
        """
        if callback:
            callback.on_rollout_start()
        games, buffer, n_samples = self._prepare_rollout()
        self.policy.set_training_mode(False)
        self.extras.eval()
        # A callback or a wrapper may change the weights, or need autograd, between two steps.
        runs_users_code = callback is not None or isinstance(games, EnvGames)
        with nullcontext() if runs_users_code else self.policy.acting():
            while True:
                turn = games.turn()
                rows = buffer.next_rows(turn)
                new_states = self._sample_actions(games, turn, rows)
                if len(buffer) >= n_samples:  # these last values only bootstrap the returns
                    break
                if not self._step_games(games, turn, rows, new_states, callback):
                    return False
        buffer.close(turn)
        with self.group.stopwatch("update"):
            if _is_overridden(self, "compute_returns_and_advantage"):  # it may not call ours
                buffer.compute_lambda_returns(self.gamma, self.gae_lambda)
            self.compute_returns_and_advantage()
        if callback:
            callback.on_rollout_end()
        return True

    def _prepare_rollout(self) -> tuple[Games, RolloutBuffer, int]:
        """Return the games, an empty buffer, and the number of steps to collect."""
        games = self._games
        if games is None or self.ep_info_buffer is None:
            raise RippleValueError(
                "Cannot play yet: call learn first. learn(0) only sets the games up."
            )
        if isinstance(games, EnvGames):
            games.check_observations()
            self._has_changed_observations |= games.has_changed_observations
        n_samples = self.n_steps * self.n_envs if self._steps_per_game else self.settings.rollout
        if self.policy.is_recurrent and (self._memory is None or self._memory.games is not games):
            self._memory = SeatMemory(games, self.policy.module.initial_state(1).shape[1:])
        buffer = vars(self).get("rollout_buffer")
        capacity = n_samples + 2 * self.n_envs  # for the last step, and the values after it
        if buffer is None or not buffer.fits(games, capacity):
            buffer = RolloutBuffer(games, capacity, self._memory and self._memory.shape)
            vars(self)["rollout_buffer"] = buffer
        buffer.reset()
        if self.task is not None:
            n_samples = min(n_samples, self.task.steps - self.task.steps_used)
        return games, buffer, n_samples

    def _sample_actions(self, games: Games, turn: Turn, rows: slice) -> Tensor | None:
        """Run the network where the learner is to move, and store the results in the buffer.

        Returns the new recurrent state of those seats, if the network has memory.
        """
        if not len(turn.rows):
            return None
        buffer, module = self.rollout_buffer, self.policy.module
        observations = {key: array[rows] for key, array in buffer.storage.items()}
        with self.group.stopwatch("environment"):
            games.observe(turn.rows, observations)
        with self.group.stopwatch("forward pass"), torch.no_grad():
            inputs = module.to_inputs(observations)
            if self.policy.is_recurrent:
                state, starts = self._memory.read(turn)
                buffer.states[rows], buffer.starts[rows] = state, starts
                inputs = inputs._replace(state=self._tensor(state), starts=self._tensor(starts))
            outputs = module.run(inputs)
            buffer.in_self_play[rows] = turn.in_self_play
            is_finite = fast_path.sample_actions(
                np.ascontiguousarray(outputs.logits.cpu().numpy(), np.float32),
                np.ascontiguousarray(outputs.values.cpu().numpy(), np.float32),
                observations["action_mask"].view(np.bool_),
                buffer.in_self_play[rows],
                self._generator.random(len(turn.rows)),
                *buffer.decisions(rows),
                buffer.seat_values[rows],
            )
        if not is_finite:
            raise Diverged
        new_states: Tensor | None = outputs.state
        return new_states

    def _step_games(
        self,
        games: Games,
        turn: Turn,
        rows: slice,
        new_states: Tensor | None,
        callback: BaseCallback | None,
    ) -> bool:
        """Make one move in every game. Return False if the callback asks to stop."""
        buffer = self.rollout_buffer
        before = (games.observe_all(), games.action_masks(), games.seats.copy()) if callback else ()
        with self.group.stopwatch("environment"):
            result = games.play(turn.rows, buffer.decisions(rows)[0], buffer.seat_values[rows])
        step = Step(turn, rows, result)
        buffer.add(step)
        # An estimate, which `iterate` corrects.
        self.num_timesteps += len(turn.rows) * self.group.size
        if games.final_infos:
            self._update_info_buffer(
                list(games.final_infos.values()), np.ones(len(games.final_infos), bool)
            )
        if self._memory is not None:
            if new_states is not None:
                self._memory.write(turn, new_states.cpu().numpy())
            self._memory.forget(result.dones)
        keep_going = callback is None or self._call_on_step(callback, games, step, *before)
        if isinstance(games, EnvGames):
            self._bootstrap_time_limits(games, result, new_states)
            self._last_obs, self._last_episode_starts = games.observe_all(), result.dones
        return keep_going

    def _call_on_step(
        self,
        callback: BaseCallback,
        games: Games,
        step: Step,
        observations: Any,
        masks: Array,
        learners: Array,
    ) -> bool:
        """Call `on_step` with SB3's usual locals, and apply any change that it makes to rewards.

        The locals have one row for each game, whether or not the learner moved there.
        """
        turn, rows, result = step
        buffer = self.rollout_buffer
        all_rows = np.arange(games.num_envs)
        moved, in_self_play = np.zeros((2, games.num_envs), np.bool_)
        values, log_probs = np.zeros((2, games.num_envs), np.float32)
        moved[turn.rows], in_self_play[turn.rows] = True, turn.in_self_play
        values[turn.rows] = buffer.seat_values[rows, 0].sum(axis=1)
        log_probs[turn.rows] = buffer.decisions(rows)[1]
        seats = np.where(moved, result.movers, learners)
        rewards = result.rewards[all_rows, seats].sum(axis=1)
        self._last_obs = observations
        callback_locals = {
            "env": self.env,
            "rollout_buffer": buffer,
            "obs_tensor": obs_as_tensor(observations, self.device),
            "action_masks": masks,
            "actions": result.actions.copy(),
            "learner_moved": moved,
            "values": torch.from_numpy(values[:, None]),
            "log_probs": torch.from_numpy(log_probs),
            "new_obs": games.observe_all(),
            "rewards": rewards.copy(),
            "dones": result.dones,
            "infos": games.infos(),
        }
        callback.update_locals(callback_locals)
        keep_going = callback.on_step()
        reward_changes = callback_locals["rewards"] - rewards
        if reward_changes.any():
            add_rewards(games, result, all_rows, seats, reward_changes, in_self_play)
        return keep_going

    @torch.no_grad()
    def _bootstrap_time_limits(
        self, games: EnvGames, result: StepResult, new_states: Tensor | None
    ) -> None:
        """Add the value of the last observation to each truncated episode's reward, as in SB3."""
        truncated = games.truncated_observations()
        if truncated is None:
            return
        rows, observations = truncated
        inputs = self.policy.module.to_inputs(observations)
        if new_states is not None:
            inputs = inputs._replace(state=new_states[rows])
        values = self.policy.module.run(inputs).values.cpu().numpy()
        # The critic's outputs for games against opponents.
        result.rewards[rows] += self.gamma * values[..., GOALS:]

    def compute_returns_and_advantage(self) -> None:
        """Set `self.rollout_buffer`'s `returns` and `advantages` by GAE. You may override it.

        To shape the `rewards`, change them before calling this. To use your own `returns` and
        `advantages`, set them after calling this, or instead of it.
        """
        self.rollout_buffer.compute_lambda_returns(self.gamma, self.gae_lambda)

    # Learning

    def loss(self, batch: Minibatch) -> Tensor:
        """Return PPO's clipped loss, with the value loss and entropy bonus. You may override it.

        Args:
            batch: A `Minibatch`.
        """
        values, log_prob, entropy = self.policy.evaluate_actions(
            (batch.inputs, batch.in_self_play), batch.actions, batch.action_masks
        )
        advantages = batch.advantages
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + _EPSILON)
        log_ratio = log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        clip_range = self.clip_range(self._current_progress_remaining)
        clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(advantages * ratio, advantages * clipped).mean()
        value_loss = nn.functional.mse_loss(values, batch.seat_returns)
        entropy_loss = -entropy.mean()
        approx_kl = (ratio - 1 - log_ratio).mean()
        clip_fraction = (ratio != clipped).float().mean()
        metrics = policy_loss, value_loss, entropy_loss, approx_kl, clip_fraction
        self._metrics.append(torch.stack(metrics).detach())
        return policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss

    def train(self) -> None:
        """Update the network from the last rollout, and log the metrics.

        Nothing is read back from the device until the end.
        """
        try:
            losses = self._update()
            weights = parameters_to_vector(parameters_of(self.policy.optimizer))
            is_finite = bool(weights.sum().isfinite())
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            is_finite = False  # the optimiser has met a gradient that is not finite
        if not is_finite:
            raise Diverged
        if not losses:
            return
        metrics = {"loss": torch.stack(losses).mean().item(), "n_updates": self._n_updates}
        if self._metrics:  # a subclass's loss may not have called ours
            metrics |= dict(
                zip(_LOSS_METRICS, torch.stack(self._metrics).mean(0).tolist(), strict=True)
            )
        buffer = self.rollout_buffer
        metrics["explained_variance"] = explained_variance(
            buffer.seat_values[buffer.usable, 0, MARGIN_GOAL],
            buffer.seat_returns[buffer.usable, 0, MARGIN_GOAL],
        )
        metrics["learning_rate"] = self.lr_schedule(self._current_progress_remaining)
        metrics["clip_range"] = self.clip_range(self._current_progress_remaining)
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)

    def _update(self) -> list[Tensor]:
        """Take a gradient step on each minibatch of each epoch, and return the losses."""
        optimizer, module = self.policy.optimizer, self.policy.module
        self.rollout_buffer.prepare_for_update()
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        check_all_are_optimised(self, trainable)
        gradient = _flatten_gradients(parameters_of(optimizer))
        self.policy.set_training_mode(True)
        self.extras.train()
        self._metrics = []
        losses: list[Tensor] = []
        set_gradients = None
        if isinstance(module, Slots) and module.is_compiled and not _is_overridden(self, "loss"):
            set_gradients = module.backpropagation(self.rollout_buffer.storage["observation"])

        def closure() -> Any:
            if set_gradients is not None:
                losses.append(self._backward_compiled(rows, set_gradients))
            else:
                gradient.zero_()
                losses.append(self._backward(self._minibatch(rows, sizes), is_first=not losses))
            self.group.all_reduce_mean(gradient)
            _clip_norm(gradient, self.max_grad_norm)
            return losses[-1]

        rate = self.lr_schedule(self._current_progress_remaining)
        for rows, sizes in self._shuffled_minibatches():
            if losses and self._has_passed_target_kl(rows, sizes):
                break
            self.gradient_steps += 1
            for group in optimizer.param_groups:
                group["lr"] = rate * min(1, self.gradient_steps / WARM_UP_STEPS)
            optimizer.step(closure)
        if losses and self.policy.architecture.is_user_network:
            module.update_running_statistics(self._minibatch(rows, sizes).inputs)
        self.extras.eval()
        self._synchronise_weights()
        return losses

    def _synchronise_weights(self) -> None:
        """Copy rank 0's weights and running statistics to the other workers.

        Machines may round differently, and each worker's statistics come from its own games.
        """
        if self.group.size > 1:
            buffers = [*self.policy.buffers(), *self.extras.buffers()]
            statistics = [buffer for buffer in buffers if buffer.is_floating_point()]
            self.group.broadcast([*parameters_of(self.policy.optimizer), *statistics])

    def _shuffled_minibatches(self) -> Iterator[tuple[Array, list[int] | None]]:
        """Yield the buffer's rows for each minibatch of each epoch.

        For a network with memory, the rows are packed sequences, and come with their batch sizes.
        """
        buffer, length = self.rollout_buffer, self.settings.sequence_length
        sequences = buffer.sequences(length) if length else []
        # Advantages are normalised within a minibatch, which takes two steps at least.
        max_count = min(len(buffer.usable) // 2, len(sequences) if length else len(buffer))
        wanted_count = max(1, round(len(buffer.usable) / self.batch_size))
        # Every worker must take the same number of gradient steps.
        count = min(self.group.all_gather(min(wanted_count, max_count)))
        if count == 0:
            return
        for _ in range(self.n_epochs):
            self._n_updates += 1
            if length:
                for chosen in np.array_split(self._generator.permutation(len(sequences)), count):
                    yield pack_sequences([sequences[index] for index in chosen])
            else:
                for rows in np.array_split(self._generator.permutation(buffer.usable), count):
                    yield np.sort(rows), None  # in order, they are quicker to fetch

    def _minibatch(self, rows: Array, sizes: list[int] | None) -> Minibatch:
        """Gather some rows of the buffer as tensors on the network's device."""
        buffer = self.rollout_buffer
        inputs = self.policy.module.to_inputs(buffer.storage, rows)
        sequences: tuple[Any, ...] = ()
        if sizes is not None:
            first = rows[: sizes[0]]
            sequences = (
                self._tensor(buffer.states[first]),
                self._tensor(buffer.starts[first]),
                sizes,
            )
        return Minibatch._make(
            [
                inputs.observation,
                *map(self._tensor, buffer.arrays(rows)),
                torch.from_numpy(rows),
                inputs.opponent_moves,
                sequences,
            ]
        )

    @torch.no_grad()
    def _has_passed_target_kl(self, rows: Array, sizes: list[int] | None) -> bool:
        """Return whether the KL divergence on these rows, over all workers, ends the update."""
        if self.target_kl is None:
            return False
        batch = self._minibatch(rows, sizes)
        _, log_prob, _ = self.policy.evaluate_actions(
            batch.inputs, batch.actions, batch.action_masks
        )
        log_ratio = log_prob - batch.old_log_prob
        approx_kl = (log_ratio.exp() - 1 - log_ratio).mean().item()
        return bool(np.mean(self.group.all_gather(approx_kl)) > _KL_TOLERANCE * self.target_kl)

    def _backward(self, batch: Minibatch, is_first: bool) -> Tensor:
        """Compute a minibatch's loss and its gradients by autograd, and return the loss."""
        loss = self.loss(batch)
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise RippleTypeError(
                f"loss must return a scalar tensor with a gradient, not {loss!r:.60}"
            )
        if is_first:
            check_all_are_optimised(self, leaves_of(loss))
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def _backward_compiled(self, rows: Array, set_gradients: Callable[..., None]) -> Tensor:
        """Compute the default loss and its gradients by kernels, for the built-in network."""
        samples = self.rollout_buffer.samples()
        mean, scale = 0.0, 1.0
        if self.normalize_advantage:
            advantages = samples.advantages[rows]
            mean, scale = advantages.mean(), 1 / (advantages.std(ddof=1) + _EPSILON)
        clip_range = self.clip_range(self._current_progress_remaining)
        coefficients = fast_path.Coefficients(
            clip=float(clip_range),
            value=float(self.vf_coef),
            entropy=float(self.ent_coef),
            barrier=float(self.policy.barrier),
            advantage_mean=float(mean),
            advantage_scale=float(scale),
            sample_weight=1 / len(rows),
        )
        metrics = np.zeros(len(_LOSS_METRICS))
        set_gradients(rows, partial(fast_path.loss_gradients, samples, coefficients, metrics))
        metrics /= len(rows)
        self._metrics.append(torch.from_numpy(metrics))
        policy_loss, value_loss, entropy_loss, *_ = metrics
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        return torch.from_numpy(np.array(loss))

    def snapshot(self) -> NeuralPolicy | ModulePolicy:
        """Return a frozen copy of the current policy, checked to play as the live network does."""
        if self._has_changed_observations or self._is_normalised:
            raise RippleValueError(
                "Cannot take a snapshot: a wrapper changes this model's observations. Use "
                "from_sb3(model, frozen=True), with preprocess= for a wrapper of your own."
            )
        weights = self.policy.module.to_arrays()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise Diverged
        return self.policy.checked_player(weights)

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.policy.device)


_DEFAULTS = {
    name: inspect.signature(RipplePPO).parameters[name].default
    for name in names_in_groups(MODEL, HYPERPARAMETER)
    if name != "env"
}
_DEFAULT_METHODS = {
    name: vars(RipplePPO)[name] for name in ("loss", "compute_returns_and_advantage")
}


def _is_default(value: Any, default: Any) -> bool:
    """Return whether a keyword has its default value and type, and so counts as not given."""
    return type(value) is type(default) and value == default


def _is_overridden(model: RipplePPO, name: str) -> bool:
    """Return whether a subclass or an assignment has replaced one of `RipplePPO`'s methods."""
    return getattr(getattr(model, name), "__func__", None) is not _DEFAULT_METHODS[name]


def _clip_norm(gradient: Tensor, max_norm: float) -> None:
    """Scale a flat gradient in place, so that its norm is at most `max_norm`."""
    vector: Any = gradient.numpy() if gradient.is_cpu else gradient  # NumPy's calls cost less
    vector *= (max_norm / ((vector @ vector) ** 0.5 + _EPSILON)).clip(max=1)


def _flatten_gradients(parameters: list[Tensor]) -> Tensor:
    """Make the trainable parameters' gradients views of one flat vector, and return that.

    Workers can then average them, and clip them, in one call.
    """
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    if not trainable:
        raise RippleValueError("Cannot train: every parameter is frozen.")
    for parameter in parameters:
        parameter.grad = None
    sizes = [parameter.numel() for parameter in trainable]
    gradient = trainable[0].new_zeros(sum(sizes))
    for parameter, part in zip(trainable, torch.split(gradient, sizes), strict=True):
        parameter.grad = part.view_as(parameter)
    return gradient
