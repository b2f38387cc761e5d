"""Tune with Optuna, and prune poor trials through a callback. Needs `pip install optuna`.

python examples/optuna_search.py
"""

import optuna

import rainbow


def objective(trial, steps):
    def report(event):
        if event.kind == "evaluation":
            trial.report(event.values["mean"], event.step)
            if trial.should_prune():
                raise optuna.TrialPruned  # the run is saved, and then this reaches Optuna

    result = rainbow.train(
        env="CartPole-v1",
        preset="classic-control",
        steps=steps,
        eval_every=steps // 4,
        learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        n_step=trial.suggest_int("n_step", 1, 20),
        label=f"{trial.study.study_name}-{trial.number}",  # a run folder for each trial
        callbacks=[report],
        quiet=True,
    )
    return result.evaluation["mean"]


def main(trials=10, steps=8000):
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(lambda trial: objective(trial, steps), n_trials=trials)
    print("best:", study.best_params, study.best_value)


if __name__ == "__main__":
    main()
