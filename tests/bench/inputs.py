"""What it costs to know that results are current."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

from harness import SLOW_DISK
from measure import cost, farm, first_pass, latest_attempts, medians, show, span, write
from scale import MILLION, show_cost, simulate

SLOW = {"LD_PRELOAD": str(SLOW_DISK), "SLOW_DISK_MS": "20", "SLOW_DISK_PATH": "data/"}
DISKS = {"": {}, ", 20 ms slower": SLOW}
SHARED = " ".join(f"data/shared{i}.yaml" for i in range(10))
TASKS = 4000
JOURNAL = Path("tasks.txt.run/journal/000001.jsonl")


def make(paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("contents")


def own(count):
    return [f"data/{i // 1000}/{i}" for i in range(count)]


def pretend(lines, inputs_of):
    """Runs on simulated cards, then gives the attempts the inputs that real workers would have:
    'inputs_of' makes them from a task's index and those of a real run of the first line."""
    write(lines[:1])
    farm()
    records = list(map(json.loads, JOURNAL.read_text().splitlines()))
    real = next(record["inputs"] for record in records if record.get("outcome") == "done")
    write(lines)
    simulate(0, 100)
    with JOURNAL.open() as old, open("journal", "w") as new:
        for line in old:
            if done := re.match(r'(\{"type":"attempt","id":(\d+),.*"done".*),"sum"', line):
                line = f'{done[1]},"inputs":{json.dumps(inputs_of(int(done[2]) - 1, real))}}}\n'
            new.write(line)
        new.writelines(f"{json.dumps(record)}\n" for record in records if record["type"] == "set")
    shutil.move("journal", JOURNAL)


def resume(label, env):
    result = cost("gpufarm --cpu-slots 1 tasks.txt", env=env)
    assert "nothing to do" in result.output, result.output
    show(label, f"{result.seconds:6.2f} s")


def resumes():
    pretend([f"./work {i} {SHARED}" for i in range(MILLION)], lambda _, real: real)
    for disk, env in DISKS.items():
        resume(f"resuming a million tasks that share ten inputs{disk}", env)
    for (disk, env), most in zip(DISKS.items(), (MILLION, 20_000), strict=True):
        for paths in own(most // 10), own(most):
            make(paths)
            lines = [f"./work {path}" for path in paths]
            pretend(lines, lambda i, real, paths=paths: real.replace(paths[0], paths[i]))
            resume(f"resuming {len(paths)} tasks with an input each{disk}", env)


def start_rate(lines, env):
    write(lines)
    first_pass(env=env)
    return len(lines) / span(latest_attempts())


def rates():
    kinds = {
        "no input": ["/bin/true"] * TASKS,
        "ten shared inputs": [f"./work {SHARED}"] * TASKS,
        "an input each": [f"./work --data {path}" for path in own(TASKS)],
    }
    contestants = {
        f"tasks a second with {kind}{disk}": partial(start_rate, lines, env)
        for disk, env in DISKS.items()
        for kind, lines in kinds.items()
    }
    for label, rate in medians(contestants).items():
        show(label, f"{rate:6.0f}")


def data_set():
    make(f"set/{path}" for path in own(100_000))
    write(["#GPUFARM defaults inputs=set", *["/bin/true"] * 1000])
    show_cost("1000 tasks that declare 100,000 files", farm())
    show(
        "their journal",
        f"{JOURNAL.stat().st_size / 1e6:6.1f} MB",
    )
    resume("resuming them", {})


def inputs():
    """recording and checking what tasks were made from"""
    shutil.copy("/bin/true", "work")
    make([*SHARED.split(), *own(TASKS)])
    rates()
    data_set()
    resumes()
