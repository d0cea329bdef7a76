"""The luck correction: it removes variance, and never changes a mean."""

import gymnasium
import numpy as np
import pytest
from helpers import after_reshuffle

from ripple_agents import evaluate, load
from ripple_agents.luck import Luck
from ripple_env import DISCARD, DRAW_STOCK, BatchGame, Game, Replay, Rules
from ripple_env.engine.state import RESHUFFLED, STOCK_SIZE
from ripple_env.game.array import GameArray

ONE = np.zeros(1, np.int64)


@pytest.mark.parametrize("players", [2, 6])
@pytest.mark.parametrize("reshuffled", [False, True])
@pytest.mark.parametrize("drawing", [True, False])
def test_a_moves_luck_averages_to_exactly_zero_over_the_cards_that_could_come(
    players, reshuffled, drawing
):
    game = after_reshuffle(players) if reshuffled else Game(Rules(players), 0)
    while DRAW_STOCK not in game.legal_actions():
        game.step(game.legal_actions()[0])
    if not drawing:
        game.step(DRAW_STOCK)
    state, mover = game._record[0], game.current_player
    slot = int(game.view().grids[mover].argmin())
    stock = [("loose", cell) for cell in range(state["table"][STOCK_SIZE])]
    down = [
        ("grids", (seat, at)) for seat, at in np.argwhere(game.view().grids.reshape(-1, 10) < 0)
    ]
    field, place = stock[-1] if drawing else ("grids", (mover, slot))
    lucks = []
    for other_field, other in (stock if drawing else down) if reshuffled else stock + down:
        twin = game.clone()._record
        twin[0][field][place], twin[0][other_field][other] = (
            state[other_field][other],
            state[field][place],
        )
        lucks.append(
            Luck().of_moves(GameArray(twin, players), ONE, ONE + (DRAW_STOCK if drawing else slot))
        )
    assert np.abs(np.mean(lucks, axis=0)).max() < 1e-4 < np.abs(lucks).max()


@pytest.mark.parametrize(
    "rules",
    [Rules(6, rounds=1, turn_limit=25), Rules(2, rounds=1, block_party="same", match_by="points")],
)
def test_luck_is_unbiased_through_reshuffles_and_the_final_turning_up(rules):
    games, rng, luck = 3000, np.random.default_rng(0), Luck()
    tables = GameArray.dealt([rules], np.arange(games))
    moves = np.zeros((games, rules.players))
    while len(rows := np.flatnonzero(tables.running)):
        masks = tables.observe("cards", rows)["action_mask"]
        liking = rng.random(masks.shape) + (rng.random((len(rows), 1)) < 0.9) * np.isin(
            range(18), [DISCARD, DRAW_STOCK]
        )
        actions = (liking * masks).argmax(axis=1)
        moves[rows] += luck.of_moves(tables, rows, actions)
        tables.step(rows, actions)
    assert tables.full_states(tables.all_rows)[:, RESHUFFLED].mean() > 0.5
    for part in (moves, luck.of_scoring(tables, tables.all_rows)):
        assert (np.abs(part.mean(axis=0)) < 3.5 * part.std(axis=0) / games**0.5).all()


@pytest.mark.parametrize("reward", ["margin", "score"])
def test_luck_in_the_reward_keeps_its_mean_and_cuts_its_variance(reward):
    games, heuristic, returns = 3000, load("heuristic"), []
    for luck in (False, True):
        envs = gymnasium.make_vec(
            "RippleRound-v0", games, encoding="cards", reward=reward, luck=luck
        )
        seen, playing, total = envs.reset(seed=0)[0], np.ones(games, bool), np.zeros(games)
        while playing.any():
            seen, rewards, ended, *_ = envs.step(heuristic.act_batch(seen))
            total += rewards * playing
            playing &= ~ended
        returns.append(total)
    plain, corrected = returns
    assert abs(plain.mean() - corrected.mean()) < 3 * (plain - corrected).std() / games**0.5
    assert plain.var() > (3 if reward == "margin" else 1.5) * corrected.var()


def test_a_batchs_luck_is_the_tournaments_and_survives_a_new_deal(tmp_path):
    pairing = evaluate("greedy", "greedy", games=1, rounds=2, replays=tmp_path).pairings[0]
    replay = Replay.load(tmp_path / "match0-game0.json")
    batch = BatchGame(1, replay.rules, [replay.seed], luck=True)
    paid = sum(batch.step([action]).rewards[0] for action in replay.actions)
    assert paid * 50 / 2 == pytest.approx([pairing.margin_corrected, -pairing.margin_corrected])
    with pytest.raises(ValueError, match='not reward="win"'):
        BatchGame(1, reward="win", luck=True)
