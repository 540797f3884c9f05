"""Calls the commands, and turns their failures into exceptions."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from ._tasks import PathLike, name_of
from ._text import as_duration, as_text, in_order

BAD_INPUT = 2
UNFINISHED = 3

_DURATIONS = ("timeout", "grace", "time_limit")
_CHOICES = ("only", "redo", "foreground")


class Error(Exception):
    """A command failed. `status` is its exit status, or None if it could not be started."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class InputError(Error):
    """The options, the tasks or the run were refused, and nothing was done."""


class NotRunningError(Error):
    """No farm took the request, which had no effect."""


def failure(program: str, status: int, said: bytes) -> Error:
    message = said.decode(errors="replace").strip() or f"{program} ended with status {status}"
    if status == BAD_INPUT:
        return InputError(message, status)
    unheard = program == "gpufarm-ctl" and status == UNFINISHED
    return (NotRunningError if unheard else Error)(message, status)


def find(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise Error(f"{program} is not on PATH: load its module, or add its bin folder to PATH")
    return os.path.abspath(path)


def operand(path: PathLike) -> str:
    """A path that no command takes for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def task_word(task: object) -> str:
    """An id, a name or the like, a range of ids, a reference, or a task from results()."""
    if isinstance(task, range) and task.step == 1:
        return f"{task.start}-{task.stop - 1}"
    if isinstance(task, Iterable) and not isinstance(task, (str, bytes)):
        return ",".join(map(task_word, in_order(task)))
    return name_of(getattr(task, "id", task))


def farm_arguments(task_file: PathLike, options: Mapping[str, object]) -> list[str]:
    """cpu_slots=2 is --cpu-slots 2, and fresh=True is --fresh."""
    arguments = []
    for option, value in options.items():
        if value is None or value is False:
            continue
        arguments.append("--" + option.replace("_", "-"))
        if option in _CHOICES:
            arguments.append(task_word(value))
        elif isinstance(value, (list, tuple)):
            arguments.append(",".join(map(as_text, value)))
        elif value is not True:
            is_duration = option in _DURATIONS or option.endswith("_timeout")
            arguments.append(as_duration(value) if is_duration else as_text(value))
    return [*arguments, operand(task_file)]


def call(
    program: str,
    arguments: Sequence[str],
    *,
    stdin: bytes = b"",
    stdout: int | IO[bytes] = subprocess.PIPE,
) -> bytes:
    done = subprocess.run(
        [find(program), *arguments], input=stdin, stdout=stdout, stderr=subprocess.PIPE
    )
    if done.returncode:
        raise failure(program, done.returncode, done.stderr)
    return done.stdout or b""
