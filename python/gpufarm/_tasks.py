"""Builds task files."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from signal import Signals
from typing import TYPE_CHECKING, Any, TypedDict, Union

from ._text import (
    argument_line,
    as_duration,
    as_text,
    directive_value,
    encode,
    in_order,
    shell_line,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Command = Union[str, bytes, Iterable[object]]
PathLike = Union[str, "os.PathLike[str]"]


class Options(TypedDict, total=False):
    """The task file's options. None leaves one at its default."""

    name: str | None
    gpus: float | Fraction | None
    gpu_mem: str | None
    gpu_model: str | None
    cores: int | None
    timeout: str | float | timedelta | None
    retries: int | None
    after: TaskRef | str | Iterable[TaskRef | str] | None
    after_any: TaskRef | str | Iterable[TaskRef | str] | None
    priority: int | None
    estimate: str | float | timedelta | None
    dir: PathLike | None
    inputs: PathLike | Iterable[PathLike] | None
    outputs: PathLike | Iterable[PathLike] | None
    warm: bool | None
    signal: str | int | None
    tags: Mapping[str, object] | None


class TaskRef:
    """Stands for a task in after=, after_any=, only=, redo= and cancel()."""

    __slots__ = ("_index", "_tasks", "name")

    def __init__(self, tasks: Tasks, index: int, name: str | None) -> None:
        self._tasks = tasks
        self._index = index
        self.name = name

    def __repr__(self) -> str:
        return f"<task {self._index + 1}: {self.name or 'unnamed'}>"


class Tasks:
    """Tasks in memory, to be added to a running farm."""

    def __init__(self) -> None:
        self._entries: list[str] = []
        self._name_prefix = f"_{os.urandom(4).hex()}_"  # a run's additions share its names

    def add(self, command: Command, **options: Unpack[Options]) -> TaskRef:
        """Adds a task. A string is a shell line; a list is a program and its exact arguments."""
        is_line = isinstance(command, (str, bytes))
        entry = shell_line(as_text(command)) if is_line else argument_line(command)
        settings = options and self._settings(options)
        self._entries.append(f"#GPUFARM task{settings}\n{entry}\n" if settings else f"{entry}\n")
        return TaskRef(self, len(self._entries) - 1, options.get("name"))

    def defaults(self, **options: Unpack[Options]) -> None:
        """Sets options for all later tasks."""
        self._entries.append(f"#GPUFARM defaults{self._settings(options)}\n")

    def barrier(self, *, any: bool = False) -> None:
        """Makes later tasks wait for all earlier ones to succeed or, with any=True, to end."""
        self._entries.append("#GPUFARM barrier any\n" if any else "#GPUFARM barrier\n")

    def __bytes__(self) -> bytes:
        return encode("".join(self._entries))

    def _settings(self, options: Mapping[str, Any]) -> str:
        words = ""
        for option, value in options.items():
            if option not in Options.__optional_keys__:
                raise TypeError(f"unknown task option {option!r}")
            if value is None:
                continue
            if option == "tags":
                words += "".join([_tag(key, tag) for key, tag in value.items()])
            else:
                words += f" {option.replace('_', '-')}={directive_value(self._text(option, value))}"
        return words

    def _text(self, option: str, value: Any) -> str:
        if option in ("after", "after_any"):
            if isinstance(value, (TaskRef, str)):
                return self._name(value)
            return ",".join([self._name(parent) for parent in in_order(value)])
        if option in ("inputs", "outputs") and not isinstance(value, (str, bytes, os.PathLike)):
            return ",".join(map(as_text, in_order(value)))
        if option in ("timeout", "estimate"):
            return as_duration(value)
        if option == "warm" and isinstance(value, bool):
            return "yes" if value else "no"
        if option == "signal" and isinstance(value, int):
            return Signals(value).name
        return as_text(value)

    def _name(self, task: object) -> str:
        """Names a task when another first waits for it, so that the others stay plain lines."""
        if isinstance(task, TaskRef) and task.name is None and task._tasks is self:
            task.name = f"{self._name_prefix}{task._index + 1}"
            entry = self._entries[task._index]
            self._entries[task._index] = f"#GPUFARM task name={task.name}\n{entry}"
        return name_of(task)


class TaskFile(Tasks):
    """Tasks that replace a file, in one step, when their with block ends without an exception."""

    def __init__(self, path: PathLike) -> None:
        super().__init__()
        self.path = Path(path).absolute()
        self._name_prefix = "_"

    def __fspath__(self) -> str:
        return str(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is None:
            self.write()

    def write(self) -> None:
        replace_file(self.path, bytes(self))


def _tag(key: object, value: object) -> str:
    name = as_text(key)
    if "=" in name:
        raise ValueError(f"a tag's key cannot hold '=': {name!r}")
    return " tag." + directive_value(f"{name}={'' if value is None else as_text(value)}")


def name_of(task: object) -> str:
    if isinstance(task, TaskRef) and task.name is None:
        raise ValueError("a task needs name= to be referred to from outside its own file")
    return as_text(task.name if isinstance(task, TaskRef) else task)


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part. Links and permissions stay."""
    path = path.resolve()
    draft = path.with_name(f".gpufarm-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def grid(**axes: object) -> list[dict[str, Any]]:
    """Every combination of the values, the last keyword varying fastest.

    A string, or anything else that is not a collection, is an axis of one value.
    """
    values = [
        in_order(axis)
        if isinstance(axis, Iterable) and not isinstance(axis, (str, bytes))
        else [axis]
        for axis in axes.values()
    ]
    return [dict(zip(axes, point)) for point in itertools.product(*values)]
