"""The command line of the parts that try numbered cases."""

import argparse
import sys
import warnings
from collections import Counter
from random import Random
from time import process_time


def search(case, cases, description):
    """`case(number, random, tally)` yields each finding's kind and details. The first of each kind is printed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=cases)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=0)
    options, tally, found = parser.parse_args(), Counter(), Counter()
    warnings.simplefilter("error")  # one that depends on the data is a leak
    for number in range(options.first, options.first + options.cases):
        for kind, details in case(number, Random(f"{options.seed} {number}"), tally):
            if not found[kind]:
                print(f"Found in case {number}, after {tally['pairs']:,} pairs: {kind}.\n{details}\n", flush=True)
            found[kind] += 1
    report(tally + Counter({f"failures: {kind}": number for kind, number in found.items()}), found.total())


def report(tally, failures):
    for name, number in sorted({**tally, "failures": failures}.items()):
        print(f"{number:9,}  {name}")
    print(f"{process_time():9.0f}  seconds of CPU")
    sys.exit(1 if failures else 0 if tally["pairs"] else "No pair was compared.")
