"""Reads gpufarm-report's JSON.

A million tasks would be gigabytes as Python objects, so the report stays in a mapped temporary
file, and a task, or its attempts, is decoded when it is asked for.
"""

from __future__ import annotations

import json
import mmap
import re
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, overload

from ._commands import Error, InputError, call, operand
from ._farm import patiently
from ._tasks import PathLike

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]

_SCHEMA = 1

# Quotes are escaped inside strings and tags' values are strings, so these match nothing else.
_TASKS = b',"tasks":['
_TASK_START = re.compile(rb'\{"id":\d')
_ATTEMPTS = ',"attempts":['

_TASK_COLUMNS = ("id", "line", "name", "command", "state", "seconds")
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?|"

_decode = json.JSONDecoder().raw_decode


class Attempt(SimpleNamespace):
    """One run of a task, with every field that the report gives. The unmeasured ones are None."""

    pass_: int
    repeat: int
    outcome: str
    host: str
    slot: int
    gpus: list[str]
    cpus: str | None
    start: float | None
    seconds: float | None
    exit_code: int | None
    signal: int | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    log: str | None


class Task:
    """A task, with every field that the report gives."""

    id: int
    line: int
    name: str | None
    command: str
    state: str
    seconds: float | None
    tags: dict[str, str]

    def __init__(self, text: str) -> None:
        fields, _, attempts = text.partition(_ATTEMPTS)
        self.__dict__ = _decode(fields + "}")[0]
        self._attempts = attempts

    @cached_property
    def attempts(self) -> list[Attempt]:
        """Oldest first."""
        records = _decode("[" + self._attempts)[0]
        return [Attempt(pass_=record.pop("pass"), **record) for record in records]

    def __repr__(self) -> str:
        return f"<task {self.id} {self.state}: {self.command}>"


class Results(Sequence[Task]):
    """A run's tasks in file order, as they stood when it was read."""

    def __init__(self, report: mmap.mmap) -> None:
        tasks = report.find(_TASKS)
        overview = json.loads(report[:tasks] + b"}") if tasks > 0 else {}
        if overview.get("schema") != _SCHEMA:
            raise Error("gpufarm-report is of another version than this package: install its own")
        self.summary: dict[str, Any] = overview["summary"]
        self.slots: list[dict[str, Any]] = overview["slots"]
        self._report = report
        self._starts = array("q", map(re.Match.start, _TASK_START.finditer(report, tasks)))
        self._starts.append(len(report))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def _task(self, index: int) -> Task:
        return Task(self._report[self._starts[index] : self._starts[index + 1]].decode())

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        chosen = range(len(self))[index]
        return self._task(chosen) if isinstance(chosen, int) else list(map(self._task, chosen))

    def __iter__(self) -> Iterator[Task]:
        return map(self._task, range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} tasks: {self.summary['done']} done, {self.summary['failed']} failed>"

    def to_dataframe(self, *, attempts: bool = False) -> pandas.DataFrame:
        """One row for each task or, with attempts=True, for each attempt. Needs pandas.

        Each tag is a column, called tag.KEY if its name is taken, and numeric if its values are.
        """
        import pandas

        rows: list[dict[str, Any]] = []
        tags: list[dict[str, str]] = []
        for task in self:
            row = {column: getattr(task, column) for column in _TASK_COLUMNS}
            own = [{**row, **vars(attempt)} for attempt in task.attempts] if attempts else [row]
            rows += own
            tags += [task.tags] * len(own)
        frame = pandas.DataFrame(rows, columns=None if rows else _TASK_COLUMNS)
        frame["seconds"] = frame["seconds"].astype(float)
        for key, column in pandas.DataFrame(tags).items():
            is_numeric = column.dropna().str.fullmatch(_NUMBER).all()
            name = f"tag.{key}" if key in frame else key
            frame[name] = pandas.to_numeric(column) if is_numeric else column
        return frame


def results(run: PathLike) -> Results:
    """Reads a finished, killed or live run, named by its task file, run directory or Farm."""
    with tempfile.TemporaryFile() as file:
        arguments = ["--json", operand(run)]
        patiently(run, InputError, lambda: call("gpufarm-report", arguments, stdout=file))
        return Results(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
