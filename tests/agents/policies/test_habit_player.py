"""`HabitPlayer`, the move features, and populations that the game's seed draws from."""

import functools

import gymnasium
import numpy as np
import pytest
from helpers import positions_in_play

from ripple_agents import MOVE_FEATURES, HabitPlayer, PolicyFailure, evaluate, load, move_features
from ripple_agents.policies.habits import HABITS
from ripple_agents.policies.random_habits import bias_of_members, draw_member
from ripple_env import DISCARD, DRAW_STOCK, TAKE_PILE, Game, Phase, Replay, Rules
from ripple_env.core.cards import POINTS

POPULATION = "random-habits-v0"


def likes_the_stock(observations):
    points = np.zeros(observations["action_mask"].shape)
    points[:, DRAW_STOCK] = 100
    return points


def test_every_habit_changes_moves_and_none_leaves_the_champion():
    seen, champion = positions_in_play(), load("champion-v2")
    moves = {name: HabitPlayer({name: 10}).act_batch(seen) for name in HABITS}
    usual = champion.act_batch(seen)
    assert (HabitPlayer().act_batch(seen) == usual).all()
    assert len({actions.tobytes() for actions in [*moves.values(), usual]}) == len(HABITS) + 1
    assert TAKE_PILE + 1 not in moves["proud"] and TAKE_PILE + 1 in usual


def test_habits_and_a_bias_add_points_to_the_champions_preferences():
    seen = positions_in_play()
    legal = seen["action_mask"] > 0
    plain = HabitPlayer().preferences(seen)
    player = HabitPlayer({"proud": 3}, bias=likes_the_stock)
    expected = likes_the_stock(seen)
    expected[:, TAKE_PILE + 1] = -3
    assert player.preferences(seen)[legal] - plain[legal] == pytest.approx(
        expected[legal], abs=1e-4
    )
    assert np.isneginf(player.preferences(seen)[~legal]).all()
    assert player.name == "proud 3, likes_the_stock"


def test_probabilities_are_the_champions_without_habits_and_peak_at_the_move_played():
    seen = positions_in_play()
    expected = load("champion-v2").assess(seen).probabilities
    assert HabitPlayer().probabilities(seen) == pytest.approx(expected, abs=1e-4)
    player = HabitPlayer({"magpie": 2})
    sharp, soft = player.probabilities(seen), player.probabilities(seen, temperature=1)
    assert (soft.argmax(axis=1) == player.act_batch(seen)).all()
    assert (
        soft.sum(axis=1) == pytest.approx(1) and soft.max(axis=1).mean() < sharp.max(axis=1).mean()
    )
    assert not soft[seen["action_mask"] == 0].any()
    assert not player.probabilities(seen | {"action_mask": 0 * seen["action_mask"]}).any()


@pytest.mark.parametrize("workers", [None, 1])
def test_a_bias_plays_in_tournaments_and_is_a_users_code(workers, tmp_path):
    player = HabitPlayer(bias=likes_the_stock)
    options = {"games": 4, "rounds": 1, "workers": workers, "out": tmp_path}
    results = evaluate(player, "greedy", **options)
    assert results.pairings[0].style["pile_draws"] == 0 and results.policies[0]["sha256"]
    with pytest.raises(ValueError, match="resume=True"):
        evaluate(player, "greedy", **options)


def test_a_bias_plays_in_an_environment():
    env = gymnasium.make("RippleRound-v0", opponent=HabitPlayer(bias=likes_the_stock))
    env.reset(seed=0)
    greedy, is_over = load("greedy"), False
    while not is_over:
        is_over = env.step(greedy.act(env.unwrapped.game.view()))[2]
    game, draws = Game(Rules(rounds=1), 0), set()
    for action in Replay.of(env.unwrapped.game).actions:
        if game.current_player != env.unwrapped.seat and action >= DRAW_STOCK:
            draws.add(action)
        game.step(action)
    assert draws == {DRAW_STOCK}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"habits": {"prood": 3}},
            "unknown habit 'prood': choose from 'proud', 'magpie', .*'frugal'",
        ),
        ({"habits": {"proud": np.nan}}, "strength of 'proud' must be finite"),
        ({"habits": {"proud": "3"}}, "strength of 'proud' must be a number"),
        ({"habits": "proud"}, "must map names to strengths"),
        ({"habits": likes_the_stock}, "Give a function as bias="),
        ({"bias": np.zeros(18)}, "bias must be a function"),
    ],
)
def test_bad_habits_are_refused(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        HabitPlayer(**keywords)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.zeros(18), r"shape \(n, 18\), but for n = 1 it returned shape \(18,\)"),
        (None, "it returned None"),
        (np.full((1, 18), -np.inf), "not finite"),
        (np.full((1, 18), np.nan), "not finite"),
        (np.full((1, 18), "1"), "must return numbers"),
    ],
)
def test_a_bad_bias_is_refused_by_name(returned, message):
    def broken(observations):
        return returned

    with pytest.raises((TypeError, ValueError), match=f"the bias broken .*{message}"):
        HabitPlayer(bias=broken).act(Game(seed=0).view())
    with pytest.raises(PolicyFailure, match="the bias broken"):
        evaluate(HabitPlayer(bias=broken), "greedy", games=1, rounds=1)


def described_from_the_cards(view, action):
    """The move features, from the cards on the table."""
    mine, theirs = (np.ravel(view.grids[(view.seat + place) % 3]).tolist() for place in (0, 1))

    def band(card):
        return "low" if POINTS[card] < 4 else "middle" if POINTS[card] < 8 else "high"

    def wants(grid, card):
        return any(card == other != grid[slot - 5] for slot, other in enumerate(grid))

    def releases(card, grid):
        found = {f"lets go of a {band(card)} card"}
        found |= {"lets go of a card that it wants"} if wants(grid, card) else set()
        return found | (
            {"lets go of a card that the next seat wants"} if wants(theirs, card) else set()
        )

    if view.phase == Phase.FLIP or action == DRAW_STOCK:
        return set()
    if action == DISCARD:
        kind = "stops a ripple" if view.phase == Phase.RIPPLE else "discards the card that it drew"
        return {kind} | releases(view.held, mine)
    if action >= TAKE_PILE:
        card = view.discards[(view.seat + action - TAKE_PILE) % 3][-1]
        facts = {
            "its own pile": action == TAKE_PILE,
            "another's pile": action > TAKE_PILE,
            f"a {band(card)} card": True,
            "a card that pairs": wants(mine, card),
            "a card that does not pair": not wants(mine, card),
            "a card that ripples": any(mine[at] == card and mine[at - 5] < 0 for at in range(10)),
            "a card that the next seat wants": wants(theirs, card),
        }
        return {f"takes {name}" for name, holds in facts.items() if holds}
    old, partner, column = mine[action], mine[action - 5], action % 5
    pairs = [at for at in range(5) if mine[at] == mine[at + 5] >= 0]
    makes_pair, is_beside = partner == view.held != old, bool({column - 1, column + 1} & {*pairs})
    verb = "turns a card up" if old < 0 else "replaces a card"
    left = mine.count(-1) - 1 if old < 0 and view.closer is None else None
    facts = {
        f"{verb}, making {'a' if makes_pair else 'no'} pair": True,
        f"pairs {band(view.held)} cards": makes_pair,
        f"places a {band(view.held)} card unpaired": not makes_pair,
        "pairs beside a pair": makes_pair and is_beside,
        "pairs away from its pairs": makes_pair and pairs and not is_beside,
        "starts a new column": old < 0 and partner < 0,
        "breaks a pair": column in pairs,
        "plays in an outer column": column in (0, 4),
        "plays in the centre column": column == 2,
        "leaves one card face down": left == 1,
        "goes out": left == 0,
    }
    rest = [-1 if at == action else card for at, card in enumerate(mine)]
    rest[action - 5] = -1 if column in pairs else partner
    return {name for name, holds in facts.items() if holds} | (
        releases(old, rest) if old >= 0 else set()
    )


def test_move_features_say_what_their_names_say():
    game, greedy, rng, met = (
        Game(Rules(3, rounds=8), 1),
        load("greedy"),
        np.random.default_rng(0),
        set(),
    )
    while not game.is_over:
        view = game.view()
        batch = {key: array[None] for key, array in view.observation("features").items()}
        for action, row in enumerate(move_features(batch)[0]):
            names = {MOVE_FEATURES[index] for index in np.flatnonzero(row)}
            assert names == (
                described_from_the_cards(view, action) if action in view.legal_actions else set()
            )
            met |= names
        game.step(greedy.act(view) if rng.random() < 0.7 else rng.choice(view.legal_actions))
    assert met == set(MOVE_FEATURES)


class RecordsSeeds:
    encoding = "cards"
    from_reset, from_initial_state = [], []

    def reset(self, seed):
        self.from_reset.append(seed)

    def initial_state(self, games, seeds):
        self.from_initial_state.extend(seeds.tolist())
        return np.zeros(games)

    def act_batch(self, observations, state):
        return observations["action_mask"].argmax(axis=1), state


def test_initial_state_gets_the_seeds_that_reset_gets():
    gymnasium.make_vec("Ripple-v0", 5, opponent=RecordsSeeds(), players=3).reset(seed=0)
    assert RecordsSeeds.from_initial_state == RecordsSeeds.from_reset
    assert len(set(RecordsSeeds.from_reset)) == 5 * 2


def test_the_population_plays_one_habit_player_through_a_game_in_any_batch():
    RecordsSeeds.from_reset.clear()
    gymnasium.make("Ripple-v0", opponent=RecordsSeeds()).reset(seed=7)
    member = draw_member(RecordsSeeds.from_reset.pop())
    RecordsSeeds.from_initial_state.clear()
    player = HabitPlayer(bias=functools.partial(bias_of_members, member))
    envs = gymnasium.make_vec("Ripple-v0", 3, opponent=POPULATION, rounds=10)
    env = gymnasium.make("Ripple-v0", opponent=player, rounds=10)
    champion, batch, single = load("champion"), envs.reset(seed=[1, 7, 2])[0], env.reset(seed=7)[0]
    for _ in range(100):
        assert (batch["observation"][1] == single["observation"]).all()
        actions = champion.act_batch(batch)
        batch, single = envs.step(actions)[0], env.step(actions[1])[0]
    assert member.any()


def test_the_population_is_frozen_and_a_tenth_of_it_is_the_plain_champion():
    members = load(POPULATION).initial_state(1000, seeds=np.arange(1000))
    assert np.mean(~members.any(axis=1)) == pytest.approx(0.1, abs=0.03)
    assert len(np.unique(members, axis=0)) > 850
    assert np.abs(members).sum(dtype=float) == pytest.approx(6293.812)
    first, again, other = (load(POPULATION, seed).initial_state(3) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
