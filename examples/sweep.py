#!/usr/bin/env python3
"""A grid of runs after one preparation step, and a table of their timings.

    python sweep.py                  on this host's GPUs
    python sweep.py --cpu-slots 2    a rehearsal without any

Run it again and the finished runs are skipped. Replace the two stand-ins with your own programs.
"""

import argparse
import sys

import gpufarm

PREPARE = "seq 100 > data.txt"
TRAIN = [sys.executable, "-c", "import sys; print(len(open('data.txt').read()), *sys.argv[1:])"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-slots", type=int)
    arguments = parser.parse_args()

    with gpufarm.TaskFile("sweep.txt") as tasks:
        tasks.defaults(timeout="10m", retries=1)
        prepare = tasks.add(PREPARE, name="prepare", gpus=0)
        for p in gpufarm.grid(lr=[1e-3, 1e-4], seed=range(3)):
            tasks.add([*TRAIN, "--lr", p["lr"], "--seed", p["seed"]], after=prepare, tags=p)

    status = gpufarm.run(tasks, cpu_slots=arguments.cpu_slots)

    for task in gpufarm.results(tasks):
        if task.tags:
            print(f"lr={task.tags['lr']:<7} seed={task.tags['seed']} {task.state} {task.seconds}")
    return status


if __name__ == "__main__":
    sys.exit(main())
