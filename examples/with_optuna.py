"""Searches settings with Optuna, which stops a trial whose evaluations fall below the median.

python with_optuna.py CartPole-v1 20
"""

import sys
import time
from functools import partial

import optuna

from qfleet.experiments import start

STEPS, EVERY_STEPS = 50_000, 5_000


def objective(env, fixed, trial):
    settings = {
        "learner.learning-rate": trial.suggest_float("learning-rate", 1e-4, 1e-2, log=True),
        "n-steps": trial.suggest_int("n-steps", 1, 5),
    }
    training = start(env, settings=settings | fixed | {"sync": True, "tensorboard": False})
    trial.set_user_attr("run", str(training.run.path))
    scores, is_over = {}, False
    while not is_over:
        time.sleep(0.5)
        is_over, episodes = training.is_over(), training.run.evaluations()
        for step in sorted(set(episodes["step"].tolist())):
            # Trials are compared at the same count of evaluations, whose steps differ a little.
            if (count := step // fixed["eval.every-steps"]) not in scores:
                scores[count] = episodes["score"][episodes["step"] == step].mean()
                trial.report(scores[count], count)
        if not is_over and trial.should_prune():
            training.stop()
            raise optuna.TrialPruned
    return training.run.status().eval_score


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    fixed = {"steps": STEPS, "eval.every-steps": EVERY_STEPS}
    study.optimize(partial(objective, sys.argv[1], fixed), n_trials=int(sys.argv[2]))
    print(study.best_params, study.best_trial.user_attrs["run"])
