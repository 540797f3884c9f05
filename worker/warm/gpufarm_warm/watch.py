"""Observes what importing the modules depends on."""

from __future__ import annotations

import builtins
import functools
import io
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from . import files

GETENV_LOG = "GPUFARM_GETENV_LOG"  # read by interpose.c

# These go through the whole environment, but only for their own settings. PyTorch imports tqdm.
SETTINGS_PREFIXES = {
    "/tqdm/utils.py": "TQDM_",
    "/fsspec/config.py": "FSSPEC_",
    "/dask/config.py": "DASK_",
    "/numba/core/config.py": "NUMBA_",
}

# This goes through sys.argv, but only for use in TensorFlow's own tests.
HARMLESS_ARGUMENT_READER = "/tensorflow/python/distribute/multi_process_lib.py"


def _caller() -> str:
    """Looks past the standard library for the file on whose behalf this is running."""
    frame = sys._getframe().f_back
    while frame:
        path = frame.f_code.co_filename
        is_helper = os.path.dirname(path) == os.path.dirname(__file__) or files.is_standard(path)
        if not is_helper or frame.f_code.co_name == "<module>":
            return path
        frame = frame.f_back
    return ""


class _Arguments(list[str]):
    """Stands in for sys.argv, and notes which parts of it are read."""

    read_script = False
    read_rest = False

    def __getitem__(self, index: Any) -> Any:
        self.read_script = True
        self.read_rest |= index != 0
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.read_rest |= not _caller().endswith(HARMLESS_ARGUMENT_READER)
        return super().__iter__()

    def __len__(self) -> int:
        self.read_rest |= files.is_own(_caller())
        return super().__len__()

    def __contains__(self, item: object) -> bool:
        self.read_rest = True
        return super().__contains__(item)


class Watch(ExitStack):
    """While entered, records the variables, files and randomness that Python code uses."""

    def __init__(self, script: str, scratch_fd: int) -> None:
        super().__init__()
        self._scratch_fd = scratch_fd
        self.variables: set[str] = set()  # names; prefixes, which end in "_"; and "*" for all
        self.arguments = _Arguments([script])
        self.read_files: set[str] = set()
        self.missing_modules: set[str] = set()
        self.entropy: set[int] = set()
        self.seeded: dict[random.Random, bool] = {}
        self.made_unique_value = False
        self._listed_names: dict[int, object] = {}  # by identity, which a literal lacks
        self._listed_ports: list[object] = []

    def __enter__(self) -> Watch:
        self._watch_native_getenv()
        self._watch_environment()
        self._watch_randomness()
        self._spy(builtins, "open", self._note_file)
        self._spy(io, "open", self._note_file)
        self._replace(sys, "argv", self.arguments)
        finder: Any = self
        sys.meta_path.append(finder)
        self.callback(lambda: sys.meta_path.remove(finder))
        return self

    def find_spec(self, name: str, *_: object) -> None:
        """As the last finder, this is asked only for what no other could find."""
        self.missing_modules.add(name)

    def kept_environment_copy(self) -> bool:
        """Whether a value from a listing of os.environ is still held by someone else."""
        self._listed_ports.append(object())
        *counts, unshared = (sys.getrefcount(value) for value in self._listed_ports)
        return any(count > unshared for count in counts)

    def _replace(self, owner: object, name: str, value: object) -> None:
        original = getattr(owner, name)
        setattr(owner, name, value)

        @self.callback
        def restore() -> None:
            if getattr(owner, name) is value:
                setattr(owner, name, original)

    def _spy(self, owner: object, name: str, note: Callable[..., object]) -> None:
        """Calls note(result, *arguments) after each call. Modules may keep the replacement."""
        original = getattr(owner, name)
        watching = [True]
        self.callback(watching.clear)

        @functools.wraps(original)
        def spy(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            if watching:
                note(result, *arguments, *keywords.values())
            return result

        self._replace(owner, name, spy)

    def _note_file(self, file: Any, *_: object) -> None:
        name = getattr(file, "name", None)
        if isinstance(name, str) and not file.writable():
            path = os.path.abspath(name)
            if not path.startswith(("/proc/", "/sys/", "/dev/")):
                self.read_files.add(path)

    def _watch_environment(self) -> None:
        mapping: Any = type(os.environ)
        get, iterate = mapping.__getitem__, mapping.__iter__

        def watched_get(environ: object, name: Any) -> object:
            if id(name) not in self._listed_names:
                self.variables.add(os.fsdecode(name))
                return get(environ, name)
            value = get(environ, name)
            if name == "MASTER_PORT":
                self._listed_ports.append(value)
            return value

        def watched_iterate(environ: object) -> Iterator[object]:
            self.variables.add(SETTINGS_PREFIXES.get(_caller().rpartition("-packages")[2], "*"))
            for name in iterate(environ):
                self._listed_names[id(name)] = name
                yield name

        self._replace(mapping, "__getitem__", watched_get)
        self._replace(mapping, "__iter__", watched_iterate)
        for function in "putenv", "unsetenv":
            self._spy(os, function, lambda _, name, *__: self.variables.add(os.fsdecode(name)))

    def _watch_native_getenv(self) -> None:
        os.ftruncate(self._scratch_fd, 0)
        os.putenv(GETENV_LOG, f"/proc/{os.getpid()}/fd/{self._scratch_fd}")

        @self.callback
        def collect() -> None:
            os.unsetenv(GETENV_LOG)
            self.variables.update(os.fsdecode(files.contents(self._scratch_fd)).split("\0"))
            os.close(self._scratch_fd)

    def _watch_randomness(self) -> None:
        def note_seed(
            _: object, generator: random.Random, seed: object = None, *__: object
        ) -> None:
            self.seeded[generator] = seed is not None

        def note_unique_value(*_: object) -> None:
            self.made_unique_value |= files.is_own(_caller())

        shared = random.seed.__self__  # type: ignore[attr-defined]
        self._spy(random.Random, "seed", note_seed)
        self._spy(random, "seed", lambda _, *arguments: note_seed(None, shared, *arguments))
        self._spy(random, "_urandom", lambda data, _: self.entropy.add(int.from_bytes(data, "big")))
        for owner, name in (os, "urandom"), (tempfile, "mkdtemp"), (tempfile, "mkstemp"):
            self._spy(owner, name, note_unique_value)
