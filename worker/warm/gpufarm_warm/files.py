"""Where modules come from, and whether they are still what was read."""

from __future__ import annotations

import os
import sys
from array import array
from collections.abc import Collection
from importlib.machinery import PathFinder

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
MISSING = -1  # which no hash is


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_standard(path: str) -> bool:
    return not is_installed(path) and (path.startswith((STANDARD_LIBRARY, "<")) or "/" not in path)


def is_own(path: str) -> bool:
    """Whether a file is the user's, as opposed to Python's or an installed package's."""
    return not is_installed(path) and not is_standard(path)


def file_of(module: object) -> str:
    """Reads past __getattr__, which would wake a lazy module."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return path if isinstance(path, str) else ""


def shown(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def contents(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


def _version(path: str, distrusted_ns: range = range(0)) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return MISSING
    if status.st_mtime_ns in distrusted_ns:
        return MISSING
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))


class Versions:
    """Files as they were at one moment. One written while it was being read counts as changed."""

    def __init__(self, paths: Collection[str], reading_ns: range = range(0)) -> None:
        # Packed, because a fork copies a page of memory for each old object that it touches.
        self._paths = "\0".join(paths)
        self._versions = array("q", (_version(path, reading_ns) for path in paths))

    def changed(self) -> str | None:
        files = zip(self._paths.split("\0"), self._versions)
        return next((path for path, old in files if _version(path) != old), None)


def shadowing_file(origins: dict[str, str]) -> str | None:
    """A file of the user's that an import would now find in place of the one that was loaded.

    'origins' has the file of each top-level module, and "" for those that were sought in vain.
    """
    for folder in sys.path:
        if not is_own(os.path.abspath(folder) + os.sep) or not os.path.isdir(folder):
            continue
        for name in origins.keys() & {entry.partition(".")[0] for entry in os.listdir(folder)}:
            spec = PathFinder.find_spec(name)
            if spec and spec.origin and spec.origin != origins[name]:
                return spec.origin
    return None
