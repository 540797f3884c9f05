"""Large task files and large farms."""

import shlex
import sys
import time
from pathlib import Path

from harness import BUILD, ROOT
from measure import cost, farm, show, write

MILLION = 1_000_000
READER = """import gpufarm
print(sum(task.state == "done" for task in gpufarm.results("tasks.txt")))"""
WRITER = f"""import gpufarm
with gpufarm.TaskFile("written.txt") as tasks:
    for seed in range({MILLION}):
        tasks.add(["python", "train.py", "--seed", seed])"""


def sweep(count):
    return (f"python train.py --lr 0.{i % 997:03} --seed {i} --out runs/{i}" for i in range(count))


def write_host():
    """Two sockets, each with sixteen cores and two cards."""

    def place(kind, index, cpus, nodes, inside=""):
        sets = {
            "cpuset": cpus,
            "complete_cpuset": cpus,
            "nodeset": nodes,
            "complete_nodeset": nodes,
        }
        attributes = " ".join(f'{name}="0x{bits:08x}"' for name, bits in sets.items())
        return f'<object type="{kind}" os_index="{index}" {attributes}>{inside}</object>'

    def socket(n):
        cpus, nodes = 0xFFFF << 16 * n, 1 << n
        cores = [
            place("Core", i, 1 << i, nodes, place("PU", i, 1 << i, nodes))
            for i in range(16 * n, 16 * n + 16)
        ]
        kind = 'type="PCIDev" pci_type="0302 [10de:20b0] [10de:0000] a1"'
        card = f'<object {kind} pci_busid="0000:{{}}0:00.0"/>'
        inside = [
            place("NUMANode", n, cpus, nodes),
            *cores,
            card.format(2 * n + 1),
            card.format(2 * n + 2),
        ]
        return place("Package", n, cpus, nodes, "".join(inside))

    machine = place("Machine", 0, 0xFFFFFFFF, 3, socket(0) + socket(1))
    Path("host.xml").write_text(
        f'<?xml version="1.0"?>\n<topology version="2.0">{machine}</topology>\n'
    )


def simulate(milliseconds, ranks=2500):
    """Runs tasks.txt on simulated cards. Returns the cost, tasks per second and busy fraction."""
    write_host()
    result = cost(f"{BUILD}/tests/bench/crowd {ranks} host.xml {milliseconds} tasks.txt")
    return result, *map(float, result.output.split())


def show_cost(label, result):
    show(label, f"{result.seconds:6.2f} s {result.peak_mb:6.0f} MB")


def show_first_start(label):
    """The first task to run notes the time and fails, which ends the run."""
    begun = time.time()
    result = farm("--cpu-slots 1 --fail-fast", status=None)
    show(label, f"{float(Path('first').read_text()) - begun:6.2f} s {result.peak_mb:6.0f} MB")


def large_file(count):
    first = "date +%s.%N > first; false"
    write([first])
    with open("tasks.txt", "a") as file:
        file.writelines(f"{line}\n" for line in sweep(count))
    show_first_start("time to the first task")
    write(sweep(count))
    show_cost("--dry-run", cost("gpufarm --dry-run tasks.txt > /dev/null"))
    show_cost("running them all on 400 simulated cards", simulate(0, 100)[0])
    with open("tasks.txt", "a") as file:
        print(first, file=file)
    show_first_start("resuming, with all but one done")


def million():
    """a file of a million tasks"""
    large_file(MILLION)
    for view in (
        "",
        "--tasks",
        "--failed",
        "--json",
        "--csv",
        "--html -",
        "--log 1",
        "--compare tasks.txt",
    ):
        show_cost(
            f"gpufarm-report {view}",
            cost(f"gpufarm-report {view} tasks.txt > /dev/null", status=None),
        )

    for label, program in (("reads their results", READER), ("writes them", WRITER)):
        command = f"{sys.executable} -c {shlex.quote(program)}"
        show_cost(f"Python {label}", cost(command, env={"PYTHONPATH": str(ROOT / "python")}))


def ten_million():
    """a file of ten million tasks"""
    large_file(10 * MILLION)


def crowd():
    """the master with 10,000 simulated cards on 2,500 simulated ranks"""
    write(sweep(2 * MILLION))
    show("tasks that take no time", f"{simulate(0)[1]:.0f} tasks/s")
    write(sweep(200_000))
    show("tasks of 1 s", f"{simulate(1000)[2]:.1%} busy")


def chain(count):
    yield "#GPUFARM task name=t0\ntrue"
    yield from (f"#GPUFARM task name=t{i} after=t{i - 1}\ntrue" for i in range(1, count))


def fan(count):
    yield "#GPUFARM task name=root\ntrue\n#GPUFARM defaults after=root"
    yield from sweep(count)


def barrier(count):
    yield from sweep(count // 2)
    yield "#GPUFARM barrier"
    yield from sweep(count // 2)


def mixed(count):
    wishes = ["gpus=1", "gpus=2", "gpus=0", "gpus=0.25", "cores=12", "gpus=4", "gpus=1 priority=1"]
    return (f"#GPUFARM task {wishes[i % 7]}\n{line}" for i, line in enumerate(sweep(count)))


def paths():
    """whole runs on 400 simulated cards; ten times the tasks should take ten times as long"""
    for shape, count in ((chain, 5_000), (fan, 100_000), (barrier, 100_000), (mixed, 20_000)):
        for size in (count, 10 * count):
            write(shape(size))
            show_cost(f"{shape.__name__} of {size}", simulate(0, 100)[0])
