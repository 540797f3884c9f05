"""Reads gpufarm-report --json-lines.

A million tasks would be gigabytes as Python objects, so the report stays in a mapped temporary
file, and a task, or its attempts, is decoded when it is asked for.
"""

from __future__ import annotations

import json
import mmap
import re
import tempfile
from array import array
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, overload

from ._commands import Error, InputError, call, operand
from ._farm import patiently
from ._tasks import PathLike

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]

_SCHEMA = 1
_TASK_COLUMNS = ("id", "line", "name", "command", "state", "seconds")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(\.\d*)?([eE][-+]?\d+)?", re.ASCII).fullmatch
_BOOLEANS = {"true": True, "false": False}
_EXACT_IN_A_FLOAT = 2**53

_Sets = dict[str, dict[str, str]]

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
    inputs: Mapping[str, str]
    packages: Mapping[str, str]
    outputs: list[str]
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

    def __init__(self, fields: bytes, attempts: bytes, sets: _Sets) -> None:
        self.__dict__ = _decode(fields.decode())[0]
        self._attempts = attempts
        self._sets = sets

    @cached_property
    def attempts(self) -> list[Attempt]:
        """Oldest first."""
        records = json.loads(self._attempts)
        for record in records:
            for key in ("inputs", "packages"):
                record[key] = self._joined(record[key])
        return [Attempt(pass_=record.pop("pass"), **record) for record in records]

    def _joined(self, parts: list[str | dict[str, str]]) -> Mapping[str, str]:
        """Shares the sets that it names, and keeps them from being changed."""
        shared = [self._sets[part] if isinstance(part, str) else part for part in parts]
        return ChainMap({}, *shared) if shared else {}

    def __repr__(self) -> str:
        return f"<task {self.id} {self.state}: {self.command}>"


def _value_of(text: str | None) -> bool | int | float | str | None:
    if not text:
        return None
    if number := _NUMBER(text):
        return float(text) if number.lastindex else int(text)
    return _BOOLEANS.get(text.lower(), text)


def _tag_column(texts: list[str | None]) -> pandas.Series:
    """Numbers or booleans, unless that would make one value of two, such as 1.1 and 1.10."""
    import pandas

    meanings = {text: _value_of(text) for text in set(texts)}
    distinct = set(meanings.values())
    kinds = {type(value) for value in meanings.values() if value is not None}
    if len(distinct) < len(meanings) or not (kinds == {bool} or kinds <= {int, float}):
        return pandas.Series(texts)
    dtype: str | None = None
    if kinds == {bool}:
        dtype = "boolean" if None in distinct else "bool"
    elif any(isinstance(value, int) and abs(value) > _EXACT_IN_A_FLOAT for value in distinct):
        dtype = "object" if None in distinct or float in kinds else None
    return pandas.Series([meanings[text] for text in texts], dtype=dtype)


class Results(Sequence[Task]):
    """A run's tasks in file order, as they stood when it was read."""

    def __init__(self, report: mmap.mmap) -> None:
        overview = json.loads(report.readline())
        if overview.get("schema") != _SCHEMA:
            raise Error("gpufarm-report is of another version than this package: install its own")
        self.summary: dict[str, Any] = overview["summary"]
        self.slots: list[dict[str, Any]] = overview["slots"]
        self.packages: dict[str, list[str]] = overview["packages"]
        self._sets: _Sets = overview["sets"]
        self._report = report
        lengths = map(len, iter(report.readline, b""))
        self._starts = array("q", accumulate(lengths, initial=report.tell()))

    def __len__(self) -> int:
        return len(self._starts) // 2

    def _task(self, index: int) -> Task:
        start, middle, end = self._starts[2 * index : 2 * index + 3]
        return Task(self._report[start:middle], self._report[middle:end], self._sets)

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

        Each tag is a column, called tag.KEY if its name is taken. It holds numbers or booleans
        if its values are such, and stay distinct as such.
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
        keys = dict.fromkeys(key for own_tags in tags for key in own_tags)
        for key in keys:
            name = key
            while name in frame or (name != key and name in keys):
                name = f"tag.{name}"
            frame[name] = _tag_column([own_tags.get(key) for own_tags in tags])
        return frame


def results(run: PathLike) -> Results:
    """Reads a finished, killed or live run, named by its task file, run directory or Farm."""
    with tempfile.TemporaryFile() as file:
        arguments = ["--json-lines", operand(run)]
        patiently(run, InputError, lambda: call("gpufarm-report", arguments, stdout=file))
        return Results(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
