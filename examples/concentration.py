"""Two results of Nissim and Stemmer (2017) on functions that one row can move a lot.

Their bound shows that such a function can be concentrated. Yet privacy alone does not make it generalise (section 5).

Run: python examples/concentration.py [FOLDER FOR PICTURES]
"""

import sys
from math import comb, log, sqrt
from pathlib import Path

import numpy as np

from pinqpy import PrivateTable, col
from pinqpy.validity import concentration

VERTICES, P = 1_000, 0.01
TRIANGLE_BOUNDS = {
    "Nissim and Stemmer": concentration.triangles(VERTICES, P),
    "McDiarmid": concentration.mcdiarmid(comb(VERTICES, 2), sensitivity=VERTICES - 2),
}

ROWS, COLUMNS, BETA, JUMP = 2_000, 500, 0.1, 10**6


def plot_crossing(n=10**6):
    """Both bounds for a function that a draw moves by at most λ = 1, and by τ on average."""
    from pinqpy.api.plots import Chart

    heads = np.geomspace(1e-6, 1, 100)
    theirs = np.array([concentration.high_sensitivity(n, cutoff=1, head=head).margin() for head in heads])
    classic = concentration.mcdiarmid(n, sensitivity=1).margin()
    crossing = np.interp(classic, theirs, heads)
    chart = Chart(6.4, 4)
    [panel] = chart.panels(1)
    panel.loglog(heads, theirs, label="Nissim and Stemmer")
    panel.loglog(heads, np.full_like(heads, classic), label="McDiarmid")
    panel.axvspan(heads[0], crossing, alpha=0.1, label=f"better below τ/λ = {crossing:.3f}")
    panel.set(xlim=heads[[0, -1]], xlabel="τ/λ: the average change over the largest", ylabel=f"95% margin, n = {n:,}")
    panel.legend(frameon=False, loc="lower right")
    return chart


def jump(signs):
    """0, its expectation, on all but a share BETA of samples (by Hoeffding's inequality); ±JUMP on the rest."""
    total = int(signs.sum())
    return JUMP * int(np.sign(total)) * (abs(total) > sqrt(2 * len(signs) * log(2 / BETA)))


def bad_index(random, rows=ROWS, columns=COLUMNS):
    """Choose a column with ε = 1. Returns `jump` of it on the sample, and on a fresh one."""
    sample = {f"x{i}": signs for i, signs in enumerate(random.choice([-1, 1], (columns, rows)))}
    candidates = [(name, sign) for name in sample for sign in (-1, 1)]
    name, _ = PrivateTable(sample, epsilon=1).noisy_select(candidates, lambda pair: col(pair[0]) == pair[1], epsilon=1)
    return jump(sample[name]), jump(random.choice([-1, 1], rows))


if __name__ == "__main__":
    print(f"Triangles among {VERTICES:,} vertices, with edges at p = {P}: {comb(VERTICES, 3) * P**3:.0f} expected.")
    for name, bound in TRIANGLE_BOUNDS.items():
        print(f"  {name}: within {bound.margin():,.0f} at 95%; 10,000 away with probability {bound.probability(1e4)}")
    if len(sys.argv) > 1:
        concentration.plot(TRIANGLE_BOUNDS).savefig(Path(sys.argv[1], "triangles.png"))
        plot_crossing().savefig(Path(sys.argv[1], "crossing.png"))

    trials, random = 10, np.random.default_rng()
    on_sample, on_fresh = np.count_nonzero([bad_index(random) for _ in range(trials)], axis=0)
    print(f"A function chosen with epsilon = 1 was {JUMP:,} away from its expectation")
    print(f"  on the sample that chose it in {on_sample} of {trials} trials, and on a fresh sample in {on_fresh}.")
