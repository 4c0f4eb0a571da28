"""Runs hostile queries on data at its ceilings, as a server's reader would. None may take more than its slot.
Then runs each function alone, which may not take more than its part of a slot.

    python -m audit.slots [--rows N ...]

Times are CPU times, which a crowded machine hardly stretches.
"""

import sys
from argparse import ArgumentParser
from time import process_time

from harness import hostile, kernels
from pinqpy.curator.opening import use_one_thread
from pinqpy.server import schedule


def pace():
    schedule._probe()
    start = process_time()
    schedule._probe()
    return max((process_time() - start) / schedule.PROBE_SECONDS, 1)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[40_000, 300_000])
    use_one_thread()
    slots, worst = schedule.Schedule(schedule.LONGEST, pace()), 0
    print(f"At a pace of {slots.pace:.1f}:\n")
    print("| rows | hostile queries | number | most time, of the slot |\n|--:|---|--:|--:|")
    for rows in parser.parse_args().rows:
        curator = hostile.metered(rows)
        for kind, queries in (hostile.QUERIES | {"generated": list(map(hostile.generated, range(12)))}).items():
            share = max(seconds / slots.seconds(work, 0, 2**60) for seconds, work in map(curator.measure, queries))
            print(f"| {rows:,} | {kind} | {len(queries)} | {share:.0%} |")
            worst = max(worst, share)
    print("\n| long cells | queries | most time, of the slot | out of memory |\n|---|--:|--:|--:|")
    for kind, queries in hostile.LONG_CELLS.items():
        curator = hostile.long_celled(kind, 600)
        share = max(seconds / slots.seconds(work, 0, 2**60) for seconds, work in map(curator.measure, queries))
        short = sum(not curator.fits(query, schedule.BASE_BYTES // 4) for query in queries)
        print(f"| {kind} | {len(queries)} | {share:.0%} | {short} |")
        worst = max(worst, share, short)
    shares = sorted(kernels.shares(), key=lambda pair: -pair[1])
    print(f"\n| the slowest of {len(shares):,} calls | most time, of its part of a slot |\n|---|--:|")
    for call, times in shares[:5]:
        print(f"| `{str(call)[:60]}` | {(share := times / schedule.SAFETY / slots.pace):.0%} |")
        worst = max(worst, share)
    sys.exit("A query overran its slot." if worst >= 1 else 0)


if __name__ == "__main__":
    main()
