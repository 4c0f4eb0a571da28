"""Select features on pure noise, guided by a holdout. A plain holdout is fooled, and a reusable one is not.

The experiment is that of Dwork, Feldman, Hardt, Pitassi, Reingold and Roth (2015). No model can beat 50% here.

Run: python examples/holdout.py
"""

import numpy as np

from pinqpy import PrivateTable, col, public
from pinqpy.validity import ReusableHoldout

ROWS, FEATURES = 10_000, 5_000
SIZES = 10, 30, 100, 200


def draw(random, rows=ROWS, features=FEATURES):
    """Fair coins, all independent of the label."""
    coins = random.choice(np.array([-1, 1], np.int8), (features + 1, rows))
    return {"label": coins[0]} | {f"x{i}": column for i, column in enumerate(coins[1:])}


def accuracy(data, model):
    """`model` has a vote of +1 or −1 for each of its features."""
    votes = sum(vote * data[name].astype(int) for name, vote in model.items())
    return np.mean((votes > 0) == (data["label"] > 0))


def is_right(model):
    """The same as an expression."""
    return (sum(vote * col(name) for name, vote in model.items()) > 0) == (col("label") > 0)


def select(training, check, sizes=SIZES):
    """Models of the features that beat chance in training by a standard deviation, and again according to `check`."""
    bar = 0.5 / np.sqrt(len(training["label"]))
    edges = {name: accuracy(training, {name: 1}) - 0.5 for name in training if name != "label"}
    promising = sorted((name for name in edges if abs(edges[name]) > bar), key=lambda name: -abs(edges[name]))
    votes = [{name: int(np.sign(edges[name]))} for name in promising]
    kept = [vote for vote, checked in zip(votes, check(votes), strict=True) if checked > 0.5 + bar]
    return [{name: sign for vote in kept[:size] for name, sign in vote.items()} for size in sizes]


def compare(training, holdout, fresh, sizes=SIZES):
    """For each kind of holdout and each model: its size, and its accuracy in training, as reported, and in truth."""
    reusable = ReusableHoldout(PrivateTable(holdout, epsilon=1), public(training), overfits=8, epsilon=1)
    checks = {
        "plain": lambda models: [accuracy(holdout, model) for model in models],
        "reusable": lambda models: reusable.averages(map(is_right, models)),
    }
    for kind, check in checks.items():
        models = select(training, check, sizes)
        for model, reported in zip(models, check(models), strict=True):
            yield kind, len(model), accuracy(training, model), float(reported), accuracy(fresh, model)


if __name__ == "__main__":
    random = np.random.default_rng()
    print("holdout   features  training  reported  fresh data")
    for row in compare(draw(random), draw(random), draw(random)):
        print("{:8}  {:8}  {:8.1%}  {:8.1%}  {:10.1%}".format(*row))
