"""Runs the same tasks cold and then with --preload."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

# Compared with os.getpid(), this tells a task whether it was forked.
HEAVY = "import os\nPID = os.getpid()\n"

# Such variables as PYTHONUNBUFFERED would hide differences.
NEEDED = ("PATH", "HOME", "SLURM_CONF", "SAN_OPTIONS", "STANDIN_GPUS", "RUN_AS_ROOT", "_CONFIRM")


@dataclass
class Result:
    output: str
    ending: tuple
    warm: bool
    reason: Optional[str]


def create(farm, files):
    for name, text in files.items():
        (farm / name).parent.mkdir(parents=True, exist_ok=True)
        (farm / name).write_text(textwrap.dedent(text))


def results(farm, *options, slots=2, env=None):
    """The latest attempt of each task. 'python' is the one that runs the tests."""
    farm.env = {name: value for name, value in farm.env.items() if name.endswith(NEEDED)}
    path = f"{Path(sys.executable).parent}:{farm.env['PATH']}"
    farm.run("--fresh", *options, slots=slots, status=None, env={"PATH": path, **(env or {})})
    found = []
    for task in farm.tasks():
        attempt = task["attempts"][-1]
        log = attempt["log"] and farm / "tasks.txt.run" / attempt["log"]
        found.append(
            Result(
                output=log.read_text(errors="replace") if log else "",
                ending=(attempt["outcome"], attempt["exit_code"], attempt["signal"]),
                warm="warm" in attempt["flags"],
                reason=attempt["cold_reason"],
            )
        )
    return found


def cold_and_warm(farm, modules, *lines, **keywords):
    farm.write(*lines)
    cold = results(farm, **keywords)
    return list(zip(cold, results(farm, "--preload", modules, **keywords)))


def assert_equal_and_warm(cold, warm):
    assert (warm.warm, warm.reason) == (True, None), warm.reason
    assert (warm.output, warm.ending) == (cold.output, cold.ending), (cold, warm)
    assert cold.output or cold.ending[0] != "done"


def assert_equal_and_cold(cold, warm, reason):
    assert not warm.warm
    assert reason in warm.reason, warm
    assert (warm.output, warm.ending) == (cold.output, cold.ending), (cold, warm)
