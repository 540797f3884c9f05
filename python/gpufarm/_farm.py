"""Runs a farm as a child of this process."""

from __future__ import annotations

import collections
import contextlib
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, TypeVar

from ._commands import (
    BAD_INPUT,
    UNFINISHED,
    Error,
    NotRunningError,
    call,
    failure,
    farm_arguments,
    find,
    operand,
)
from ._tasks import PathLike
from ._text import as_text

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

_LINES_KEPT = 200
_RETRY_SECONDS = 0.02


class Farm:
    """A farm in the background. It can be passed wherever a run is expected.

    Its with block waits for it at the end, first draining it if it was kept alive. An exception
    stops it instead, leaving the run to be resumed.
    """

    def __init__(self, command: Sequence[str], run: str, kept_alive: bool) -> None:
        self._run = os.path.abspath(run)
        self._kept_alive = kept_alive
        self._said: collections.deque[bytes] = collections.deque(maxlen=_LINES_KEPT)

        # A terminal gets the progress display; a notebook only sees what passes through Python.
        stderr = None if sys.stderr.isatty() else subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr)
        self._relay = threading.Thread(target=self._pass_on, args=[self._process.stderr])
        self._relay.daemon = True
        self._relay.start()

    def _pass_on(self, pipe: IO[bytes] | None) -> None:
        if pipe is not None:
            with pipe:
                for line in pipe:
                    self._said.append(line)
                    print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def __fspath__(self) -> str:
        return self._run

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        """Returns 0 if every task succeeded, 1 if some did not, or 3 if the run is unfinished."""
        try:
            status = self._process.wait()
        except KeyboardInterrupt:
            self.stop()
            raise
        self._relay.join()
        if status == BAD_INPUT or not 0 <= status <= UNFINISHED:
            raise failure("gpufarm", status, b"".join(self._said))
        return status

    def stop(self) -> None:
        """Gives running tasks their grace period, and waits for the farm to end."""
        self._process.terminate()
        self._process.wait()
        self._relay.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            if exception_type is None:
                if self._kept_alive:
                    with contextlib.suppress(NotRunningError):  # drained already
                        control(self, "drain")
                self.wait()
        finally:
            self.stop()


def patiently(run: PathLike, too_early: type[Error], action: Callable[[], T]) -> T:
    """Repeats an action on a Farm that is still starting, and raises the farm's own failure."""
    if isinstance(run, Farm):
        while run.running:
            with contextlib.suppress(too_early):
                return action()
            time.sleep(_RETRY_SECONDS)
        run.wait()
    return action()


def control(run: PathLike, *request: str, stdin: bytes = b"") -> None:
    arguments = [operand(run), *request]
    patiently(run, NotRunningError, lambda: call("gpufarm-ctl", arguments, stdin=stdin))


def _command(
    task_file: PathLike, launcher: Sequence[object], options: Mapping[str, object]
) -> list[str]:
    prefix = shlex.split(launcher) if isinstance(launcher, str) else map(as_text, launcher)
    return [*prefix, find("gpufarm"), *farm_arguments(task_file, options)]


def _run_in_foreground(command: Sequence[str]) -> int:
    with subprocess.Popen(command) as process:
        while process.returncode is None:
            with contextlib.suppress(KeyboardInterrupt):  # the task has had it too, and decides
                process.wait()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def start(task_file: PathLike, *, launcher: Sequence[object] = (), **options: object) -> Farm:
    """Starts gpufarm in the background. The arguments are those of run()."""
    if options.get("foreground") is not None:
        raise TypeError("foreground= goes with run()")
    command = _command(task_file, launcher, options)
    run_dir = as_text(options.get("run_dir") or task_file)
    return Farm(command, run_dir, bool(options.get("keep_alive")))


def run(task_file: PathLike, *, launcher: Sequence[object] = (), **options: object) -> int:
    """Runs gpufarm here, or under a launcher such as "srun". Keywords are the command's options.

    Returns 0 if every task succeeded, 1 if some did not, or 3 if the run is unfinished.
    Raises InputError if nothing ran, and Error if the farm itself failed.
    With foreground=, returns that task's own status.
    """
    if options.get("foreground") is not None:
        return _run_in_foreground(_command(task_file, launcher, options))
    return start(task_file, launcher=launcher, **options).wait()
