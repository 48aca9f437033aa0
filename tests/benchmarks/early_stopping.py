"""Early stopping on real scikit-learn training jobs, beside Optuna's TPE with its median pruner.

    python tests/benchmarks/early_stopping.py
    python tests/benchmarks/early_stopping.py --jobs mlp_digits --seeds 5 --methods early tpe

Each job is a generator that yields its validation score after every epoch. A method's result is
the best final score among its trials that ran to their end. It is taken after TRIALS trials, and
also once a third and a half of those trials' full epochs are spent, going on with more trials if
need be. Optuna runs with its defaults (pip install '.[bench]').
"""

import argparse
import warnings
from contextlib import suppress
from functools import cache
from statistics import fmean, stdev

import optuna
from sklearn import datasets
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from steploop.agents import optimize

TRIALS = 30
MOST_TRIALS = 100  # for a method that stops so much that it has epochs to spare
SHARES = (1 / 3, 1 / 2)


@cache
def split(name):
    if name == "digits":
        x, y = datasets.load_digits(return_X_y=True)
    elif name == "friedman":
        x, y = datasets.make_friedman1(600, n_features=8, noise=1, random_state=0)
    else:
        shape = {"n_features": 30, "n_informative": 12, "n_classes": 5, "class_sep": 2}
        x, y = datasets.make_classification(2000, **shape, random_state=0)
    return train_test_split(StandardScaler().fit_transform(x), y, test_size=0.4, random_state=0)


def epochs_of(model, data, epochs):
    train_x, test_x, train_y, test_y = split(data)
    for _ in range(epochs):
        model.partial_fit(train_x, train_y, classes=sorted(set(train_y)))
        yield 100 * model.score(test_x, test_y)


def mlp_digits(params, epochs):
    return epochs_of(MLPClassifier(**params, random_state=0), "digits", epochs)


def sgd_classes(params, epochs):
    model = SGDClassifier(
        **params, penalty="elasticnet", learning_rate="invscaling", random_state=0
    )
    return epochs_of(model, "classes", epochs)


def boosting(params, epochs):
    """An epoch is five more trees. A low rate starts slowly and ends well, which misleads."""
    train_x, test_x, train_y, test_y = split("friedman")
    model = GradientBoostingRegressor(**params, warm_start=True, random_state=0)
    for epoch in range(1, epochs + 1):
        model.set_params(n_estimators=5 * epoch).fit(train_x, train_y)
        yield 100 * model.score(test_x, test_y)


def log(low, high, **more):
    return {"low": low, "high": high, "log": True, **more}


def whole(low, high):
    return {"low": low, "high": high, "step": 1}


JOBS = {  # name: (the generator, its epochs, its parameters)
    "mlp_digits": (
        mlp_digits,
        10,
        {
            "learning_rate_init": log(1e-5, 1.0),
            "alpha": log(1e-6, 10.0),
            "hidden_layer_sizes": whole(4, 128),
            "activation": ["relu", "tanh", "logistic"],
        },
    ),
    "sgd_classes": (
        sgd_classes,
        20,
        {
            "eta0": log(1e-4, 10.0),
            "alpha": log(1e-6, 1.0),
            "power_t": {"low": 0.0, "high": 0.8},
            "loss": ["hinge", "log_loss", "modified_huber"],
        },
    ),
    "boosting": (
        boosting,
        15,
        {
            "learning_rate": log(0.01, 1.0),
            "max_depth": whole(1, 6),
            "subsample": {"low": 0.2, "high": 1.0},
            "min_samples_leaf": whole(1, 40),
        },
    ),
}


class Enough(BaseException):
    """Ends a campaign from inside its experiment."""


class History(list):
    """Each trial's scores, epoch by epoch."""

    def __init__(self, job):
        self.train, self.epochs, self.parameters = JOBS[job]

    def trial(self, params):
        spent = sum(map(len, self))
        if len(self) >= TRIALS and spent >= max(SHARES) * TRIALS * self.epochs:
            raise Enough
        self.append([])
        for score in self.train(params, self.epochs):
            self[-1].append(score)
            yield score

    def best(self, trials=None, share=None):
        spent, finals = 0, []
        for scores in self[:trials]:
            spent += len(scores)
            if len(scores) == self.epochs and (not share or spent <= share * TRIALS * self.epochs):
                finals.append(scores[-1])
        return max(finals)


def ours(history, seed, early_stop):
    spec = {
        "parameters": history.parameters,
        "metrics": {"score": "maximize"},
        "experiment": {"early_stop": early_stop},
    }
    optimize(spec, history.trial, seed=seed, trials=MOST_TRIALS)


def tpe(history, seed):
    def draw(trial, name, values):
        if isinstance(values, list):
            return trial.suggest_categorical(name, values)
        suggest = trial.suggest_int if "step" in values else trial.suggest_float
        return suggest(name, values["low"], values["high"], log=values.get("log", False))

    def objective(trial):
        params = {name: draw(trial, name, values) for name, values in history.parameters.items()}
        for epoch, score in enumerate(history.trial(params), 1):
            trial.report(score, epoch)
            if epoch < history.epochs and trial.should_prune():
                raise optuna.TrialPruned
        return score

    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.MedianPruner()
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective, MOST_TRIALS)


METHODS = {
    "full": lambda history, seed: ours(history, seed, early_stop=False),
    "early": lambda history, seed: ours(history, seed, early_stop=True),
    "tpe": tpe,
}


def measure(job, method, seed):
    history = History(job)
    with suppress(Enough):
        METHODS[method](history, seed)
    epochs = sum(map(len, history[:TRIALS]))
    return epochs, history.best(TRIALS), *(history.best(share=share) for share in SHARES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    print(f"| Job | Method | Epochs in {TRIALS} trials | Result | At a third | At half |")
    for job in args.jobs:
        for method in args.methods:
            runs = [measure(job, method, seed) for seed in range(args.seeds)]
            columns = zip(*runs, strict=True)
            cells = [f"{fmean(c):.2f} ± {stdev(c) / len(c) ** 0.5:.2f}" for c in columns]
            print(f"| {job} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
