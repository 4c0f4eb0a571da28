"""Runs a page's code blocks in order, as a reader would in one terminal at the project's root."""

import doctest
import io
import os
import pty
import re
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from markdown_it import MarkdownIt

from pinqpy.io.dataset import load

ROOT = Path(__file__).parent.parent
PORT = "8731"
"""Stands for the free port that the page's server gets."""
PATIENCE = 120
PROMPTED = re.compile(r"^(pinqpy[^>\n]*> | *\.\.\.> )(.*\n)", re.MULTILINE)
NUMBER = r"-?\d[\d,]*(?:\.\d+)?"
NOISY = re.compile(rf"{NUMBER} (?:± {NUMBER}|\[{NUMBER}, {NUMBER}\])")
NOISY_JSON = re.compile(r'"rows":.*?"cost":')


def steady(output):
    """Without the digits of answers, their margins and their coverage, and the widths that follow from them."""
    output = NOISY_JSON.sub(lambda rows: re.sub(r"-?\d+(\.\d+)?", "#", rows[0]), " ".join(output.split()))
    output = re.sub(r"they cover (nearly all|about \d+%)", "they cover #", output)
    return re.sub("─+", "─", NOISY.sub("# ± #", output))


def compare(shown, real):
    assert steady(shown) == steady(real), f"The page shows:\n{shown}\nThe output is:\n{real}"


class _Steady(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return steady(want) == steady(got)


def nginx_block():
    [block] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/server.md").read_text("utf-8"), re.DOTALL)
    return block


def terminal_environment(folder):
    """`pinqpy` and `python` are this project's. `make` only checks its target, and pip reaches no network."""
    (folder / "pinqpy").write_text('#!/bin/sh\nexec python -m pinqpy "$@"\n')
    (folder / "pinqpy").chmod(0o755)
    return {
        "PATH": os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "MAKEFLAGS": "--dry-run",
        "PIP_NO_INDEX": "1",
        "no_proxy": "*",
    }


class Reader(ExitStack):
    """Its methods named `run_*` are the kinds of block that a page may have."""

    def __init__(self, environment):
        super().__init__()
        self._environment = environment | {"HOME": os.getcwd()}  # for the shell's history
        self._names, self._printed, self._port = {"__name__": "__main__"}, None, "0"

    def read(self, page):
        for block in MarkdownIt().parse(page):
            is_diagram = not block.info and re.search("[┌┐└┘├┤┼]", block.content)
            if block.type in ("fence", "code_block") and not is_diagram:
                run = getattr(self, f"run_{block.info}", None)
                assert run, f"The block at line {block.map[0] + 1} is of no kind that the tests run: {block.info!r}"
                self._printed = run(block.content)

    def run_python(self, code):
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(self._here(code), "<page>", "exec"), self._names)
        return printed.getvalue()

    def run_pycon(self, session):
        test, failures = doctest.DocTestParser().get_doctest(self._here(session), self._names, "page", None, 0), []
        tried = doctest.DocTestRunner(_Steady(), verbose=False).run(test, out=failures.append, clear_globs=False)
        assert tried.attempted and not tried.failed, "".join(failures)
        self._names |= test.globs

    def run_text(self, shown):
        assert self._printed is not None, "A text block shows the output of the python or sh block before it."
        compare(self._here(shown), self._printed)

    def run_toml(self, text):
        """A dataset file, which is saved under the name in its first line."""
        path = Path(re.match(r"# (\w+\.toml)\n", text)[1])
        path.write_text(text, "utf-8")
        for table in load(path).tables:
            table.source.read_public()

    def run_nginx(self, block):
        """The proxy's tests run it, with a server behind it."""
        assert block == nginx_block()

    def run_sh(self, script, stdin=subprocess.DEVNULL):
        process = self._start(f"{script}\nenv -0 > .exported", stdin)
        printed, _ = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, f"{script}\n{printed}"
        exported = dict(pair.split("=", 1) for pair in Path(".exported").read_text().split("\0")[:-1])
        os.environ.update({name: exported[name] for name in re.findall(r"\bexport (\w+)=", script)})
        return printed

    def run_console(self, session):
        before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*\n)", session, flags=re.MULTILINE)
        assert not before, "A console block starts with $ and a command."
        for command, shown in zip(steps[::2], steps[1::2], strict=True):
            if command.endswith("&\n"):
                printed = self._serve(command.removesuffix("&\n"))
            else:
                printed = self._type(command, "".join(typed for _, typed in PROMPTED.findall(shown)))
            compare(self._here(PROMPTED.sub(r"\1", shown)), printed)

    def _type(self, command, typed):
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:
            keys.write(typed.encode() + b"\x04")
            return self.run_sh(command, stdin)

    def _serve(self, command):
        assert f"--port {PORT}" in command, "Only a server runs in the background."
        self._port = "0"
        line = self._start(f"exec {command}", subprocess.DEVNULL).stdout.readline()
        assert "//127.0.0.1:" in line, line
        self._port = line.rpartition(":")[2].strip()
        return line

    def _start(self, script, stdin):
        command = ["bash", "-e", "-o", "pipefail", "-c", self._here(script)]
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(command, env=os.environ | self._environment, encoding="utf-8", **streams)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _here(self, text):
        return re.sub(rf"(?<=--port ){PORT}|(?<=:){PORT}", self._port, text)
