"""Times commands in the current folder."""

import json
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from harness import clean_environment

# A user's own GPU and thread settings apply to gpufarm and its peers alike.
ENV = {**os.environ, **clean_environment()}
MPIRUN = "mpirun --oversubscribe -n"


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def cost(command, status=0, env=None):
    """Runs a shell line. The peak is that of its largest process."""
    with open("bench.out", "w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            ["sh", "-c", command],
            env={**ENV, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        output.seek(0)
        text = output.read()
    if status not in (None, process.returncode):
        raise SystemExit(f"{command}: exit {process.returncode}\n{text[-2000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, text)


def write(lines, name="tasks.txt"):
    """Starts afresh with these tasks."""
    forget(name)
    with open(name, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def forget(name="tasks.txt"):
    shutil.rmtree(f"{name}.run", ignore_errors=True)


def farm(options="--cpu-slots 2", launcher="", **keywords):
    return cost(f"{launcher} gpufarm --quiet {options} tasks.txt", **keywords)


def first_pass(*arguments, **keywords):
    forget()
    return farm(*arguments, **keywords)


def report():
    cost("gpufarm-report --json tasks.txt > report.json")
    return json.loads(Path("report.json").read_text())


def latest_attempts():
    return [task["attempts"][-1] for task in report()["tasks"]]


def end(attempt):
    return attempt["start"] + attempt["seconds"]


def span(attempts):
    """From the first start to the last end."""
    return max(map(end, attempts)) - min(attempt["start"] for attempt in attempts)


def medians(contestants, rounds=3):
    """Each in turn, several times over, so that a drifting machine favours none."""
    results = [{name: run() for name, run in contestants.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in contestants}


def show(label, value):
    print(f"  {label:<58} {value}", flush=True)
