"""A sweep that prunes poor runs. Needs `.[frameworks]`. Usage: optuna_sweep.py [TRIALS] [STEPS]"""

import sys
import tempfile

import optuna
from stable_baselines3.common.callbacks import BaseCallback

import ripple_agents

trials = int(sys.argv[1]) if len(sys.argv) > 1 else 20
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000


def margin(evaluation):
    return evaluation["margins"]["heuristic"][0]


class Prune(BaseCallback):
    def __init__(self, trial):
        super().__init__()
        self.trial, self.reported, self.pruned = trial, 0, False

    def _on_step(self):
        if len(self.model.evaluations) > self.reported:
            self.reported = len(self.model.evaluations)
            self.trial.report(margin(self.model.evaluations[-1]), self.reported)
            self.pruned = self.trial.should_prune()
        return not self.pruned


def objective(trial):
    prune = Prune(trial)
    with tempfile.TemporaryDirectory() as folder:
        run = ripple_agents.train(
            out=folder,
            steps=steps,
            seed=trial.number,
            learning_rate=trial.suggest_float("learning_rate", 3e-4, 2e-2, log=True),
            entropy=trial.suggest_float("entropy", 0.005, 0.2, log=True),
            evaluate_every=steps // 5,
            callback=prune,
        )
    if prune.pruned:
        raise optuna.TrialPruned
    return margin(run.evaluations[-1])


pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
sampler = optuna.samplers.TPESampler(seed=0)
study = optuna.create_study(direction="maximize", pruner=pruner, sampler=sampler)
study.optimize(objective, trials)
pruned = sum(trial.state == optuna.trial.TrialState.PRUNED for trial in study.trials)
print(f"{pruned} of {trials} runs were pruned. The best had {study.best_params}.")
print("It was the best of several, so train it again from other seeds before you cite it.")
