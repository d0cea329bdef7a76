"""Everything that is known about the formats of earlier releases.

Readers pass what they load through these functions, and otherwise know only today's formats. A
field that was simply added later needs nothing here: it is optional where it is declared. Each
format has a fixture in `tests/fixtures`, which is never regenerated.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env.core.types import Array

from .json_files import read_json

# Saved work records what `champion` stood for when it began. Older work had only this version.
FIRST_CHAMPION = "champion-v0"
# A reference algorithm that is tuned again or rewritten is a new version. Old runs get a number.
ALGORITHM_VERSIONS = {
    "ripple-ppo": 2,
    "maskable-ppo": 1,
    "ppo": 1,
    "dqn": 1,
    "td": 1,
    "alphazero": 1,
}
TARGET = "the policy under attack"  # an attacker's opponent
POSSIBLY_A_TASK = "what seems to be a task"  # for a `RipplePPO` zip that does not say
# Among the hashes of a policy's or an algorithm's sources.
POLICY_HASH, ALGORITHM_HASH = "its content", "the built-in algorithm"
_FIRST_TARGET = "ripple_agents.attack.responses:target"

# The modules that pickles and SB3 zips name, and where each is now. An entry with a colon is for
# one class alone.
_MOVED = {
    "modules.architectures": "networks.architectures",
    "modules.heads": "networks.heads",
    "modules.raw_cards": "networks.raw_cards",
    "network.compiled": "networks.slots.compiled",
    "policies.neural:Champion": "policies.champions:ChampionV0",
    "policies.neural:ChampionV1": "policies.champions:ChampionV1",
    "policies.neural:_Critic": "policies.neural:NeuralPolicy",
    "study.self_play.network": "networks.planner",
    "study.self_play.network:Network": "networks.planner:PlannerNetwork",
    "training.callbacks:_Timer": "training.callbacks:_StepTimer",
    "training.onehot_policy:_Network": "networks.two_seats:TwoSeats",
    "user_code.copies:CodeCopy": "user_code.code:Code",
}
# Ripple 0.2 stored a match's counters in this order, without their names.
_LATER_KINDS = ("took from the wrong pile", "played for the win")
_FIRST_COUNTERS = (
    "games rounds score corrected_score wins moves draws pile_draws ripples pairs block_parties "
    "bonus card_points went_out left_down analysed_score lost_flip lost_draw lost_place lost_ripple"
)
_OBEYED_ATTRIBUTES = {
    "batch_size": "batch_size",
    "epochs": "n_epochs",
    "gae_lambda": "gae_lambda",
    "value_weight": "vf_coef",
    "max_grad_norm": "max_grad_norm",
}
_SOAP_STATE = ("step", "mean", "square", "left", "left_basis", "right", "right_basis")


def current_location(module: str, name: str) -> tuple[str, str]:
    """Return today's module and name of a class or a function that a pickle names."""
    package, _, inner = module.partition(".")
    moved = _MOVED.get(f"{inner}:{name}", _MOVED.get(inner)) if package == "ripple_agents" else None
    if moved is None:
        return module, name
    inner, _, renamed = moved.partition(":")
    return f"{package}.{inner}", renamed or name


def upgrade_run_file(run: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `run.json` with the entries that earlier releases did not record."""
    unrecorded = {"encoding": "features", "champion": FIRST_CHAMPION, "value_weight": 12.0}
    settings = unrecorded | run["settings"]
    if settings.get("opponent") == _FIRST_TARGET:
        settings["opponent"] = TARGET
    asked = re.findall(r"--workers[= ](\d+)", "".join(run["commands"][-1:]))
    return {"workers": int(asked[-1]) if asked else 1, "id": None, **run, "settings": settings}


def upgrade_checkpoint(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Return a checkpoint's metadata in today's form, given its arrays.

    Before Ripple 0.4 the optimiser was always SOAP, whose tensors were found by their names.
    """
    meta = {"architecture": "slots-v0", "encoding": "features", **meta}
    if "optimiser" not in meta:
        state: dict[str, dict[str, Any]] = {}
        for key in arrays:
            moment, _, layer = key.partition("/")
            if moment in _SOAP_STATE:
                state.setdefault(layer, {})[moment] = {"tensor": key}
        meta["optimiser"] = {"name": "Soap", "keywords": {}, "state": state, "groups": [{}]}
    if "gradient_steps" not in meta:  # Ripple 0.3 had only the optimiser's own count
        counts = [arrays[key] for key in arrays if key.startswith("step/")]
        meta["gradient_steps"] = int(counts[0]) if counts else 0
    for evaluation in meta.get("evaluations", []):
        evaluation.setdefault("quick", False)  # before Ripple 0.5, every evaluation was full
        evaluation.setdefault("metrics", {})
        margins = evaluation["margins"]
        if _FIRST_TARGET in margins:
            margins[TARGET] = margins.pop(_FIRST_TARGET)
    return meta


def match_unlabelled_checkpoint(
    meta: dict[str, Any],
    weights: Mapping[str, Array],
    policy_file: Path,
    read_policy: Callable[[Path], Any],
) -> bool:
    """Return False if a checkpoint of Ripple 0.3 does not belong to the run in its folder.

    That release recorded no settings in a checkpoint, so only the policy file that was written with
    it can tell. This also copies that file's sample logits into `meta`.
    """
    if "settings" in meta or not policy_file.exists():
        return True
    policy = read_policy(policy_file)
    meta["sample_logits"] = policy.meta.get("sample_logits")
    return all(
        np.array_equal(policy.weights[name], weights.get(name, ())) for name in policy.weights
    )


def began_from(meta: Mapping[str, Any], weights_hash: str, is_same_spec: bool) -> bool:
    """Return whether a checkpoint's run began from the initial weights that have this hash.

    Ripple 0.3 recorded no hash, so there it is enough that the spec is spelled the same.
    """
    return bool(weights_hash == meta["init"]) if "init" in meta else is_same_spec


def upgrade_champion_attributes(
    attributes: Mapping[str, Any], make_current: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return a pickled champion's attributes. Ripple 0.3 held its networks under other names.

    `make_current` returns the attributes of a new champion of the same version.
    """
    if "policies" in attributes:
        return dict(attributes)
    current = make_current()
    current["policies"]["usual"] = attributes["_network"]
    return current | dict(attributes)


def upgrade_ppo_attributes(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes of a `RipplePPO` zip in today's form, with "settings" as a dict.

    In Ripple 0.4, SB3's attributes held some hyperparameters, and nothing marked a task's model.
    """
    saved = dict(saved)
    settings = saved["settings"] = dict(vars(saved["settings"]))
    if "_trains_on" in saved:
        saved["policy_kwargs"].setdefault("trains_in_self_play", True)
        return saved
    settings["given"] = {name: settings[name] for name in saved.pop("_given")}
    for name, attribute in _OBEYED_ATTRIBUTES.items():
        settings[name] = saved[attribute]
    saved["_schedules"] = {"clip_range": saved["clip_range"]}
    if callable(saved["learning_rate"]):
        saved["_schedules"]["learning_rate"] = saved["learning_rate"]
    in_self_play = settings["opponent"] is None and settings["self_play"] > 0
    saved["policy_kwargs"]["trains_in_self_play"] = in_self_play
    # On a task it had `steps`, and a league with the default share that it never played.
    is_unplayed = "league" in saved and set(saved["league"].loss_rates.values()) == {0.5}
    has_task_settings = settings["steps"] and in_self_play and settings["self_play"] == 0.85
    if is_unplayed and has_task_settings and saved["steps_in_all"]:
        saved["_trains_on"] = POSSIBLY_A_TASK
    return saved


def match_counters(match: Mapping[str, Any], sums: Array) -> dict[str, Array]:
    """Return a saved match's sums by counter name. Kinds of mistake that came later are 0."""
    names = match.get("counters", _FIRST_COUNTERS.split())
    columns = dict(zip(names, np.moveaxis(sums, -1, 0), strict=True))
    if any(name.startswith("mistake: ") for name in names):
        return {f"mistake: {kind}": np.zeros(sums.shape[:-1]) for kind in _LATER_KINDS} | columns
    return columns


def upgrade_match(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved match's metadata. Ripple 0.2 recorded neither its setup nor its rules."""
    return {"setup": {}, "rules": {}, **meta}


def tournament_champions(setup: Mapping[str, Any]) -> tuple[str, str]:
    """Return what `champion` stands for in a tournament's folder, and its default analyst."""
    champion = setup.get("champion", FIRST_CHAMPION)
    return champion, setup.get("analyst", champion)


def baseline_label(stored: str | None, policies: Iterable[Mapping[str, Any]]) -> str:
    """Return the baseline of some results. Ripple 0.4 had only champion-v2, and did not name it."""
    if stored:
        return stored
    return str(next(policy["policy"] for policy in policies if policy["version"] == "champion-v2"))


def sources_from_fingerprint(fingerprint: Mapping[str, Any] | None) -> dict[str, str]:
    """Extract today's source hashes from a fingerprint, which Ripple 0.3 and 0.4 stored."""
    files = (fingerprint or {}).get("files", {})
    hashes = {Path(name).as_posix(): value for name, value in files.items() if value}
    built_in = (fingerprint or {}).get("values", {}).get(ALGORITHM_HASH)
    return hashes | ({ALGORITHM_HASH: built_in} if built_in else {})


def policy_sources(setup: Mapping[str, Any], label: str, is_from_file: bool) -> dict[str, str]:
    """Return the hashes that a tournament's setup holds for the policy with this label."""
    if label in setup.get("sources", {}):
        return dict(setup["sources"][label])
    first_hash = setup.get("hashes", {}).get(label)
    if is_from_file:
        return {POLICY_HASH: first_hash} if first_hash else {}
    probe = setup.get("probes", {}).get(label, {})  # all that the suite of positions stored
    fingerprint = setup.get("fingerprints", {}).get(label) or probe.get("fingerprint")
    if fingerprint:
        return sources_from_fingerprint(fingerprint)
    file = label.rpartition(":")[0]  # Ripple 0.2 hashed that alone
    return {Path(file).name: first_hash} if first_hash and file.endswith(".py") else {}


def upgrade_run_part(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a checkpoint records of its algorithm or opponent. Ripple 0.3 stored nothing."""
    hashes = saved.get("sources") or sources_from_fingerprint(saved.get("fingerprint", saved))
    return {"sources": dict(hashes), "games": list(saved.get("games", []))}


def upgrade_study_record(
    meta: Mapping[str, Any], hash_settings: Callable[[Any], dict[str, str]]
) -> dict[str, Any]:
    """Return a study's saved run in today's form.

    Before Ripple 0.5 a failed run held its error's message, which may hold a key, so that is
    removed. Its settings had no hashes, so `hash_settings` makes them.
    """
    if "sources" in meta:
        return dict(meta)
    run = dict(meta["run"], traceback=None)
    if run.get("error") is not None:
        run["error"] = re.sub(r"(?s)(it raised \w+): .*", r"\1", str(run["error"]))
    sources = sources_from_fingerprint(meta.get("fingerprint")) | hash_settings(run.get("settings"))
    return {**meta, "run": run, "sources": sources}


def versioned_algorithm_name(stored: str, version: int) -> str:
    """Return a stored run's algorithm, with "-vN" added if it is an older reference version."""
    return f"{stored}-v{version}" if version < ALGORITHM_VERSIONS.get(stored, 0) else stored


def algorithm_in_file_names(name: str) -> str:
    """Return an algorithm's name as file names spell it, where only version 0 has no number."""
    if name in ALGORITHM_VERSIONS:
        return f"{name}-v{ALGORITHM_VERSIONS[name]}"
    unnumbered = name.removesuffix("-v0")
    return unnumbered if unnumbered in ALGORITHM_VERSIONS else name


def bare_pickle_context(path: Path) -> tuple[str | None, Path | None]:
    """Return the Python version and the source file of a pickle from Ripple 0.2, if known.

    That release stored neither in the pickle, but the study around it may have them.
    """
    folder = path.absolute().parent.parent
    if path.absolute().parent.name == "policies" and (folder / "study.json").is_file():
        study = read_json(folder / "study.json")
        for run in study.get("runs", []):
            if run.get("policy") == f"policies/{path.name}":
                pythons = {used["python"] for used in study["versions"]}
                source = run["algorithm"].rpartition(":")[0]
                file = next(filter(Path.is_file, (Path(source), folder.parent / source)), None)
                return pythons.pop() if len(pythons) == 1 else None, file
    return None, None
