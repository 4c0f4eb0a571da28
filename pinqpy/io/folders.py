"""Files that are not a table's current rows: a job's unfinished work, and the old versions that table formats keep."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from pinqpy.errors import DataError

UNFINISHED = re.compile(r"_temporary|_(task_)?tmp\..*|__magic.*|_impala_insert_staging|\.(spark|hive)-staging.*")
"""The folders in which Spark, Hadoop, Hive and Impala write before they commit."""
LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "metadata": "an Iceberg table",
}
"""The folders that say which of the files beside and below them are current."""
_ICEBERG = re.compile(r"\.metadata\.json(\.gz)?$")


def refuse_stale(files: Iterable[str | os.PathLike[str]], filesystem: Any = None) -> None:
    """A stale file repeats a person's rows, or keeps one who was deleted. So every folder above a file is looked at."""
    from pyarrow import fs  # slow to import

    filesystem, paths = filesystem or fs.LocalFileSystem(), [os.fspath(file) for file in files]
    while isinstance(filesystem, fs.SubTreeFileSystem):
        filesystem, paths = filesystem.base_fs, [filesystem.base_path + path for path in paths]
    if filesystem.type_name == "local":
        paths = [form(path) for path in paths for form in (os.path.abspath, os.path.realpath)]
    homes = map(PurePath, set(map(os.path.dirname, paths)))
    for folder in sorted({folder for home in homes for folder in (home, *home.parents) if folder.name}):
        if UNFINISHED.fullmatch(folder.name):
            raise DataError(f"{folder} holds a job's unfinished work, which can repeat rows. Leave its files out.")
        for name, layout in LOGS.items():
            log = (folder / name).as_posix()
            try:
                found = filesystem.get_file_info(log).type == fs.FileType.Directory
                if found and name == "metadata":
                    found = any(_ICEBERG.search(file.path) for file in filesystem.get_file_info(fs.FileSelector(log)))
            except OSError:  # a folder above the data need not be open to us
                continue
            if found:
                remedy = (
                    "Give the path of that folder itself."
                    if name in ("_delta_log", "metadata") and filesystem.type_name == "local"
                    else "Read its current rows with that format's own library, and save them in another folder."
                )
                raise DataError(f"{folder} is {layout}, whose files also hold old and deleted rows. {remedy}")
