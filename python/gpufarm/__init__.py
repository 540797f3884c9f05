"""Writes task files for gpufarm, runs and steers farms, and reads their results.

Everything but the writing is done by the gpufarm commands, which must be on PATH.
"""

from ._commands import Error, InputError, NotRunningError
from ._control import add, cancel, drain, pause, resume
from ._farm import Farm, run, start
from ._logs import follow
from ._results import Attempt, Results, Task, results
from ._slurm import submit
from ._tasks import TaskFile, TaskRef, Tasks, grid

__all__ = [
    "Attempt",
    "Error",
    "Farm",
    "InputError",
    "NotRunningError",
    "Results",
    "Task",
    "TaskFile",
    "TaskRef",
    "Tasks",
    "add",
    "cancel",
    "drain",
    "follow",
    "grid",
    "pause",
    "results",
    "resume",
    "run",
    "start",
    "submit",
]
