"""A private two-node Slurm cluster, from tests/tools/minislurm."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import standins
from harness import ROOT, require, wait_for

MINISLURM = ROOT / "tests/tools/minislurm"


@contextlib.contextmanager
def cluster(gpus=2, conf="", cgroup_conf=""):
    """Yields the cluster's folder."""
    require(os.geteuid() == 0, "the Slurm tests need root")
    require(shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"), "Slurm is missing")
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:
        env = {**os.environ, "MINISLURM_CONF": conf, "MINISLURM_CGROUP_CONF": cgroup_conf}
        subprocess.run([MINISLURM, "up", folder, "2", str(gpus)], env=env, check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run([MINISLURM, "down", folder], check=True)


class Job:
    """A batch script in a farm's folder, which prints to job.out."""

    def __init__(self, farm, command, header="--exclusive -N2 --gres=gpu:2"):
        self.farm = farm
        (farm / "status").unlink(missing_ok=True)
        script = f"#!/bin/bash\ntrap : TERM\n{command}\necho $? > status\n"
        options = ["--parsable", "--open-mode=append", "-o", "job.out", *header.split()]
        self.id = farm.call("sbatch", *options, stdin=script).stdout.strip()

    def is_over(self):
        return not self.farm.call("squeue", "-h", "-j", self.id).stdout

    def status(self):
        return int(wait_for(lambda: self.farm.lines("status"), patience=180)[0])

    def output(self):
        return (self.farm / "job.out").read_text()

    def succeeds(self):
        assert self.status() == 0, self.output()


def connect(farm, folder):
    farm.env["SLURM_CONF"] = str(folder / "slurm.conf")
    farm.env["PATH"] = f"{folder / 'bin'}:{farm.env['PATH']}"


def join(farm, folder, gpus=2):
    """Points a farm's commands at the cluster, and returns the stand-in cards of both nodes."""
    connect(farm, folder)
    return [card for node in (1, 2) for card in standins.install(farm, gpus, host=f"node{node}")]


def kill_node(folder, name):
    holder = (folder / "run" / f"{name}.pid").read_text().split()[0]
    init = subprocess.run(["pgrep", "-P", holder], capture_output=True, check=True).stdout
    os.kill(int(init), signal.SIGKILL)
