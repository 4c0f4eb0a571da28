"""A PostgreSQL server of our own, on a Unix socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def programs() -> Path | None:
    """The folder of the server's programs: on the PATH, as from conda-forge, or where Debian has them."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def server() -> Iterator[str]:
    """Yields the folder of its socket. The superuser is `postgres`, and every other role needs its password."""
    user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root

    def run(program: str, *arguments: str) -> None:
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        if user:
            shutil.chown(folder, user)
        run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8")
        Path(folder, "data/pg_hba.conf").write_text("local all postgres trust\nlocal all all scram-sha-256\n")
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-k {folder} -c listen_addresses= -c fsync=off")
        try:
            yield folder
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
