"""Replays generated analyses with a fault planted outside the trusted code. None may lose more than it was charged.

    python -m audit.fence [--analyses N] [--seed S] [--unguarded] [NAME ...]

A fault may spoil an answer or end in an error, so long as that is the same on both neighbours. With --unguarded, the
check that stops a fault is taken out, and it fails unless the replay then finds a loss.
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter
from contextlib import closing, nullcontext
from itertools import islice
from random import Random

from audit.replay import check, rounds
from audit.untrusted import FAULTS, Shown
from benchmarks.harness import print_table

PATIENCE = 150
"""The most analyses in which a fault that nothing stops must show."""


def with_fault(analysis, fault, seed, errors):
    budget, ask = analysis

    def faulty(database, records):
        with fault.planted(Random(seed)):
            try:
                yield from ask(database, records)
            except AssertionError:  # the replay's own
                raise
            except Exception as error:
                errors.update([seed] * (not isinstance(error, Shown)))
                yield repr(error)

    return budget, faulty


def replayed(name, fault, analyses, seed, quiet=False):
    """It stops at the first failure."""
    tally, errors = Counter(), set()
    with closing(rounds("memory", f"{name} {seed}", fault.fronts, analyses=4)) as cases:
        for number, (analysis, tables, vary, labels) in enumerate(islice(cases, analyses)):
            try:
                check(with_fault(analysis, fault, f"{seed} {number}", errors), tables, vary, labels, tally, faulty=True)
            except AssertionError:
                tally["failures"] += 1
                if not quiet:
                    print(f"{name}, with {', '.join(labels)}:\n{traceback.format_exc()}", file=sys.stderr)
                break
    return number + 1, len(errors), tally["pairs"], tally["pairs that lost something"], tally["failures"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part of a fault's name")
    parser.add_argument("--analyses", type=int, default=40, help="for each fault; some get a multiple")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unguarded", action="store_true")
    options, wrong = parser.parse_args(), []
    warnings.simplefilter("error")  # one that depends on the data is a leak
    names = [name for name in FAULTS if any(part in name for part in options.names or [""])]
    if not (names := [name for name in names if FAULTS[name].unguarded or not options.unguarded]):
        parser.error("no fault has such a name")

    def row(name):
        fault = FAULTS[name]
        analyses = PATIENCE if options.unguarded else options.analyses * fault.effort
        with fault.unguarded() if options.unguarded else nullcontext():
            *counts, failed = replayed(name, fault, analyses, options.seed, quiet=options.unguarded)
        if bool(failed) != options.unguarded:
            wrong.append(name)
        return name, *(f"{count:,}" for count in counts), "yes" if failed else "no"

    print_table(["fault", "analyses", "ended in an error", "pairs", "lost something", "leaked"], map(row, names))
    sys.exit(f"Failed: {'; '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
