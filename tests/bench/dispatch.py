"""What it costs to start tasks."""

import collections
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import peers
import standins
from cluster import Job, cluster, connect
from harness import BUILD, SLOW_DISK, Farm
from measure import (
    ENV,
    MPIRUN,
    cost,
    end,
    first_pass,
    forget,
    latest_attempts,
    medians,
    report,
    show,
    span,
    write,
)

FLOOR = BUILD / "tests/bench/floor"
TASKS = 6000
PEER_TASKS = {
    "GNU parallel": 1000,
    "HyperQueue": TASKS,
    "disBatch": 12,
}  # disBatch looks at a task once a second
COMPOUND = "cd . && /bin/true"
WORK = {
    "/bin/true": "/bin/true",
    "/bin/true 'a b' \"c\" > /dev/null": "--stdout /dev/null /bin/true 'a b' c",
    COMPOUND: f"/bin/bash -c '{COMPOUND}'",
}


def peer_rate(name, command, line):
    count = PEER_TASKS.get(name, TASKS // 2)
    shell = "/bin/bash" if line == COMPOUND else "/bin/sh"
    write([line] * count)
    result = cost(command(2), env={"SHELL": shell, "PARALLEL_SHELL": shell})
    _, reported, own = result.output.partition("own seconds: ")
    return count / (float(own.split()[0]) if reported else result.seconds)


def own_rate(line):
    write([line] * TASKS)
    return TASKS / first_pass().seconds


def floor_rate(line):
    return TASKS / cost(f"{FLOOR} 2 {TASKS} {WORK[line]}").seconds


def rates():
    """tasks per second on two slots, and gpufarm's rate as a multiple"""
    for line in WORK:
        contestants = {
            "gpufarm": partial(own_rate, line),
            "bare posix_spawn loop": partial(floor_rate, line),
        }
        for name, command in peers.installed().items():
            contestants[name] = partial(peer_rate, name, command, line)
        found = medians(contestants)
        print(line)
        for name, rate in found.items():
            show(name, f"{rate:6.0f}  {found['gpufarm'] / rate:7.2f}x")


def ranks():
    """/bin/true on two slots in all, from the first start to the last end"""
    write(["/bin/true"] * TASKS)

    def local(launcher):
        first_pass(launcher=launcher)
        return span(latest_attempts())

    def on_slurm():
        forget()
        farm = Farm(Path.cwd())
        with cluster() as folder:
            connect(farm, folder)
            # The nodes are one machine, so each is kept to a CPU of its own.
            rank = "sh -c 'exec taskset -c $SLURM_NODEID gpufarm --cpu-slots 1 tasks.txt'"
            Job(farm, f"srun --mpi=pmix {rank}").succeeds()
        return span(latest_attempts())

    contestants = {"one rank": lambda: local(""), "two ranks": lambda: local(f"{MPIRUN} 2")}
    if os.geteuid() == 0:
        contestants["two Slurm nodes"] = on_slurm
    seconds = medians(contestants)
    for name, taken in seconds.items():
        show(name, f"{TASKS / taken:6.0f} tasks/s  {seconds['one rank'] / taken:4.0%}")
    write(["/bin/true"] * 640)
    show(
        "64 ranks, 64 slots, 640 tasks: start to exit",
        f"{first_pass('--cpu-slots 64', f'{MPIRUN} 64').seconds:.1f} s",
    )


def show_gaps(label, seconds):
    ms = sorted(1000 * gap for gap in seconds)
    show(f"{label} ({len(ms)})", f"{statistics.median(ms):5.2f} {ms[len(ms) * 99 // 100]:6.2f}")


def by_slot():
    slots = collections.defaultdict(list)
    for attempt in sorted(latest_attempts(), key=lambda attempt: attempt["start"]):
        slots[attempt["slot"]].append(attempt)
    return slots


def gaps():
    """from one task's end to the next one's start, in ms: median and 99th percentile"""
    for line, count in (("sleep 0.002", 2000), ("sleep 0.5", 220)):
        write([line] * count)
        first_pass(launcher=f"{MPIRUN} 2")
        for slot, attempts in sorted(by_slot().items()):
            found = [after["start"] - end(before) for before, after in zip(attempts, attempts[1:])]
            show_gaps(f"{line}, {'remote' if slot else 'local'} card", found)

    # The third task is leased behind the long one, and is stolen when the first ends.
    stolen = []
    for _ in range(20):
        write(["sleep 0.1", "sleep 0.3", "true"])
        first_pass(launcher=f"{MPIRUN} 2")
        first, _, third = latest_attempts()
        stolen.append(third["start"] - end(first))
    show_gaps("a task stolen from another rank", stolen)

    write(["sleep 0.01", "sleep 0.1", "#GPUFARM barrier"] * 100)
    first_pass("--cpu-slots 2 --order file", f"{MPIRUN} 2")
    attempts = latest_attempts()
    stages = list(zip(attempts[::2], attempts[1::2]))
    waits = [
        max(a["start"] for a in after) - max(map(end, before))
        for before, after in zip(stages, stages[1:])
    ]
    show_gaps("a dependent and its parent, across ranks", waits)


def cpu_seconds_by_name(folder):
    """Of the farm's processes that were started in this folder, every thread counted."""
    used = collections.defaultdict(dict)
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve() == folder:
                threads = [
                    (task / "schedstat").read_text() for task in (process / "task").iterdir()
                ]
                name = (process / "comm").read_text().strip()
                used[name][process.name] = sum(int(text.split()[0]) for text in threads) / 1e9
        except OSError:
            continue
    return used


def waiting_cost(label, launcher, options, env):
    write(["sleep 14"] * 2)
    command = f"{launcher} gpufarm --quiet {options} tasks.txt"
    process = subprocess.Popen(command, shell=True, env={**ENV, **env})
    time.sleep(3)
    before = cpu_seconds_by_name(Path.cwd())
    time.sleep(10)
    after = cpu_seconds_by_name(Path.cwd())
    process.wait()
    used = {
        name: [after[name][pid] - before[name][pid] for pid in after[name]]
        for name in ("gpufarm", "gf-worker")
    }
    show(
        label,
        f"{max(used['gpufarm']) / 10:.2%} of a core; all workers {sum(used['gf-worker']) / 10:.2%}",
    )


def overheads():
    """fixed costs"""
    write(["/bin/true"])
    show(
        "one task, start to exit",
        f"{1000 * statistics.median(first_pass().seconds for _ in range(21)):.1f} ms",
    )
    write(["sleep 0.5"] * 20)
    first_pass()
    show(
        "sleep 0.5, worst error of 20",
        f"{1000 * max(abs(a['seconds'] - 0.5) for a in latest_attempts()):.1f} ms",
    )
    for position in (0, 1):
        write(["sleep 0.3"] * position + ["sleep 3"] + ["sleep 0.3"] * (10 - position))
        whole = first_pass(launcher=f"{MPIRUN} 2").seconds
        show(
            f"3 s as task {position + 1} and ten of 0.3 s, two ranks",
            f"{report()['summary']['wall_seconds']:.3f} s; {whole:.3f} s with mpirun",
        )
    waiting_cost("a waiting lone rank", "", "--cpu-slots 2", {})
    waiting_cost("the busier of two waiting ranks", f"{MPIRUN} 2", "--cpu-slots 2", {})
    for label, launcher, cards in (
        ("a lone rank sampling eight stand-in cards", "", 8),
        ("the busier of two, with a stand-in card each", f"{MPIRUN} 2", 2),
        ("the busier of two, with four stand-in cards each", f"{MPIRUN} 2", 8),
    ):
        folder = Path(tempfile.mkdtemp(dir=".")).resolve() / "gpus"
        standins.make_cards(folder, cards)
        waiting_cost(label, launcher, "", standins.environment(folder, ENV))


def slow_disk():
    """tasks of 1 s that print and name a script, with every file operation 20 ms slower"""
    Path("work.sh").write_text("echo begun; sleep 1; echo ended\n")
    write([f"sh {Path.cwd()}/work.sh"] * 120)
    slow = f"-x LD_PRELOAD={SLOW_DISK} -x SLOW_DISK_MS=20 -x SLOW_DISK_PATH=$PWD"
    first_pass("--cpu-slots 4 --run-dir $PWD/tasks.txt.run", f"{MPIRUN} 2 {slow}")
    busy = [sum(a["seconds"] for a in attempts) / span(attempts) for attempts in by_slot().values()]
    show("the least busy card, between its first and last task", f"{min(busy):.1%}")
    show("all cards, start-up and tail included", f"{report()['summary']['busy_fraction']:.1%}")
