"""Other farms, each with its quickest settings. The functions give commands that run tasks.txt.

Those that start a server do so in a network namespace with only a loopback interface.
"""

import importlib.util
import multiprocessing
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path


def isolated(command):
    inside = f"ip link set lo up && hostname localhost && {command}"
    return f"unshare --map-root-user --net --uts sh -c {shlex.quote(inside)}"


def xargs(slots):
    return f"xargs -d '\\n' -n 1 -P {slots} $SHELL -c < tasks.txt"


def parallel(slots):
    return f"parallel --will-cite --ungroup -j {slots} < tasks.txt"


def simple_gpu_scheduler(slots):
    return f"simple_gpu_scheduler --gpus {' '.join(map(str, range(slots)))} < tasks.txt"


def disbatch(slots):
    return isolated(f"disBatch -e --loglevel CRITICAL -s localhost:{slots} tasks.txt")


def hyperqueue(slots):
    """Prints its own time, which leaves out starting the server and building the job."""
    return isolated(f"{sys.executable} {__file__} {slots}")


def installed():
    peers = {
        "xargs": shutil.which("xargs") and xargs,
        "GNU parallel": shutil.which("parallel") and parallel,
        "simple-gpu-scheduler": shutil.which("simple_gpu_scheduler") and simple_gpu_scheduler,
        "disBatch": shutil.which("disBatch") and disbatch,
        "HyperQueue": importlib.util.find_spec("hyperqueue") and hyperqueue,
    }
    return {name: command for name, command in peers.items() if command}


def serve_hyperqueue(slots, folder, ready):
    """In a small process of its own, since its worker forks that for every task."""
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    with LocalCluster(folder, WorkerConfig(cores=slots)):
        ready.set()
        signal.pause()


def run_hyperqueue(slots):
    """No shell unless a line needs one, and no output files unless it names one."""
    folder, ready = tempfile.mkdtemp(dir=Path.cwd()), multiprocessing.Event()
    multiprocessing.Process(
        target=serve_hyperqueue, args=(slots, folder, ready), daemon=True
    ).start()
    assert ready.wait(30), "the server did not start"

    from hyperqueue import Client, Job

    job = Job()
    for line in Path("tasks.txt").read_text().splitlines():
        command, _, stdout = line.partition(" > ")
        words = ["bash", "-c", line] if "&&" in line else shlex.split(command)
        job.program(words, stdout=stdout or None, stderr=None)
    client = Client(folder)
    start = time.perf_counter()
    client.wait_for_jobs([client.submit(job)])
    print(f"\nown seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    run_hyperqueue(int(sys.argv[1]))
