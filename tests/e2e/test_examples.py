"""The examples that are task files or job scripts."""

import shutil
import socket

import pytest
import standins
from harness import ROOT

EXAMPLES = ROOT / "examples"


def test_the_sweep_of_the_readme(farm):
    shutil.copy(EXAMPLES / "tasks.txt", farm.folder)
    farm.run()
    assert len(farm.lines("summary.txt")) == 6


def test_container_tasks_reach_the_container_runtime(farm):
    standins.install(farm, 4)
    (farm / "apptainer").write_text(
        '#!/bin/sh\necho "$4 $APPTAINERENV_CUDA_VISIBLE_DEVICES" >> calls\n'
    )
    (farm / "apptainer").chmod(0o755)
    shutil.copy(EXAMPLES / "container.txt", farm / "tasks.txt")
    farm.run(slots=None, env={"IMAGE": "a.sif", "PATH": f"{farm.folder}:{farm.env['PATH']}"})
    assert sorted(farm.lines("calls")) == ["a.sif 0", "a.sif 0,1,2,3", "a.sif 1"]


@pytest.mark.mpi
def test_the_torque_script_uses_the_granted_cards(farm):
    cards = standins.install(farm, 3)
    (farm / "gpufile").write_text("".join(f"{socket.gethostname()}-gpu{i}\n" for i in (1, 2)))
    farm.write(*["gpu-task >> seen"] * 2)
    job = {"PBS_O_WORKDIR": str(farm.folder), "PBS_GPUFILE": str(farm / "gpufile")}
    farm.call("bash", EXAMPLES / "job.pbs", env=job)
    assert set(farm.lines("seen")) == {cards[1].uuid, cards[2].uuid}
