"""Plants each fault of faults.toml in a copy of the project, and fails unless the tests catch it.

    python -m audit.faults [--likely] [--list] [NAME ...]

The test that caught a fault last time runs first, then those named beside it, and then, unless --likely is
given, all the others.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from hypothesis import Phase, settings

ROOT = Path(__file__).parent.parent
CATCHERS = ROOT / "build/audit/catchers.json"


class Fault(NamedTuple):
    name: str
    old: str
    new: str
    file: str
    tests: list[str]

    def plant(self, source):
        if source.count(self.old) != 1:
            raise ValueError(f"The text of {self.name!r} must occur once in {self.file}. Update audit/faults.toml.")
        return source.replace(self.old, self.new)

    def check(self):
        compile(self.plant((ROOT / self.file).read_text("utf-8")), self.file, "exec")
        if gone := [test for test in self.tests if not (ROOT / test.partition("::")[0]).exists()]:
            raise ValueError(f"{self.name!r} names {gone[0]}, which is gone. Update audit/faults.toml.")


FAULTS = [
    Fault(*fault, f"pinqpy/{file}", [f"tests/{test}" for test in entry["tests"]])
    for file, entry in tomllib.loads((ROOT / "audit/faults.toml").read_text("utf-8")).items()
    for fault in entry["faults"]
]


def pytest_collection(session):
    """This module is also a plugin of the runs below, which need no minimal example."""
    settings.register_profile("unshrunk", settings.default, phases=[Phase.explicit, Phase.generate])
    settings.load_profile("unshrunk")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("hypothesis")))  # the slow ones last


def run_pytest(copy, *arguments, compiling=False):
    """Only code with no fault planted is compiled to the cache, which halves the time of a short run."""
    cache = {"PYTHONPYCACHEPREFIX": str(copy.parent / "cache"), "PYTHONDONTWRITEBYTECODE": "" if compiling else "1"}
    environment = os.environ | cache | {"PYTHONPATH": str(copy), "COLUMNS": "9999"}
    command = [sys.executable, "-m", "pytest", "-p", "audit.faults", *arguments]
    return subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)


def first_failure(copy, tests, required=True):
    """The test that fails first, or None. The one that checks the list itself would catch every fault."""
    listing = "tests/test_audit.py::test_every_planted_fault_still_applies"
    result = run_pytest(copy, "-x", "-q", "-rfE", "--tb=no", "--deselect", listing, *tests)
    failed = re.search(r"^(?:FAILED|ERROR) (tests/[^\s:]+::\w+)", result.stdout, re.MULTILINE)
    if crashed := result.returncode < 0 and re.search(r'/(tests/\S+)", line \d+ in (test_\w+)', result.stderr):
        return "::".join(crashed.groups())
    if result.returncode and not failed and required:
        sys.exit(f"The tests did not run:\n{result.stdout}{result.stderr}")
    return failed and failed[1]


def catcher(fault, copy, likely, last):
    path = copy / fault.file
    path.write_text(fault.plant(path.read_text("utf-8")), "utf-8")
    try:
        again = last and first_failure(copy, [last], required=False)  # it may have been renamed
        return again or first_failure(copy, fault.tests) or (None if likely else first_failure(copy, []))
    finally:
        shutil.copy2(ROOT / fault.file, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part of a fault's name or file")
    parser.add_argument("--likely", action="store_true")
    parser.add_argument("--list", action="store_true", help="only check that each fault still fits the code")
    options, caught = parser.parse_args(), []
    chosen = [one for one in FAULTS if any(part in one.name or part in one.file for part in options.names or [""])]
    if not chosen:
        parser.error("no fault has such a name")
    for fault in chosen:
        fault.check()
    if options.list:
        print(*(f"{fault.file}: {fault.name}" for fault in chosen), sep="\n")
        return
    CATCHERS.parent.mkdir(parents=True, exist_ok=True)
    catchers = json.loads(CATCHERS.read_text("utf-8")) if CATCHERS.exists() else {}
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT, Path(folder, "project"), ignore=shutil.ignore_patterns(".*", "build", "dist"))
        run_pytest(copy, "--collect-only", compiling=True)
        for fault in chosen:
            title = f"{fault.file}: {fault.name}"
            test = catchers[title] = catcher(fault, copy, options.likely, catchers.get(title))
            CATCHERS.write_text(json.dumps(catchers, indent=1), "utf-8")
            print(f"{title}: {f'caught by {test}' if test else 'SURVIVED'}", flush=True)
            caught += [test] if test else []
        if caught and (broken := first_failure(copy, set(caught))):
            sys.exit(f"{broken} fails with no fault planted, so it shows nothing.")
    print(f"{len(caught)} of {len(chosen)} faults were caught.")
    sys.exit(len(caught) < len(chosen))


if __name__ == "__main__":
    main()
