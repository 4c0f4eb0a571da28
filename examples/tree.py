"""A private decision tree on the 1994 US census extract, and its accuracy against ε for each split measure."""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from pinqpy import PrivateTable
from pinqpy.api.plots import Chart
from pinqpy.learn import DecisionTree

DATA = Path(__file__).parent / "data"
EPSILONS = [0.01, 0.03, 0.1, 0.3, 1, 3]
METHODS = {
    "Gini": {"criterion": "gini"},
    "max operator": {"criterion": "max"},
    "information gain": {"criterion": "entropy"},
    "Gini, from noisy counts": {"splitter": "counts"},
}
TARGET = "income"
BOUNDS = {
    "age": (17, 90),
    "education_num": (1, 16),
    "capital_gain": (0, 99_999),
    "capital_loss": (0, 5_000),
    "hours_per_week": (1, 99),
}
CATEGORIES = ["workclass", "education", "marital_status", "occupation", "relationship", "race", "sex", "native_country"]


def main(chart_file: str = "accuracy.png", fits: int = 10) -> None:
    # The test file plays the part of public data, so the keys may come from it.
    public = pq.read_table(DATA / "adult-test.parquet")
    keys = {name: sorted(public[name].drop_null().unique().to_pylist()) for name in [*CATEGORIES, TARGET]}
    keys["native_country"].append("Holand-Netherlands")  # the one value in the data's description that it lacks
    budget = 1 + fits * len(METHODS) * sum(EPSILONS)  # a study of methods; a real release fits once
    people = PrivateTable(DATA / "adult-train.parquet", epsilon=budget, bounds=BOUNDS, keys=keys)

    tree = DecisionTree(epsilon=1).fit(people, target=TARGET)
    print(tree.to_text(max_depth=3))
    print(f"Accuracy at epsilon = 1: {tree.score(public):.1%}")

    chart = Chart(7, 4.2)
    [panel] = chart.panels(1)
    for name, options in METHODS.items():
        trees = [DecisionTree(epsilon, **options) for epsilon in EPSILONS]
        scores = 100 * np.array([[tree.fit(people, TARGET).score(public) for tree in trees] for _ in range(fits)])
        panel.plot(EPSILONS, scores.mean(axis=0), "-o", label=name)
        panel.fill_between(EPSILONS, *np.percentile(scores, [25, 75], axis=0), alpha=0.15)
    majority = 100 * np.mean(public[TARGET].to_numpy() == "<=50K")
    panel.axhline(majority, color="0.5", linestyle=":", label="always the majority")
    panel.set(xscale="log", xlabel="ε", ylabel="accuracy on the test file, %")
    panel.set_title(f"Predicting income: the mean and middle half of {fits} fits")
    panel.set_xticks(EPSILONS, map(str, EPSILONS))
    panel.legend(frameon=False, loc="upper left")
    chart.savefig(chart_file, dpi=130)
    print(f"Accuracy against epsilon is in {chart_file}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
