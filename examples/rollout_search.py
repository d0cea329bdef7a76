"""Search with `Game.from_view`: choose each draw by playing out games that look like this one."""

import ripple_agents
from ripple_env import Game, Phase, Rules, View


class Rollouts:
    """Plays as greedy does, except that it tries every draw on `samples` guesses at the cards."""

    def __init__(self, samples: int = 8) -> None:
        self.samples = samples
        self.greedy = ripple_agents.load("greedy")

    def act(self, view: View) -> int:
        if view.phase != Phase.DRAW:
            return self.greedy.act(view)
        guesses = [Game.from_view(view, seed) for seed in range(self.samples)]
        return max(
            view.legal_actions,
            key=lambda action: sum(self.margin(guess.clone(), action) for guess in guesses),
        )

    def margin(self, game: Game, action: int) -> float:
        seat = game.current_player
        game.step(action)
        while not game.history:  # until this round ends
            game.step(self.greedy.act(game.view()))
        scores = game.history[0].scores
        return sum(scores) / len(scores) - scores[seat]


if __name__ == "__main__":
    game = Game(Rules(rounds=1), seed=1)
    policies = [Rollouts(), ripple_agents.load("greedy")]
    while not game.is_over:
        game.step(policies[game.current_player].act(game.view()))
    print("Scores of the search and of greedy:", game.totals)
