import dataclasses
import io
import itertools
import json
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from helpers import FIXTURES, OPTIONS, any_rules, position, python, same, seeds
from hypothesis import given, settings, strategies

import ripple_agents
from ripple_agents import Search, load
from ripple_agents.policies.champions import rows_by_kind
from ripple_agents.policies.neural import NeuralPolicy
from ripple_agents.storage import archive
from ripple_env import BatchGame, Game, Phase, Rules
from ripple_env.single import RippleEnv

NAMES = ["random", "greedy", "heuristic", "champion", "search"]
POLICY_FILE = FIXTURES / "run-v1" / "policy.npz"


def plain_greedy(view):
    grid = [None if card < 0 else card for card in view.grids[view.seat].ravel().tolist()]

    def gain(slot, card):
        after = [card if each == slot else grid[each] for each in range(10)]
        return round(
            100
            * (reference.score(grid, view.rules, 5.04) - reference.score(after, view.rules, 5.04))
        )

    def best(card):
        return max(0, *(gain(slot, card) for slot in range(10)))

    if view.phase == Phase.FLIP:
        return next(slot for slot in view.legal_actions if slot)
    if view.phase != Phase.DRAW:
        slot = max(view.legal_actions[:-1], key=lambda slot: gain(slot, view.held))
        return slot if gain(slot, view.held) > 0 else 10
    gains = {
        11: sum(best(rank) * count for rank, count in enumerate(view.unseen)) / view.unseen.sum()
    }
    for action in view.legal_actions[1:]:
        gains[action] = best(view.discards[(view.seat + action - 12) % view.rules.players][-1])
    return max(gains, key=gains.get)


@settings(max_examples=15)
@given(any_rules, seeds, strategies.integers(0, 300))
def test_greedy_follows_its_definition(rules, seed, moves):
    game, greedy = position(rules, seed, moves), load("greedy")
    for _ in range(60):
        if not game.is_over:
            assert greedy.act(game.view()) == plain_greedy(game.view())
            game.step(greedy.act(game.view()))


def test_greedy_scores_its_known_mean_against_itself():
    batch, greedy = (
        BatchGame(20_000, Rules(rounds=1), 0, encoding="cards", autoreset=False),
        load("greedy"),
    )
    while not (result := batch.step(greedy.act_batch(batch.observe()))).terminated.all():
        pass
    assert result.totals.mean() == pytest.approx(-28.0, abs=0.5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("players", "options"), list(zip([2, 3, 4, 5, 6, 2], OPTIONS, strict=True))
)
def test_built_in_policies_play_legally_under_every_option(name, players, options):
    policy = load(name)
    batch = BatchGame(
        3, Rules(players, rounds=1, **options), 0, encoding=policy.encoding, autoreset=False
    )
    while not batch.step(policy.act_batch(batch.observe())).terminated.all():  # illegal would raise
        pass
    assert all(batch.game(index).is_over for index in range(3))


@pytest.mark.parametrize("name", NAMES[1:])
def test_act_and_act_batch_agree(name):
    policy = load(name)
    batch = BatchGame(4, Rules(players=3), 0, encoding=policy.encoding)
    for _ in range(40):
        actions = policy.act_batch(batch.observe())
        assert actions.tolist() == [policy.act(batch.game(index).view()) for index in range(4)]
        batch.step(actions)


def test_random_is_even_seeded_and_leaves_the_global_generator_alone():
    view, state = Game(seed=0).view(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        [policy.act(view) for _ in range(1000)] for policy in map(load, ["random"] * 3, [1, 1, 2])
    )
    assert first == again != other
    assert np.bincount(first).min() > 65
    assert same(np.random.get_state()[1], state)  # noqa: NPY002


def test_search_departs_from_the_champion_and_works_after_a_reshuffle():
    search, champion, changed = Search(), load("champion-v0"), 0
    game = position(Rules(players=4), 0, 170, stalling=1)
    assert game.view().stock_counts is not None
    for _ in range(400):
        game = Game(seed=changed) if game.is_over else game
        action = search.act(game.view())
        changed += action != champion.act(game.view())
        game.step(action)
    assert changed


@pytest.mark.parametrize("name", ["greedy", "heuristic", "search"])
def test_observations_of_the_wrong_kind_never_reach_a_kernel(name):
    with pytest.raises(ValueError, match="'cards' encoding must have shape"):
        load(name).act_batch(BatchGame(2).observe())
    seen = BatchGame(2, encoding="cards").observe()
    seen["observation"][0, 0] = 99
    with pytest.raises(ValueError, match="outside the space"):
        load(name).act_batch(seen)


def test_search_refuses_cards_that_do_not_add_up():
    seen = BatchGame(2, encoding="cards").observe()
    seen["observation"][:, 96:110] = 12
    with pytest.raises(ValueError, match="no game of Ripple"):
        Search().act_batch(seen)


@pytest.mark.parametrize("order", [[4, 3, 2, 1, 0, 9, 8, 7, 6, 5], [0, 6, 2, 8, 4, 5, 1, 7, 3, 9]])
def test_the_network_respects_the_grids_symmetries(order):
    champion, view = load("champion"), position(Rules(players=3), 1, 31, stalling=0.3).view()
    game = Game.from_view(view)
    table = game._record["table"][0]
    for seat in range(3):
        table[16 * seat :][:10] = table[16 * seat :][order]
    (logits, values), (moved, same_values) = (
        champion.evaluate(each.observation()["observation"][None]) for each in (view, game.view())
    )
    np.testing.assert_allclose(moved[0], logits[0, [*order, *range(10, 18)]], atol=1e-3)
    np.testing.assert_allclose(same_values, values, atol=1e-4)


def test_the_champion_heeds_the_totals():
    champion, view = load("champion"), position(Rules(), 0, 30).view()
    ahead, behind = (Game.from_view(dataclasses.replace(view), 0) for _ in range(2))
    ahead._record["table"][0, 16 * view.seat + 14] = behind._record["table"][
        0, 16 * (1 - view.seat) + 14
    ] = -90
    values = [
        champion.evaluate(g.view().observation()["observation"][None])[1][0, 0, 1]
        for g in (ahead, behind)
    ]
    assert values[0] > 0.2 > -0.2 > values[1]


@pytest.mark.parametrize("attribute", ["Agent", "agent", "make"])
def test_a_users_policy_loads_from_a_file_or_a_module(attribute, tmp_path, monkeypatch):
    source = (
        "from dataclasses import dataclass\n@dataclass\nclass Agent:\n"
        "    def act(self, view): return 7\n"
        "agent = Agent()\ndef make(): return agent\n"
    )
    (tmp_path / "plain.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        load(f"{tmp_path}/plain.py:{attribute}").act(None)
        == load(f"plain:{attribute}").act(None)
        == 7
    )


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("gredy", "choose from random, greedy, heuristic, champion, search"),
        ("champion-v9", "unknown policy"),
        ("absent.py:Agent", "no file"),
        ("absent:Agent", "No module"),
        ("os:absent", "no attribute"),
        ("os:sep", "act"),
        (__file__, "name the policy"),
        (str(FIXTURES), "not a training run"),
    ],
)
def test_bad_specs(spec, cause):
    with pytest.raises(ValueError, match=cause):
        load(spec)


def altered(meta=None, **arrays):
    with np.load(POLICY_FILE) as members:
        members = dict(members)
    header = json.loads(members["meta.json"].tobytes()) | (meta or {})
    members["meta.json"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    file = io.BytesIO()
    np.savez(file, **members | {name: change(members[name]) for name, change in arrays.items()})
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: POLICY_FILE.read_bytes()[:-40], "cut short"),
        (lambda: b"", "cut short"),
        (lambda: altered({"format_version": 2}), "newer"),
        (lambda: altered({"architecture": "other"}), "architecture"),
        (lambda: altered({"kind": "checkpoint"}), "holds a 'checkpoint'"),
        (lambda: POLICY_FILE.read_bytes().replace(b"'shape': (", b"'shape': )", 1), "checksum"),
        (lambda: altered(trunk=lambda array: array[1:]), "'trunk' has shape"),
        (lambda: altered(trunk=lambda array: array * np.nan), "not finite"),
        (lambda: altered(trunk=lambda array: array.astype(object)), "not a policy file"),
    ],
)
def test_bad_policy_files(content, cause, tmp_path):
    (tmp_path / "policy.npz").write_bytes(content())
    with pytest.raises(ValueError, match=cause):
        load(tmp_path / "policy.npz")


def test_an_extra_array_is_named(tmp_path):
    with np.load(POLICY_FILE) as members:
        np.savez(tmp_path / "policy.npz", **members, extra=np.zeros(2))
    with pytest.raises(ValueError, match="has an array 'extra', which no network has"):
        load(tmp_path / "policy.npz")


def test_a_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "policy.npz", "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("slot.npy", bytes(2**21))
    with pytest.raises(ValueError, match="more than the limit of 1 MiB"):
        load(tmp_path / "policy.npz")


@pytest.mark.parametrize(
    ("version", "command"),
    [("champion-v0", "ripple-train --steps"), ("champion-v2", "python -m ripple_agents.")],
)
def test_the_champion_records_how_it_was_made(version, command):
    champion = load(version)
    assert isinstance(champion, NeuralPolicy) and champion.name == version
    assert champion.meta["provenance"]["commands"][0].startswith(command)
    assert {rules["players"] for rules in champion.meta["rules"]} >= {2, 4, 6}


def test_the_ladder_is_in_order():
    results = ripple_agents.evaluate(*NAMES[:4], games=600, rounds=1)
    assert [each.verdict for each in results.pairings] == ["worse"] * 6


def test_playing_imports_no_torch():
    code = (
        "import sys, gymnasium, ripple_agents\n"
        f"for name in {NAMES}:\n"
        "    env = gymnasium.make('ripple_env:Ripple-v0', opponent=name, seat=1)\n"
        "    env.reset(); env.step(0)\n"
        "ripple_agents.evaluate('champion', 'greedy', games=2)\n"
        "assert 'torch' not in sys.modules"
    )
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_the_champion_plays_each_row_of_a_mixed_batch_with_that_tables_network():
    champion, rows, expected = load("champion-v1"), [], []
    tables = [Rules(n, block_party=rule) for n in range(2, 7) for rule in ("any", "same")]
    for rules in tables:
        rows.append(position(rules, 0, 30).view().observation()["observation"])
        policy, critic = (
            weights(rules).forward(rows[-1][None], np.arange(1))
            for weights in (champion.weights_for, champion.critic_for)
        )
        expected.append((policy[0][0], critic[1][0]))
        assert champion.evaluate(rows[-1][None])[0] == pytest.approx(policy[0], abs=2e-3)
    logits, values = champion.evaluate(np.array(rows))
    assert logits == pytest.approx(np.array([each[0] for each in expected]), abs=2e-3)
    assert values == pytest.approx(np.array([each[1] for each in expected]), abs=1e-5)
    assert len({id(champion.weights_for(rules)) for rules in tables}) == 3


@pytest.mark.parametrize("rules", [Rules(), Rules(6), Rules(5, block_party="same")])
def test_the_champion_moves_in_the_gymnasium_environment_as_it_does_from_a_view(rules):
    champion, games = load("champion"), []
    for opponent in (champion, SimpleNamespace(act=champion.act)):
        env = RippleEnv(opponent=opponent, **dataclasses.asdict(rules) | {"rounds": 1})
        (_, info), done, rng = env.reset(seed=3), False, np.random.default_rng(0)
        while not done:
            *_, done, _, info = env.step(rng.choice(np.flatnonzero(info["action_mask"])))
        games.append(env.state())
    assert np.array_equal(*games)


@pytest.mark.parametrize("version", ["champion-v1", "champion-v2"])
def test_a_batch_and_a_single_game_choose_the_same_network(version):
    kinds = (champion := load(version)).policies
    for players, options in itertools.product(range(2, 7), OPTIONS):
        rules = Rules(players, **options)
        features = Game(rules, 0).view().observation()["observation"][None]
        chosen = [kind for kind, rows in rows_by_kind(features, kinds).items() if rows[0]]
        assert len(chosen) == 1 and kinds[chosen[0]] is champion.weights_for(rules)
