"""Runs the whole audit, two parts at a time, and fails if any part does.

    python -m audit

Each part's output is printed when it ends, and kept in build/audit/.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

ROOT = Path(__file__).parent.parent
LOGS = ROOT / "build/audit"
TRACED = "coverage run --source=pinqpy/engine --omit=*/spark/*"
PARTS = {
    "faults": ["audit.faults"],
    "replay-memory": ["audit.replay --engine memory --pairs 25000 --seconds 240"],
    "epsilon": ["audit.epsilon"],
    "epsilon-halved": ["audit.epsilon --halved"],
    "fence": ["audit.fence", "audit.fence --unguarded"],
    "plans": ["audit.plans"],
    "replay-parquet": ["audit.replay --engine parquet --pairs 5000 --seconds 60"],
    "replay-served": ["audit.replay --engine served --pairs 3000 --seconds 40"],
    "replay-spark": ["audit.replay --engine spark --pairs 25 --seconds 60"],
    "replay-stages": ["audit.replay --engine stages --pairs 500 --seconds 60"],
    "fuzz-sql": ["audit.fuzz sql --seconds 50"],
    "fuzz-plan": ["audit.fuzz plan --seconds 50"],
    "fuzz-dataset": ["audit.fuzz dataset --seconds 50"],
    "texts": ["audit.texts", "audit.sources"],
    "paths": ["audit.paths"],
    "replay-lines": [
        f"{TRACED} -m audit.replay --engine memory --pairs 2000",
        f"{TRACED} --append -m audit.replay --engine parquet --pairs 1000",
        f"{TRACED} --append -m audit.paths --rounds 2",
        "coverage report --show-missing --skip-covered",
    ],
    "slots": ["audit.slots"],
    "cells": ["audit.cells"],
    "arguments": ["audit.arguments"],
    "offsets": ["audit.offsets"],
    "writes": ["audit.writes"],
}
"""Modules with their arguments. The longest come first, so that both cores work to the end."""


def passes(name):
    start, log, passed = monotonic(), LOGS / f"{name}.txt", True
    environment = os.environ | {"COVERAGE_FILE": str(LOGS / "coverage"), "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        for command in PARTS[name]:
            print(f"$ python -m {command}", file=output, flush=True)
            arguments = [sys.executable, "-m", *command.split()]
            passed &= not subprocess.call(arguments, cwd=ROOT, env=environment, stdout=output, stderr=output)
    verdict = f"{name} {'passed' if passed else 'FAILED'} in {monotonic() - start:.0f} s"
    print(f"\n## {verdict}\n{log.read_text(errors='replace')}", end="", flush=True)
    return passed


def main():
    LOGS.mkdir(parents=True, exist_ok=True)
    start = monotonic()
    with ThreadPoolExecutor(2) as pool:
        failed = [name for name, passed in zip(PARTS, pool.map(passes, PARTS), strict=True) if not passed]
    print(f"\n{len(PARTS) - len(failed)} of {len(PARTS)} parts passed, in {(monotonic() - start) / 60:.1f} minutes.")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
