"""AIM, as dpmm implements it, on the tables and bins of `benchmarks.synthetic`.

    benchmarks/install_peers.sh dpmm
    OMP_NUM_THREADS=1 benchmarks/.cache/peers/dpmm/bin/python -m benchmarks.synthetic_aim diamonds --degree 3

Unless --full is given it is cut down, to 200 steps a round in place of 1,000 and a model of 2 MB in place of 80, and
then fitted afresh with 5,000 steps. It is told the true number of rows.
"""

import argparse
import time

import numpy as np
import pandas as pd
from dpmm.models.aim import AIMGM
from dpmm.models.base.mbi import Domain, FactoredInference

from benchmarks.synthetic_scores import DELTA, TABLES, score, show


def aim(real: np.ndarray, epsilon: float, degree: int, full: bool) -> np.ndarray:
    frame = pd.DataFrame({f"c{i}": column.astype(np.int64) for i, column in enumerate(real)})
    sizes, random = {name: int(frame[name].max()) + 1 for name in frame}, np.random.RandomState()
    less = {} if full else {"n_iters": 200, "max_model_size": 2, "compress": False}
    model = AIMGM(epsilon, DELTA, domain=sizes, degree=degree, random_state=random, n_jobs=1, **less)
    model.fit(frame, marginals_only=not full)
    if full:
        made = model.generate(len(frame))
    else:
        engine = FactoredInference(Domain.fromdict(sizes), iters=5000, prng=random)
        made = engine.estimate(model.generator.measures).synthetic_data(rows=len(frame)).df
    return np.array([made[name] for name in sizes], np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--degree", type=int, default=2, help="the most columns in a marginal of its workload")
    parser.add_argument("--full", action="store_true", help="with dpmm's own defaults")
    options = parser.parse_args()
    for name in options.tables:
        binned, scores = TABLES[name](), []
        real = binned.codes(binned.table)
        for _ in range(options.runs):
            start = time.process_time()
            made = aim(real, options.epsilon, options.degree, options.full)
            scores.append(score(real, made, time.process_time() - start))
        show(f"{name}, ε = {options.epsilon}, degree {options.degree}{', full' * options.full}", scores)


if __name__ == "__main__":
    main()
