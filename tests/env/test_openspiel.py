"""The OpenSpiel adapter. These skip without the extra."""

import pickle
from dataclasses import asdict

import numpy as np
import policies
import pytest
from helpers import OPTIONS, TABLE_SIZES, python

from ripple_agents import PolicyFailure, evaluate, load
from ripple_env import DISCARD, DRAW_STOCK, Game, Rules, score_grid

pyspiel = pytest.importorskip("pyspiel", reason="needs the `openspiel` extra")
from open_spiel.python.algorithms import evaluate_bots, mcts, random_agent  # noqa: E402
from open_spiel.python.bots.uniform_random import UniformRandomBot  # noqa: E402

from ripple_env.openspiel import as_bot, as_policy  # noqa: E402


def game_of(rules, **options):
    return pyspiel.load_game(
        "python_ripple", asdict(rules) | {"rounds": rules.rounds or 0} | options
    )


@pytest.mark.parametrize("players", TABLE_SIZES)
def test_openspiels_own_test_passes(players):
    options = ["", ",reward=margin,rounds=2", ",rounds=0,target=60,encoding=cards"][players % 3]
    limit = 60 if players == 2 else 3
    game = pyspiel.load_game(f"python_ripple(players={players},turn_limit={limit}{options})")
    pyspiel.random_sim_test(game, num_sims=2, serialize=True, verbose=False)


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_given_the_engines_cards_it_plays_the_engines_game(seed, options):
    """Odd seeds burn the stock, so that cards are turned up for scoring after a reshuffle."""
    rules, rng = (
        Rules(2 + seed % 2, rounds=2, turn_limit=30, **options),
        np.random.default_rng(seed),
    )
    engine, state = Game(rules, seed), game_of(rules, reward="margin").new_initial_state()
    while not engine.is_over:
        view, legal, rounds = engine.view(), engine.legal_actions(), len(engine.history)
        assert (state.current_player(), state.legal_actions()) == (view.seat, legal)
        assert state.view() == view and state.returns() == [0] * rules.players
        seat = np.arange(rules.players) == view.seat
        assert np.array_equal(
            state.observation_tensor(), [*view.observation()["observation"], *seat]
        )
        lazy = [each for each in legal if each in (DISCARD, DRAW_STOCK) and seed % 2]
        action = int(rng.choice(lazy or legal))
        odds, card = engine.chances(action), engine._as_array().revealed_by(*np.c_[0, action].T)[0]
        engine.step(action)
        state.apply_action(action)
        if odds is not None:
            assert state.chance_outcomes() == [(r, odds[r]) for r in np.flatnonzero(odds)]
            state.apply_action(card)
        if len(engine.history) > rounds:
            down = view.grids.reshape(rules.players, -1) < 0
            down[view.seat] &= np.arange(10) != action
            for card in np.reshape(engine.history[-1].grids, down.shape)[down]:
                state.apply_action(card)
    totals = np.array(engine.totals)
    assert state.is_terminal() and state.view() == engine.view()
    assert state.returns() == pytest.approx(
        ((totals.sum() - totals) / (len(totals) - 1) - totals) / 50
    )


def test_the_cards_for_scoring_are_drawn_without_replacement_and_decide_the_score():
    state, cards = game_of(Rules(rounds=1, turn_limit=1)).new_initial_state(), []
    while not state.is_terminal():
        if state.is_chance_node():
            left = np.array(Rules().copies) - np.bincount(cards, minlength=14)
            assert dict(state.chance_outcomes()) == pytest.approx(
                {rank: left[rank] / left.sum() for rank in np.flatnonzero(left)}
            )
            if not left[0]:
                with pytest.raises(ValueError, match="no Joker is left"):
                    state.apply_action(0)
            cards.append(int(np.flatnonzero(left)[0]))
            twin = pickle.loads(pickle.dumps(state))
            state.apply_action(cards[-1])
            assert twin.is_chance_node() and twin.history() == state.history()[:-1]
        else:
            legal = state.legal_actions()
            state.apply_action(DISCARD if DISCARD in legal else legal[0])
    grids = [cards[:3] + cards[8:15], cards[3:6] + cards[15:]]
    scores = tuple(score_grid(np.reshape(grid, (2, 5))) for grid in grids)
    assert (
        state.view().totals == scores
        and state.returns() == [1, -1][:: 1 if scores[0] < scores[1] else -1]
    )


def test_mcts_plays_in_a_tournament_under_its_own_rules_alone():
    rules, random = Rules(rounds=1, turn_limit=2), np.random.RandomState(0)
    bot = mcts.MCTSBot(
        game_of(rules), 2, 4, mcts.RandomRolloutEvaluator(1, random), random_state=random
    )
    pairing = evaluate(as_policy(bot), against="greedy", games=2, rules=rules).pairings[0]
    assert (pairing.policy, pairing.rounds) == ("MCTSBot", 2)
    with pytest.raises(PolicyFailure, match="has turn_limit=2, but this one has 60"):
        evaluate(as_policy(bot), against="greedy", games=2, rounds=1)


def test_a_bot_for_one_seat_needs_one_for_each():
    bots = [UniformRandomBot(seat, np.random.RandomState(seat)) for seat in range(2)]
    assert evaluate(as_policy(bots), against="greedy", games=4, rounds=1).pairings[0].margin < -30
    with pytest.raises(PolicyFailure, match="a list with a bot for each"):
        evaluate(as_policy(bots[0]), against="greedy", games=2, rounds=1)


@pytest.mark.parametrize("make", [lambda: load("heuristic"), policies.Batched])
def test_a_policy_is_the_same_after_passing_both_ways(make):
    there_and_back, plain = (
        evaluate(policy, against="greedy", games=2, rounds=2, players=3).pairings[0]
        for policy in (as_policy(as_bot(make())), make())
    )
    assert there_and_back.margin == plain.margin and there_and_back.style == plain.style


def test_our_policies_play_in_openspiels_loop():
    game, rng = pyspiel.load_game("python_ripple"), np.random.RandomState(0)
    bots = [as_bot("champion"), as_bot("random")]
    for _ in range(3):
        assert evaluate_bots.evaluate_bots(game.new_initial_state(), bots, rng) == [1, -1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("players=7", "players must be"), ("reward=score", "unknown reward"), ("decks=3", "decks")],
)
def test_bad_parameters_are_refused(text, cause):
    with pytest.raises((ValueError, pyspiel.SpielError), match=cause):
        pyspiel.load_game(f"python_ripple({text})")


@pytest.mark.slow
def test_the_example_runs():
    done = python("examples/openspiel_mcts.py", 2, 4)
    assert done.returncode == 0 and "MCTSBot" in done.stdout, done.stderr


def test_games_and_states_survive_pickling_as_alphazeros_workers_need():
    game = pickle.loads(pickle.dumps(pyspiel.load_game("python_ripple(players=3,reward=margin)")))
    state = game.new_initial_state().child(4).child(13)
    twin = pickle.loads(pickle.dumps(state)).clone()
    assert str(twin) == str(state) and twin.view().grids[0, 0, 4] == 13 and game.num_players() == 3


def test_positions_that_differ_have_different_strings():
    game, rng, views = game_of(Rules(rounds=2, turn_limit=30)), np.random.default_rng(0), set()
    engine = Game(game.rules, 0)
    while not engine.is_over:  # it passes a card to and fro, so that only the turns differ
        views.add(view := engine.view())
        legal = view.legal_actions
        lazy = [each for each in (DISCARD, 12 if view.turns % 9 else DRAW_STOCK) if each in legal]
        engine.step(int(rng.choice(lazy or legal)))
    states = [game.state_from(view) for view in views]
    for key in (str, pyspiel.State.observation_string, pyspiel.State.information_state_string):
        assert len(set(map(key, states))) == len(views) > 200


def test_observers_are_made_as_in_openspiels_own_games():
    game, kind = (
        pyspiel.load_game("python_ripple"),
        pyspiel.IIGObservationType(perfect_recall=False),
    )
    assert game.make_py_observer(iig_obs_type=kind, params=None).tensor.any() == 0
    assert game.make_observer({}) and game.make_observer(kind, {})


def test_agents_play_and_bots_that_would_crash_are_refused():
    game = pyspiel.load_game("python_ripple")
    agents = [random_agent.RandomAgent(seat, 18) for seat in range(2)]
    assert evaluate(as_policy(agents), "greedy", games=2, rounds=1).pairings[0].rounds == 2
    with pytest.raises(PolicyFailure, match="give as_policy its game"):
        evaluate(as_policy(agents), "greedy", games=2, rounds=1, block_party="same")
    search = pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, 0), 2, 4, 10, False, 0, False)
    for bot, cause in (
        (search, "mcts.MCTSBot"),
        (pyspiel.make_uniform_random_bot(0, 0), "each seat"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            as_policy(bot)
    native = as_policy([pyspiel.make_uniform_random_bot(seat, 0) for seat in range(2)])
    assert native.act(Game(game.rules).view()) in range(10)


def test_a_policy_that_needs_the_opponents_moves_is_no_bot():
    with pytest.raises(ValueError, match="needs the opponents' moves"):
        as_bot("adaptive-v0")
