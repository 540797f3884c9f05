#!/usr/bin/env python3
"""Searches for the best learning rate, adding each round of trials from the last one's results.

    python adaptive_search.py                  on this host's GPUs
    python adaptive_search.py --cpu-slots 2    a rehearsal without any

Added tasks belong to the run, so an interrupted search goes on where it stopped. Replace the
stand-in with a program whose last line of output is its loss.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

import gpufarm

TRAIN = [sys.executable, "-c", "import sys, math; print(math.log(float(sys.argv[1]) / 3e-4) ** 2)"]
ROUNDS = 5
POLL_SECONDS = 0.2


def add_trials(tasks: gpufarm.Tasks, rates: list[float], number: int) -> None:
    for rate in rates:
        tasks.add([*TRAIN, rate], tags={"lr": rate, "round": number})


def finished_trials(farm: gpufarm.Farm, at_least: int) -> gpufarm.Results:
    while True:
        trials = gpufarm.results(farm)
        busy = any(trial.state in ("pending", "running") for trial in trials)
        if len(trials) >= at_least and not busy:
            return trials
        if not farm.running:
            sys.exit(farm.wait())
        time.sleep(POLL_SECONDS)


def loss(trial: gpufarm.Task) -> float:
    log = trial.attempts[-1].log if trial.state == "done" else None
    return float(Path(log).read_text().split()[-1]) if log else float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-slots", type=int)
    arguments = parser.parse_args()

    with gpufarm.TaskFile("search.txt") as tasks:
        add_trials(tasks, [1e-5, 1e-3, 1e-1], 1)

    with gpufarm.start(tasks, keep_alive=True, cpu_slots=arguments.cpu_slots) as farm:
        trials = finished_trials(farm, at_least=3)
        while True:
            best = float(min(trials, key=loss).tags["lr"])
            number = max(int(trial.tags["round"]) for trial in trials)
            print(f"round {number}: the best learning rate is {best:.3g}")
            if number == ROUNDS:
                break
            step = 100 ** (0.5**number)
            more = gpufarm.Tasks()
            add_trials(more, [best / step, best * step], number + 1)
            gpufarm.add(farm, more)
            trials = finished_trials(farm, at_least=len(trials) + 2)


if __name__ == "__main__":
    main()
