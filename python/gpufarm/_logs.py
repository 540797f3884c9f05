"""Follows a task's output."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator

from ._commands import failure, find, operand, task_word
from ._farm import Farm
from ._results import Task, results
from ._tasks import PathLike, TaskRef


def follow(
    run: PathLike, task: int | str | TaskRef | Task, *, attempt: int | None = None
) -> Iterator[str]:
    """Yields a task's lines as it prints them, until it has ended. Waits for it to start."""
    if isinstance(run, Farm):
        results(run)  # waits for the farm to start
    command = [find("gpufarm-report"), "--follow", "--log", task_word(task), operand(run)]
    if attempt is not None:
        command += ["--attempt", str(attempt)]
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=said, encoding="utf-8", errors="replace"
        ) as process,
    ):
        try:
            yield from process.stdout or ()
            process.wait()
        finally:
            process.kill()
        if process.returncode:
            said.seek(0)
            raise failure("gpufarm-report", process.returncode, said.read())
