"""The files that a path, a folder or a glob stands for. None may be left out in silence, or hide another."""

import glob
import os
import re
from pathlib import Path

from pinqpy.errors import DataError
from pinqpy.io.folders import UNFINISHED


def names_in(pattern: Path) -> list[str]:
    return list(map(str, find(pattern)[1]))


def find(path: Path) -> tuple[Path, list[Path]]:
    """The deepest folder that `path` names outright, and the files."""
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    _refuse_two_meanings(path)
    if path.is_file():
        return root, [path]
    if path.is_dir():
        # Names that start with . or _ are the markers and unfinished work of Spark and its like.
        found = [file for file in path.rglob("*") if not any(p[0] in "._" for p in file.relative_to(path).parts)]
    else:
        found = _matches(root, path.relative_to(root))
    # Both ways of listing pass over a folder that they cannot read. Each Linux volume has one, which holds no rows.
    searched = [folder for above in path.relative_to(root).parents for folder in _matches(root, above)]
    for folder in (root, *searched, *found):
        if folder.name != "lost+found" and folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
            raise DataError(f"the folder {folder} cannot be read. Allow that, or leave it out with a glob.")
    # A link to rows that would not be read stays, so that it is an error and they are not left out in silence.
    found = [file for file in found if file.is_file() or not file.exists() or (path.is_dir() and _leaves(file, path))]
    # Excel keeps ~$NAME.xlsx beside a workbook that is open.
    return root, sorted(file for file in found if not re.fullmatch(r"~\$.*\.xls.?", file.name))


def _refuse_two_meanings(path: Path) -> None:
    """A name that exists is taken as it stands. So one person's file named *.csv would hide all that the glob finds."""
    for own in (path, *path.parents):
        is_both = glob.escape(own.name) != own.name and own.exists()
        if is_both and (others := {*glob.glob(own.name, root_dir=own.parent)} - {own.name}):
            raise DataError(f"{own} exists, and is also a glob that finds {min(others)!r}. Rename it.")


def _matches(root: Path, pattern: Path) -> list[Path]:
    names = map(Path, glob.glob(str(pattern), root_dir=root, recursive=True))
    return [root / name for name in names if not any(map(UNFINISHED.fullmatch, name.parts))]


def _leaves(link: Path, folder: Path) -> bool:
    return not link.resolve().is_relative_to(folder.resolve())
