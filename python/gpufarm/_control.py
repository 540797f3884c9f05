"""Steers a running farm. A run is named by its task file, its run directory or its Farm."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ._commands import operand, task_word
from ._farm import control
from ._tasks import Command, Options, PathLike, Tasks

if TYPE_CHECKING:
    from typing_extensions import Unpack


def add(
    run: PathLike, tasks: Command | Tasks | os.PathLike[str], **options: Unpack[Options]
) -> None:
    """Adds one command with its options, a batch of Tasks, or the task file at a Path."""
    if not isinstance(tasks, (Tasks, os.PathLike)):
        command, tasks = tasks, Tasks()
        tasks.add(command, **options)
    elif options:
        raise TypeError("options go with a single command")
    if isinstance(tasks, Tasks):
        control(run, "add", "-", stdin=bytes(tasks))
    else:
        control(run, "add", operand(tasks))


def cancel(run: PathLike, *tasks: object) -> None:
    """Cancels tasks, named as for only=, ending those that are running."""
    if tasks:
        control(run, "cancel", *map(task_word, tasks))


def pause(run: PathLike) -> None:
    """Starts no more tasks until resume(); running ones go on."""
    control(run, "pause")


def resume(run: PathLike) -> None:
    """Undoes pause()."""
    control(run, "resume")


def drain(run: PathLike) -> None:
    """Lets the queue finish, and then ends the farm."""
    control(run, "drain")
