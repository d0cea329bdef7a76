"""The self-play tasks, what they count, and their reference algorithms."""

import copy
import importlib
import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from helpers import FIXTURES, legal_choice, same
from pettingzoo.test import api_test

from ripple_agents import League, Search, Task, evaluate, load, move_values
from ripple_agents.networks.planner import PlannerNetwork, distinct_moves
from ripple_agents.study import testing, trial
from ripple_agents.study.entries import SELF_PLAY, load_entry
from ripple_agents.study.kit import ReplayBuffer, Step
from ripple_agents.study.self_play import alphazero, td
from ripple_agents.study.task import BudgetSpent
from ripple_env import BatchGame, Game, Rules
from ripple_env.tasks import SELF_PLAY_TASKS


class First:
    """Plays the lowest legal action, and counts its moves."""

    encoding, moves = "cards", 0

    def act_batch(self, observations):
        self.moves += len(observations["action_mask"])
        return observations["action_mask"].argmax(axis=1)


class Planner(First):
    def act_batch(self, observations):
        BatchGame.from_observations(observations).expand(super().act_batch(observations), 0, True)
        return super().act_batch(observations)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "players", "size"), [("duel", 2, 788), ("table", 4, 788), ("zero", 2, 1186)]
)
def test_a_task_is_registered_with_pettingzoo(name, players, size):
    env = pettingzoo.make("aec", f"ripple/{name}-v0")
    api_test(env, num_cycles=50)
    assert env.rules == Rules(players, rounds=1)
    assert env.observation_space("player_0")["observation"].shape == (size,)


def test_every_seats_moves_are_steps():
    task, opponent = Task("table"), First()
    batch = task.make_batch(5, autoreset=False)
    moves = 0
    while (masks := batch.observe()["action_mask"]).any():
        moves += masks.any(axis=1).sum()
        batch.step(legal_choice(masks, np.random.default_rng(moves)))
    assert task.steps_used == moves

    env = task.make_aec()
    env.reset()
    for _ in env.agent_iter():
        seen, _, over, _, _ = env.last()
        env.step(None if over else seen["action_mask"].argmax())
        moves += not over
    assert task.steps_used == moves

    one, many = task.make(opponent=opponent), task.make_vec(3, opponent=opponent)
    stock = task.make_sb3(4, opponent=opponent)
    one.reset(), many.reset(), stock.reset()
    for _ in range(9):
        one.step(0), many.step([0] * 3), stock.step(np.zeros(4, int))
    assert opponent.moves > 100 and task.steps_used == moves + 9 * 8 + opponent.moves
    assert task.simulated_used == 0


def test_simulated_positions_are_counted_and_the_rest_is_free():
    task = Task("duel")
    batch = task.make_batch(3)
    home = batch.take([0, 1, 2])
    home.redeal(1), home.put([2, 1, 0], batch), home.observe(), batch.redeal(), batch.game(0)
    assert task.simulated_used == 0
    tree = batch.expand()
    home.step([0, 0, 0])
    rows = len(tree.games) + 3 + len(tree.games.take([0]).expand(sample=True).games)
    assert (task.simulated_used, task.steps_used) == (rows, 0)


@pytest.mark.parametrize("name", ["duel", "round"])
def test_in_a_study_every_other_games_moves_are_simulated(name):
    task, search = Task(name), Search()
    with task._counting_every_game():
        Game(seed=0).step(0)
        BatchGame(4).step([0] * 4)
        other = pettingzoo.make("aec", "ripple/table-v0")
        other.reset(), other.step(0)
        env = gymnasium.make("Ripple-v0", seat=0)
        env.reset(), env.step(0)
        assert (task.simulated_used, task.steps_used) == (7, 0)
        spec = SELF_PLAY_TASKS.get(name)
        own = pettingzoo.make("aec", spec.id) if spec else gymnasium.make("ripple/Round-v0")
        own.reset(seed=0), own.step(0), own.step(1)
        assert (task.simulated_used, task.steps_used) == (7, 2)
        move_values(BatchGame(1))
        assert task.simulated_used >= 7 + 140
        batch = BatchGame(64, seed=0, encoding="cards")
        for _ in range(15):
            batch.step(batch.observe()["action_mask"].argmax(axis=1))
        before = task.simulated_used
        search.act_batch(batch.observe())
        assert task.simulated_used > before
    before = task.simulated_used
    Game().step(0)
    assert task.simulated_used == before and task.simulated == (spec and 100_000_000)


def test_passing_either_limit_ends_the_run():
    task = Task("duel", steps=2)
    batch = task.make_batch(1)
    batch.expand()
    with pytest.raises(BudgetSpent, match="200 simulated positions"):
        batch.expand()
    batch.step([0]), batch.step([1])
    with pytest.raises(BudgetSpent, match="2 steps"):
        batch.step([2])
    assert (task.steps_used, task.simulated_used) == (2, 140)


def _put_into_another(batch):
    home = BatchGame(len(batch), batch.rules)
    home.put(range(len(batch)), batch)
    return home


def _redealt_alike(batch):
    twin = batch.take(range(len(batch)))
    twin.redeal(5), batch.redeal(5)
    return twin


@pytest.mark.parametrize(
    "copied",
    [
        lambda batch: batch.take(range(len(batch))),
        copy.copy,
        copy.deepcopy,
        lambda batch: pickle.loads(pickle.dumps(batch)),
        _put_into_another,
        _redealt_alike,
        lambda batch: [batch.game(row) for row in range(len(batch))],
    ],
)
def test_no_copy_of_a_tasks_batch_foretells_its_cards(copied):
    batch = Task("zero").make_batch(100, encoding="cards")
    twins = copied(batch)
    if not isinstance(twins, list):
        twins = [twins.game(row) for row in range(100)]
    for twin in twins:
        twin.step(0)
    batch.step(np.zeros(100, int))
    foretold = [twin.view().grids[0, 0, 0] for twin in twins]
    assert np.mean(batch.observe()["observation"][:, 0] == foretold) < 0.2


def test_deals_follow_from_the_runs_seed():
    def first_cards(seed):
        task = Task("duel", seed)
        batches = [task.make_batch(30, encoding="cards") for _ in range(2)]
        batches.append(batches[0].take(range(30)))
        for batch in batches:
            batch.step(np.zeros(30, int))
        return [tuple(batch.observe()["observation"][:, 0]) for batch in batches]

    assert first_cards(0) == first_cards(0) and len({*first_cards(0), *first_cards(1)}) == 6


def _add_later(task):
    league = League({"random": 1})
    env = task.make(opponent=league)
    env.reset()
    league.add_snapshot("champion")
    env.reset()


def _state(env):
    env.reset()
    env.state()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda task: task.make_batch(1).state(), r"state\(\)"),
        (lambda task: _state(task.make_aec()), r"state\(\)"),
        (lambda task: task.make_batch(1).step([0], cards=[3]), "forcing a card"),
        (lambda task: task.make_batch(1).put([0], BatchGame(1, Rules(rounds=1))), r"put\(\)"),
        (lambda task: task.make_aec().reset(options={"deck": [1]}), "stacked deck"),
        (lambda task: task.make_batch(1, luck=True), "luck"),
        (lambda task: task.make(opponent="random", luck=True), "luck"),
        (lambda task: task.make_aec(players=3), "players"),
        (lambda task: task.make_batch(1, encoding="features"), "unknown encoding"),
        (lambda task: task.make_sb3(2), "no opponent of its own"),
        (lambda task: task.make(opponent="greedy"), "built-in opponent greedy"),
        (lambda task: task.make_vec(2, opponent=load("search")), "built-in opponent search-v0"),
        (lambda task: task.make_sb3(2, opponent=League()), "built-in opponent"),
        (lambda task: task.make_vec(2, opponent="random").set_attr("opponent", "heuristic"), "heu"),
        (_add_later, "built-in opponent champion"),
        (lambda task: Task("round").make_batch(1), "on the self-play tasks"),
    ],
)
def test_what_would_change_a_task_is_refused(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(Task("zero"))


def test_a_run_counts_its_test_apart(monkeypatch):
    monkeypatch.setitem(testing.TESTS, "duel", testing.TaskTest(4, 2, {"random": -1}))

    def learn(task, seed):
        batch = task.make_batch(1)
        while True:
            yield Planner()
            batch.expand()

    outcome = trial.Trial(load_entry(learn), "duel", 0, 3).run(np.zeros(8, int))
    assert (outcome.simulated, outcome.simulated_per_move) == (280, 1)
    assert outcome.overran == "300 simulated positions" and outcome.error is None


@pytest.mark.parametrize("task", ["table", pytest.param("zero", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SELF_PLAY)
def test_a_reference_algorithm_fits_any_budget(name, task):
    budget = Task(task, steps=640)
    keywords = {"updates": 1} if name in ("td", "alphazero") else {}
    policies = list(load_entry(name).load(task)(budget, 0, **keywords))
    assert 512 < budget.steps_used <= 672 and len(policies) == 10
    assert (budget.simulated_used > 0) == bool(keywords)
    seen = BatchGame(8, SELF_PLAY_TASKS[task].rules, encoding=policies[-1].encoding).observe()
    assert seen["action_mask"][range(8), policies[-1].act_batch(seen)].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td", "alphazero"])
def test_a_planner_learns_at_four_seats(name):
    torch.manual_seed(0)
    learn = importlib.import_module(f"ripple_agents.study.self_play.{name}").learn
    *_, policy = learn(Task("table", steps=40_000), 0, games=32, updates=12)
    pairing = evaluate(policy, "greedy", games=120, players=4, rounds=1).pairings[0]
    assert pairing.margin_corrected > -30  # random has about -60


@pytest.mark.parametrize("name", ["td-duel-seed0", "alphazero-zero-seed0"])
def test_a_saved_planner_still_plays_as_it_learned_to(name):
    policy = load(FIXTURES / "self-play-v1" / f"{name}.pkl", trust=True)
    assert evaluate(policy, "greedy", games=40, rounds=1).pairings[0].margin_corrected > 15


def test_returns_add_later_errors_in_each_movers_order():
    table = BatchGame(1, Rules(3))
    replay, blank = (
        ReplayBuffer(PlannerNetwork(table, "features", 2, False), 1, 1, 0),
        np.zeros((1, 1)),
    )

    def step(mover, values, backups, goes_on):
        figures = np.array([values], float), np.array([backups], float)
        return Step(blank, blank, np.array([mover]), *figures, blank, np.array([goes_on]))

    steps = [
        step(0, [0, 0, 0], [1, 2, -3], True),
        step(1, [1, 0, -1], [5, 2, -7], False),
        step(2, [0, 0, 0], [9, 0, -9], True),
    ]
    replay.add(steps, trace=0.5)
    assert replay._rollouts[0][-1].tolist() == [[3, 3, -6], [2, -7, 5], [-9, 9, 0]]


def test_the_search_backs_up_exact_means_and_agrees_with_expectimax(monkeypatch):
    games, rng = BatchGame(40, Rules(3, rounds=1), 0), np.random.default_rng(0)
    for _ in range(80):
        games.step(legal_choice(games.observe()["action_mask"], rng))
    torch.manual_seed(0)
    network, masks = PlannerNetwork(games, "features", 4, True), distinct_moves(games.observe())
    network.value.weight.data *= 100
    monkeypatch.setattr(alphazero, "ROOT_MOVES", 18)
    monkeypatch.setattr(alphazero, "SIMULATIONS", 0)
    shallow = alphazero.Tree(network, games, masks)
    shallow.search(0)
    best, values = td.Expectimax(network).choose(games, masks)
    assert shallow.move_values[range(40), best] == pytest.approx(values, abs=0.02)

    monkeypatch.setattr(alphazero, "ROOT_MOVES", 2)
    monkeypatch.setattr(alphazero, "SIMULATIONS", 12)
    deep = alphazero.Tree(network, games, masks)
    deep.search(0)
    below = np.arange(40, deep.size)
    going_on = below[np.isfinite(deep.logits[below]).any(axis=1)]
    edges, expected = (deep.parents[going_on], deep.moves[going_on]), deep.move_values * 0
    np.add.at(expected, edges, deep.odds[going_on, None] * deep.values[going_on])
    ended = np.setdiff1d(below, going_on)
    expected[deep.parents[ended], deep.moves[ended]] = np.nan
    known = ~np.isnan(expected)
    assert deep.move_values[known] == pytest.approx(expected[known], abs=1e-6)
    assert (deep.parents[deep.parents[below][deep.parents[below] >= 40]] >= 40).any()
    assert same(deep.tries[:40].sum(axis=1), masks.sum(axis=1).clip(max=2) + 12)
