"""The part of `RipplePPO` that makes it an SB3 algorithm: its settings, its games and its zips.

Everything that it inherits from `MaskablePPO` either takes effect or raises an error. The algorithm
itself is in ppo.py.
"""

import copy
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.save_util import load_from_zip_file, recursive_setattr
from stable_baselines3.common.utils import FloatSchedule, set_random_seed
from stable_baselines3.common.vec_env import unwrap_vec_normalize
from torch import nn

from ripple_env import Pool
from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import RippleError, RippleTypeError, RippleValueError
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.tasks import STUDY_TASKS

from ..jobs.blas import one_blas_thread
from ..networks.architectures import Architecture
from ..networks.checks import GENERATORS_LOCK
from ..networks.slots.in_torch import Slots
from ..storage import migrations
from ..user_code import pickling
from ..user_code.errors import log_note_once
from . import specs
from .buffer import RolloutBuffer
from .distributed import ProcessGroup
from .env_games import EnvGames
from .extra_state import restore_attribute
from .games import AecGames, Games, LeagueGames, games_of_task, observation_space_of
from .league import make_league
from .parameters import choose_optimizer
from .policy import SeatsPolicy
from .settings import FIELDS, FROM_SB3, HYPERPARAMETER, RUN, Settings, names_in_groups
from .warm_up import expect_training_kernels

FINAL_SHARE = 0.02  # of the learning rate and the entropy bonus, at the end of a run
_SEEDS_32_BIT = 2**32
_LARGE_BLOCK_BYTES = 31 * 2**20
_STEPS_PER_GAME = 20  # at least, in a task, so that its last step passes the budget by under 5%
_OWN_GAMES, _TASK, _ENV = "its own games", "a task", "an environment"  # what it trains on
_ONLY_FOR_OWN_GAMES = ("players", "opponent", "self_play", "snapshot_every", "win_weight")

# SB3's attributes that may be set at any time, and the settings that they correspond to.
_SETTABLE = {
    name: setting
    for name, setting in FROM_SB3.items()
    if name not in ("n_envs", "n_steps", "ent_coef", "device")
}
_MAY_BE_SCHEDULES = ("learning_rate", "clip_range")
# SB3's attributes that cannot be changed, and what to do instead.
_FIXED = {
    "policy": "pass network=",
    "policy_class": "pass network=",
    "policy_kwargs": "pass network=, optimizer_class= or optimizer_kwargs=",
    "clip_range_vf": "override loss",
    "rollout_buffer": "override compute_returns_and_advantage",
    "rollout_buffer_class": "override compute_returns_and_advantage",
    "rollout_buffer_kwargs": "override compute_returns_and_advantage",
    "use_sde": "leave it out, since the actions are discrete",
    "sde_sample_freq": "leave it out, since the actions are discrete",
    "action_noise": "leave it out, since the actions are discrete",
    "observation_space": "pass an environment",
    "action_space": "pass an environment",
    "n_envs": "pass games= to the constructor or to load",
    "stats_window_size": "pass it to the constructor",
    "device": "pass device= to the constructor or to load",
}
_KEYWORDS_ONLY = {*names_in_groups(HYPERPARAMETER), "opponent", "players", "settings"}
_MAY_BE_REPLACED = {"observation_space", "action_space"}  # by `custom_objects`, as in SB3
_FIXED_BY_ZIP = (
    "network",
    "encoding",
    "width",
    "init",
    "optimizer_class",
    "optimizer_kwargs",
)


def annealed(remaining: float) -> float:
    """Return a schedule's multiplier, given the share of the run that remains."""
    return FINAL_SHARE + (1 - FINAL_SHARE) * remaining


class BasePPO(MaskablePPO):
    """The base class of `RipplePPO`, which documents the public interface.

    `settings` is the only source of the hyperparameters. SB3's attributes, such as `n_epochs`, are
    copied from it, and setting one of them changes it.
    """

    policy: SeatsPolicy
    rollout_buffer: RolloutBuffer  # type: ignore[assignment]
    clip_range: Any
    batch_size: int
    settings: Settings
    saved_attributes: Sequence[str] = ()
    _pickled_league: bytes
    _sample_logits: list[list[float]] | None = None

    def __init__(
        self,
        source: Any,
        keywords: dict[str, Any],
        settings: Settings | None,
        group: ProcessGroup | None,
        **for_sb3: Any,
    ) -> None:
        """Build the network and the optimiser. The model's own games are made when it first learns.

        Args:
            source: A task, an environment, or None for its own games.
            keywords: The settings and rules that were given.
            settings: A run's or a zip's settings, with their specs loaded, in place of keywords.
            group: A run's workers.
            for_sb3: The keywords that only SB3 uses.
        """
        from_subclass = set(vars(self))
        optimizer = [keywords.pop(name, None) for name in ("optimizer_class", "optimizer_kwargs")]
        if group is not None and (keywords or source is not None):
            names = ", ".join(keywords) or "a task or an environment"
            raise RippleValueError(
                f"the algorithm sets {names} itself, which the run has to know: give it to train"
            )
        schedules = {
            name: keywords.pop(name) for name in _MAY_BE_SCHEDULES if callable(keywords.get(name))
        }
        games = None if source is None or _is_task(source) else EnvGames(source)
        if settings is None:
            settings = _settings_from_keywords(keywords, source if games is None else games)
            settings = specs.load_for_new_model(settings, bundle_code=False, games=games)
        architecture: Architecture = settings.given["network"]
        self.group = group or ProcessGroup()
        optimizer_class, self.optimizer_kwargs, all_kwargs = choose_optimizer(settings, *optimizer)
        super().__init__(
            SeatsPolicy,
            None,  # type: ignore[arg-type]
            policy_kwargs={
                "architecture": architecture,
                "width": settings.width,
                "barrier": settings.barrier,
                "optimizer_class": optimizer_class,
                "optimizer_kwargs": all_kwargs,
            },
            device=specs.device_for(settings, self.group.local_rank),
            _init_setup_model=False,
            **for_sb3,
        )
        self.observation_space = observation_space_of(architecture)
        self.action_space = spaces.Discrete(ACTIONS)
        self.task: Any = None
        self.steps_in_all = self.gradient_steps = 0  # `learn` may reset `num_timesteps`
        self.evaluations: list[dict[str, Any]] = []  # `train` adds to these, for callbacks to see
        self.league = make_league(settings.given.get("opponent")) if source is None else None
        self._games: Games | None = None
        self._trains_on = _OWN_GAMES
        self._has_changed_observations = False  # by a user's wrapper
        self._is_normalised = False  # by VecNormalize
        self._schedules: dict[str, Any] = schedules
        self._constant_entropy: float | None = None  # once `ent_coef` has been set
        self._steps_per_game: int | None = None  # once `n_steps` has been set
        self._changed_attributes: set[str] = set()
        self._metrics: list[torch.Tensor] = []
        self._memory: Any = None
        self._apply_settings(settings.without_objects())
        # A subclass may add attributes from here on.
        self._built_in_attributes = set(vars(self)) - from_subclass
        self._built_in_attributes |= {"_built_in_attributes", "extras"}
        self._setup_model()
        if "init" in settings.given:
            self.policy.module.load_arrays(settings.given["init"].weights)
        if source is not None:
            self._set_source(games or source)

    def extra_modules(self) -> Mapping[str, nn.Module]:
        return {}

    # Settings

    def __setattr__(self, name: str, value: Any) -> None:
        """Apply a change to one of SB3's attributes, or refuse it if it could have no effect."""
        if "settings" not in vars(self):  # SB3's constructor is running
            super().__setattr__(name, value)
        elif name in _SETTABLE or name in ("lr_schedule", "ent_coef", "n_steps"):
            name = "learning_rate" if name == "lr_schedule" else name
            self._set_hyperparameter(name, value)
            self._changed_attributes.add(name)
        elif name == "env":
            self.set_env(value)
        elif name == "policy" and isinstance(getattr(value, "_orig_mod", value), SeatsPolicy):
            super().__setattr__(name, value)  # it may be what `torch.compile` returns
        elif name in _FIXED:
            present = vars(self).get(name)
            if value is not present and value != present:
                raise RippleValueError(f"Cannot set {name} on RipplePPO: {_FIXED[name]}.")
        elif name in _KEYWORDS_ONLY:
            sb3_name = name in FIELDS and FIELDS[name].metadata["sb3"]
            advice = (
                f"set {sb3_name}" if sb3_name else "pass keywords to the constructor or to load"
            )
            raise RippleValueError(f"Cannot set {name} on RipplePPO: {advice}.")
        else:
            super().__setattr__(name, value)

    def _set_hyperparameter(self, name: str, value: Any) -> None:
        """Validate and apply a new value or schedule for one of SB3's attributes."""
        if name == "seed":
            self.set_random_seed(value)
            return
        settings = self.settings
        is_schedule = name in _MAY_BE_SCHEDULES and callable(value)
        try:
            changed = settings if is_schedule else settings.updated({FROM_SB3[name]: value})
        except RippleError as error:
            raise RippleValueError(f"Cannot set {name}: {error}.") from None
        if is_schedule:
            self._schedules[name] = value
        elif name == "ent_coef":  # as in SB3, it is then constant
            self._constant_entropy = changed.entropy
        elif name == "n_steps":  # the number of games may still change
            self._steps_per_game = changed.rollout
        else:
            self._schedules.pop(name, None)
            settings = changed
        self._apply_settings(settings)

    def _apply_settings(self, settings: Settings) -> None:
        """Store these settings, and copy them to SB3's attributes."""
        games = settings.games if self._games is None else self._games.num_envs
        rate = self._schedules.get("learning_rate", settings.learning_rate)
        values = {name: getattr(settings, setting) for name, setting in _SETTABLE.items()}
        vars(self).update(
            values,
            settings=settings,
            n_envs=games,
            n_steps=self._steps_per_game or math.ceil(settings.rollout / games),
            learning_rate=rate,
            lr_schedule=rate if callable(rate) else lambda remaining: rate * annealed(remaining),
            clip_range=FloatSchedule(self._schedules.get("clip_range", settings.clip_range)),
        )
        self._set_progress(1 - self._current_progress_remaining)

    def _set_progress(self, progress: float) -> None:
        """Record the share of the run that is done, and update the entropy coefficient."""
        self._current_progress_remaining = 1 - progress
        coefficient = self._constant_entropy
        if coefficient is None:
            coefficient = self.settings.entropy * annealed(1 - progress)
        vars(self)["ent_coef"] = coefficient

    # The network and the generators

    def _setup_model(self) -> None:
        """Seed the generators, and build the policy, any extra modules and the optimiser."""
        policy_arguments = self.observation_space, self.action_space, self.lr_schedule
        with GENERATORS_LOCK:
            seed = self._seed_generators()
            self.policy = policy = SeatsPolicy(*policy_arguments, **self.policy_kwargs)
            # Its own generator is safe from other threads' draws.
            if isinstance(policy.module, Slots):
                policy.module.initialise(torch.Generator().manual_seed(seed))
            self.extras = _checked_modules(self.extra_modules()).to(self.device)
        policy.to(self.device)
        policy.module.use_threads(self.settings.threads)
        if self.extras:
            parameters = dict.fromkeys([*policy.parameters(), *self.extras.parameters()])
            keywords = {"lr": self.lr_schedule(1), **policy.optimizer_kwargs}
            policy.optimizer = policy.optimizer_class(list(parameters), **keywords)
        keep_freed_memory()

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the sampling of moves and the games. The model's own games are dealt again."""
        if seed is None:
            return
        self._apply_settings(self.settings.updated({"seed": seed}))
        self._seed_generators()
        if isinstance(self._games, EnvGames):
            self._seed_env(self._games)
        elif self._games is not None:
            self._make_games()

    def _seed_generators(self) -> int:
        """Seed the model's own generator and the global ones, and return the global seed."""
        seed = self._derive_seed("network") % _SEEDS_32_BIT
        with GENERATORS_LOCK:
            set_random_seed(seed, self.device.type == "cuda")
        self._generator = np.random.default_rng(self._derive_seed("league"))
        return seed

    def _derive_seed(self, purpose: str) -> int:
        """Return a seed for one purpose, which differs by worker and after resuming."""
        seed = derive_seed(self.settings.seed, purpose, self.steps_in_all)
        return derive_seed(seed, "worker", self.group.rank) if self.group.rank else seed

    def _seed_env(self, games: EnvGames) -> None:
        """Seed a user's environment, but only if the model was given a seed, as in SB3."""
        if "seed" in self.settings.given:
            games.env.seed(self._derive_seed("training deals") % (_SEEDS_32_BIT // 2))

    @contextmanager
    def _threads(self) -> Iterator[None]:
        """Limit torch and BLAS to the set threads, on which the exact results depend."""
        before = torch.get_num_threads()
        torch.set_num_threads(self.settings.threads)
        try:
            with one_blas_thread():
                yield
        finally:
            torch.set_num_threads(before)

    # The games

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on another environment or task from now on. It must fit the network."""
        last_observations = self._last_obs
        self._set_source(env if _is_task(env) else EnvGames(env))
        if not force_reset:
            self._last_obs = last_observations

    def _set_source(self, source: Any) -> None:
        """Switch to training on a study's task, or on a user's environment as `EnvGames`."""
        if isinstance(source, EnvGames):
            source.bind(self.policy.architecture)
            self._seed_env(source)
            self.task, self._trains_on = None, _ENV
            self._has_changed_observations |= source.has_changed_observations
            self._is_normalised |= source.is_normalised
            self._set_games(source, source.env)
            self._apply_settings(self.settings.updated({"games": source.num_envs}))
            vars(self)["observation_space"] = source.env.observation_space
        else:
            if self.policy.architecture.signature.env_space is not None:
                raise RippleValueError(
                    "Cannot train on a task: the network was made for an environment."
                )
            self.task, self._trains_on = source, _TASK
            self._set_games(None, None)
        self.league = None

    def _set_games(self, games: Games | None, env: Any) -> None:
        """Play these games from now on. `env` is what callbacks see as the environment."""
        self._games, self._last_obs = games, None
        self._vec_normalize_env = unwrap_vec_normalize(env)
        vars(self)["env"] = env
        if games is not None:
            self.policy.trains_in_self_play = games.has_self_play
            self.policy_kwargs["trains_in_self_play"] = games.has_self_play
        self._apply_settings(self.settings)

    def _make_games(self) -> None:
        """Make this worker's games, for a task or for the league. A resumed run gets new deals."""
        settings, group, architecture = self.settings, self.group, self.policy.architecture
        if self.task is not None:
            count = max(1, min(settings.games, self.task.steps // _STEPS_PER_GAME))
            games = games_of_task(self.task, count, architecture)
        elif self._trains_on != _OWN_GAMES or self.league is None:
            keyword = "env" if self._trains_on == _ENV else "task"
            is_unsure = self._trains_on == migrations.POSSIBLY_A_TASK
            raise RippleValueError(
                f"Cannot learn: this model was trained on {self._trains_on}, which a zip does not "
                f"hold. Load it with {keyword}=, or call set_env."
                + (" If it played its own games, load it with task=None." if is_unsure else "")
            )
        else:
            first_seed = derive_seed(settings.seed, "training deals", self.steps_in_all)
            own_rows = np.array_split(np.arange(settings.games), group.size)[group.rank]
            seeds = consecutive_seeds(first_seed, settings.games)[own_rows]
            tables = settings.tables()
            first_table = own_rows[0] % len(
                tables
            )  # a game has the same table however many workers there are
            tables = tables[first_table:] + tables[:first_table]
            games_class = AecGames if settings.env == "aec" else LeagueGames
            games = games_class(
                settings, architecture, tables, seeds, self.league, self._generator, group.stopwatch
            )
        self._set_games(games, games)

    def _setup_learn(self, total_timesteps: int, *arguments: Any) -> tuple[int, BaseCallback]:
        """Prepare for `learn`, as SB3 does, after choosing default sizes and making the games."""
        settings = self.settings
        has_length = self.steps_in_all or settings.steps or settings.minutes
        if not has_length and self.ep_info_buffer is None:  # the first call decides the sizes
            self._apply_settings(settings.with_default_sizes(total_timesteps))
        if self._games is None:
            expect_training_kernels()
            self._make_games()
        result = super()._setup_learn(total_timesteps, *arguments)
        games = self._games
        if isinstance(games, EnvGames) and self._last_obs is not games.observe_all():
            games.start(self._last_obs)  # SB3 has reset the environment
            self._memory = None
        return result

    def _init_callback(self, callback: Any, progress_bar: bool = False) -> BaseCallback:
        """Initialise the callbacks as SB3 does, but with our own progress bar."""
        started = super()._init_callback(callback)
        if not progress_bar:
            return started
        bar = _ProgressBar()
        bar.init_callback(self)
        both = CallbackList([started, bar])
        both.model = self
        return both

    @functools.cached_property
    def league(self) -> Pool | None:
        """The pool of opponents in its own games. A loaded model unpickles it on first use."""
        league: Pool | None = pickling.loads(self._pickled_league)["league"]
        return league

    # Zips

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Write an SB3 zip, without any secret that its attributes, network or opponent hold."""
        saved = copy.copy(self)
        exclude = list(exclude or ())
        skipped = {*self._excluded_save_params(), *exclude} - set(include or ())
        saved_by_torch = {
            name.partition(".")[0] for name in itertools.chain(*self._get_torch_save_params())
        }
        for name in vars(self).keys() - skipped - saved_by_torch:
            stored = pickling.dumps_without_secrets({name: getattr(self, name)}, pickling.dumps)
            if stored.secrets:
                log_note_once(f"the zips of {type(self).__name__} {stored.note()}.")
            if name == "league":
                del saved.league
                saved._pickled_league = stored.content
            elif stored.secrets:
                vars(saved)[name] = pickling.Sealed(stored.content, name)
        if self.policy.architecture.is_user_network:
            saved._sample_logits = self.policy.module.sample_logits()
        super(BasePPO, saved).save(path, exclude, include)

    @classmethod
    def load(
        cls,
        path: Any,
        env: Any = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **changes: Any,
    ) -> Self:
        """Read an SB3 zip. `changes` may be hyperparameters, by our names or SB3's, or rules."""
        if "task" in changes and env is not None:
            raise RippleValueError("Cannot load with both env and task: give one of them.")
        had_no_task = "task" in changes and changes["task"] is None
        replaced = dict(custom_objects or {})
        env = changes.pop("task", replaced.pop("env", env))
        if isinstance(env, str):
            env, changes["env"] = None, env
        settable = {*FIELDS, *FROM_SB3, *_FIXED, "lr_schedule"} - _MAY_BE_REPLACED
        for name in replaced.keys() & settable:
            changes.setdefault(name, replaced.pop(name))
        saved, state_dicts, tensors = load_from_zip_file(
            path, device=device, custom_objects=replaced, print_system_info=print_system_info
        )
        if saved is None or "settings" not in saved:
            raise RippleValueError(f"Cannot load {path}: RipplePPO did not save it.")
        saved = migrations.upgrade_ppo_attributes(saved)
        if had_no_task and saved.get("_trains_on") == migrations.POSSIBLY_A_TASK:
            saved["_trains_on"] = _OWN_GAMES
        model = cls._from_attributes(saved, str(device))
        model._load_parameters(path, state_dicts, tensors, device)
        model._apply_changes(changes, has_own_games=env is None and model._trains_on == _OWN_GAMES)
        model._seed_generators()
        if env is not None:
            model.set_env(env, force_reset)
            if changes.get("games", model.settings.games) != model.settings.games:
                raise RippleValueError(
                    f"Cannot load with games={changes['games']}: env has {model.n_envs}."
                )
        return model

    def _load_parameters(self, path: Any, state_dicts: Any, tensors: Any, device: Any) -> None:
        """Load a zip's state dicts and tensors, and check a user's network against its logits."""
        try:
            self.set_parameters(state_dicts, device=device)
        except ValueError as error:
            raise RippleValueError(
                f"Cannot load {path} as {type(self).__name__}: {error}. Use the class that saved "
                "it."
            ) from None
        for name, tensor in (tensors or {}).items():
            if tensor is not None:
                recursive_setattr(self, f"{name}.data", tensor.data)
        if self._sample_logits is not None:
            self.policy.module.check_logits(self._sample_logits, path)

    @classmethod
    def _from_attributes(cls, saved: dict[str, Any], device: str) -> Self:
        """Construct a model from a zip's attributes. Its weights are not loaded yet."""
        settings = replace(Settings(**saved.pop("settings")), device=device)
        policy_kwargs = saved.pop("policy_kwargs")
        constructor_settings = replace(
            settings,
            given={"network": policy_kwargs["architecture"]},
            optimizer_class=policy_kwargs["optimizer_class"],
            optimizer_kwargs=saved["optimizer_kwargs"],
        )
        model = cls(_settings=constructor_settings)  # type: ignore[call-arg]
        model._restore_attributes(settings, saved)
        model.policy.trains_in_self_play = policy_kwargs["trains_in_self_play"]
        model.policy_kwargs["trains_in_self_play"] = policy_kwargs["trains_in_self_play"]
        return model

    def _restore_attributes(self, settings: Settings, attributes: dict[str, Any]) -> None:
        """Set the attributes that a zip holds. Modules that already exist are updated in place."""
        if "_pickled_league" in attributes:
            del self.league
        for name, value in attributes.items():
            restore_attribute(self, name, value)
        self._apply_settings(settings)

    def _apply_changes(self, changes: dict[str, Any], has_own_games: bool) -> None:
        """Apply the extra keywords of `load`, or refuse those that cannot apply."""
        _refuse_other_keywords(changes.keys() - vars(self).keys())
        for name in changes.keys() & _FIXED_BY_ZIP:
            raise RippleValueError(
                f"Cannot load with another {name}: the zip decides that. Make a new RipplePPO, "
                "with init=model.snapshot()."
            )
        attributes = {name: changes[name] for name in changes if name in vars(self)}
        keywords = {name: changes[name] for name in changes if name not in attributes}
        if not has_own_games:
            _refuse_settings_of_own_games(keywords, self.settings)
        settings = self.settings.updated(keywords)
        if (settings.sequence_length is None) == self.policy.is_recurrent:
            raise RippleValueError(
                "Cannot load: a network with memory needs a sequence_length, and no other network "
                "takes one."
            )
        if "opponent" in keywords:
            self.league = make_league(specs.load_opponent(settings, has_played=False))
        if "entropy" in keywords:
            self._constant_entropy = None
        if "rollout" in keywords:
            self._steps_per_game = None
        self.policy.barrier = self.policy_kwargs["barrier"] = settings.barrier
        self.policy.module.use_threads(settings.threads)
        self._apply_settings(settings.without_objects())
        for name, value in attributes.items():
            setattr(self, name, value)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return [*state_dicts, "extras"] if self.extras else state_dicts, tensors

    def _excluded_save_params(self) -> list[str]:
        excluded = ["task", "group", "extras", "lr_schedule", "_games", "_generator", "_memory"]
        excluded += ["_metrics", "_built_in_attributes"]
        if self._trains_on != _ENV:
            excluded.append("_last_obs")
        return [*super()._excluded_save_params(), *excluded]


class _ProgressBar(ProgressBarCallback):
    """A progress bar of the learner's steps.

    SB3's own bar adds `n_envs` at each step, but here the learner may move in only some of the
    games.
    """

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._steps_at_start = self.model.num_timesteps

    def _on_step(self) -> bool:
        self.pbar.update(self.num_timesteps - self._steps_at_start - self.pbar.n)
        return True


def _is_task(source: Any) -> bool:
    """Return whether this is a study's task, without importing the study package."""
    return hasattr(source, "steps_used") and getattr(source, "name", None) in STUDY_TASKS


def _settings_from_keywords(keywords: dict[str, Any], source: Any) -> Settings:
    """Validate the constructor's keywords, and add the settings that `source` fixes."""
    _refuse_other_keywords(keywords)
    settings = Settings.from_keywords(keywords)
    if source is not None:
        _refuse_settings_of_own_games(keywords, settings)
    if isinstance(source, EnvGames):
        if keywords.get("games", source.num_envs) != source.num_envs:
            raise RippleValueError(
                f"Cannot play {keywords['games']} games: the environment has {source.num_envs}. "
                "Leave games out."
            )
        settings = settings.updated(asdict(source.rules) | {"games": source.num_envs})
    elif source is not None:
        for name in keywords.keys() & {"init", "steps"}:
            raise RippleValueError(f"a task has its own games and budget, so it takes no {name}")
        spec = STUDY_TASKS[source.name]
        decided = asdict(spec.rules) | {"steps": source.steps}
        if not keywords.keys() & {"network", "encoding"}:
            decided["encoding"] = spec.encodings[0]
        settings = settings.updated(decided)
    return settings.with_default_sizes()


def _refuse_other_keywords(names: Any) -> None:
    """Refuse keywords that belong to `train`, or to features of SB3 that are unsupported."""
    for name in names:
        if name in names_in_groups(RUN):
            raise RippleTypeError(
                f"{name} is about a run, so it is for ripple_agents.train, not RipplePPO"
            )
        if name in _FIXED and name not in FROM_SB3:
            raise RippleTypeError(
                f"unexpected keyword argument {name!r}: for RipplePPO, {_FIXED[name]}"
            )


def _refuse_settings_of_own_games(keywords: Mapping[str, Any], settings: Settings) -> None:
    """Refuse keywords, such as `opponent`, that a task or an environment already decides."""
    for name in sorted(keywords.keys() & {*_ONLY_FOR_OWN_GAMES, "env", *settings.rules}):
        raise RippleValueError(f"a task or an environment has its own games, so it takes no {name}")


def _checked_modules(modules: Any) -> nn.ModuleDict:
    """Validate what `extra_modules` returned, and wrap it as one module."""
    if not (
        isinstance(modules, Mapping | nn.ModuleDict)
        and all(isinstance(module, nn.Module) for module in modules.values())
    ):
        raise RippleTypeError(
            f"extra_modules must return a dict of torch modules, not {modules!r:.60}"
        )
    return nn.ModuleDict(dict(modules))


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory, by allocating and freeing one large block.

    That raises its threshold for mapping new pages. Otherwise it maps them for every activation,
    which costs a fifth of the training time.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
