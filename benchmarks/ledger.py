"""What a charge and its recorded answer take, on a new ledger and after 100,000 charges to as many parts.
Then what a charge takes with periods.

Run: python benchmarks/ledger.py
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part

TOTAL, ASKED = Cost.of(1e6, 1e-3), Cost.of(0.1, 1e-9)
CHARGES, REPEATS, DAYS = 100_000, 300, 3653


def pay(ledger: Ledger, account: Account) -> None:
    ledger.record(ledger.charge(account, ASKED, "SELECT COUNT(*) FROM t").id, b"14241")


def median_time(work: Callable[[int], object], repeats: int = REPEATS) -> str:
    times = []
    for repeat in range(repeats):
        start = time.perf_counter()
        work(repeat)
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e6:,.0f} µs"


def report(name: str, ledger: Ledger, path: Path | None = None) -> None:
    whole = median_time(lambda _: pay(ledger, Account()))
    part = median_time(lambda repeat: pay(ledger, Account((Part("p", CHARGES + repeat),))))
    opening = median_time(lambda _: Ledger(TOTAL, path), 5) if path else ""
    print(f"| {name} | {whole} | {part} | {opening} |")


def report_periods(name: str, ledger: Ledger) -> None:
    """For an analyst whose cap is by period too, when every day has spent another amount."""
    root = (Cap("ann", TOTAL, by_period=True),)
    with patch.object(ledger.store, "_adopt"):
        ledger.store.db.execute("PRAGMA synchronous = OFF")
        for day in range(DAYS):
            ledger.charge(Account(root, periods=frozenset([day])), Cost.of(1 / (day + 3), 1e-9 / (day + 3)), "")
    accounts = [Account(root, periods=frozenset(days)) for days in (range(DAYS - 1, DAYS), range(1, DAYS))]
    accounts.insert(0, Account(root))
    print(
        f"| {name} |", *(f"{median_time(lambda _, own=own: ledger.charge(own, ASKED, ''), 101)} |" for own in accounts)
    )  # type: ignore[misc]


def main() -> None:
    print("| ledger | whole table | one part | opening |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        new, old = Path(folder, "new.ledger"), Path(folder, "old.ledger")
        for path in new, old:
            Ledger.create(TOTAL, path)
        busy, filed = Ledger(TOTAL), Ledger(TOTAL, old)
        with patch.object(filed.store, "_adopt"):
            filed.store.db.execute("PRAGMA synchronous = OFF")  # spares 200,000 waits for the disk
            for index in range(CHARGES):
                for ledger in busy, filed:
                    pay(ledger, Account((Part("p", index),)))
        report("memory, new", Ledger(TOTAL))
        report(f"memory, after {CHARGES:,}", busy)
        report("file, new", Ledger(TOTAL, new), new)
        report(f"file, after {CHARGES:,}", Ledger(TOTAL, old), old)
        print(f"\nThe file takes {old.stat().st_size / CHARGES:.0f} bytes a charge.")


def periods() -> None:
    print("\n| ledger of ten years of days | no periods | one day | all days but one |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        Ledger.create(TOTAL, path := Path(folder, "days.ledger"))
        report_periods("memory", Ledger(TOTAL))
        report_periods("file", Ledger(TOTAL, path))


if __name__ == "__main__":
    main()
    periods()
