"""Launches, stops and lost nodes on a real Slurm."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from cluster import Job, cluster, join, kill_node
from harness import MPI_HELLO, ROOT, wait_for
from mpirun import assert_ranks_within

pytestmark = pytest.mark.slurm

TRACKERS = {
    "linuxproc": {},
    "cgroup": {"conf": "ProctrackType=proctrack/cgroup", "cgroup_conf": "CgroupPlugin=cgroup/v1"},
}
CHECKPOINTS = f"{sys.executable} {ROOT / 'tests/e2e/checkpointer.py'}"


@pytest.fixture(scope="module")
def shared_cluster():
    with cluster() as folder:
        yield folder


@pytest.fixture
def cards(farm, shared_cluster):
    yield join(farm, shared_cluster)
    farm.call("scancel", "--signal=KILL", "--full", "--me")


# Every cluster's nodes have the same names, and so would their control groups.
@pytest.fixture(
    params=["linuxproc", pytest.param("cgroup", marks=pytest.mark.xdist_group("cgroup"))]
)
def own_cluster(farm, request):
    if request.param == "cgroup" and not os.access("/sys/fs/cgroup/freezer/tasks", os.W_OK):
        pytest.skip("needs a writable version 1 freezer control group")
    with cluster(**TRACKERS[request.param]) as folder:
        join(farm, folder)
        yield folder


def sweep(farm, slots):
    """Tasks that can only finish if that many run at once."""
    meet = f"until [ $(wc -l < ran) -ge {slots} ]; do sleep 0.01; done"
    farm.write(*(f"echo {i} >> ran; gpu-task >> seen; {meet}" for i in range(12)))


def assert_swept(farm, cards):
    assert sorted(map(int, farm.lines("ran"))) == list(range(12))
    assert set(farm.lines("seen")) == {card.uuid for card in cards}


def test_deleting_a_private_run_ends_its_tasks_on_every_node(farm, cards):
    farm.write(*(f"echo hello; flock -n {i} sleep 600" for i in range(4)))
    (farm / "tasks.txt").chmod(0o600)
    job = Job(farm, "srun gpufarm tasks.txt")
    logs = farm / "tasks.txt.run/logs"
    wait_for(lambda: len(list(logs.glob("*/*/*.log"))) == 4)
    assert not any(path.stat().st_mode & 0o077 for path in logs.rglob("*"))
    farm.call("rm", "-r", "tasks.txt.run")
    assert job.status() == 4
    assert not (farm / "tasks.txt.run").exists()
    for i in range(4):
        farm.call("flock", "-n", i, "true")


@pytest.mark.parametrize(
    "launcher",
    [
        "srun",
        "srun --ntasks-per-node=2",
        "srun --mpi=pmi2",
        "srun --mpi=pmix",
        "srun --mpi=pmix --ntasks-per-node=2",
        "srun --mpi=pmix --ntasks-per-node=2 --gpus-per-task=1",
        "mpirun",
    ],
)
def test_each_task_runs_once_and_every_card_is_used(farm, cards, launcher):
    sweep(farm, 4)
    Job(farm, f"{launcher} gpufarm tasks.txt").succeeds()
    assert_swept(farm, cards)


@pytest.mark.parametrize("launcher", ["srun", ""])
def test_an_exclusive_job_without_gres_gets_every_card_and_core(farm, cards, launcher):
    sweep(farm, 2)
    Job(farm, f"{launcher} gpufarm tasks.txt", "--exclusive -c 1 -n 1 -w node1").succeeds()
    assert_swept(farm, cards[:2])
    assert len({slot["cpus"] for slot in farm.report()["slots"]}) == 2


@pytest.mark.parametrize("launcher, nodes", [("srun", 1), ("srun", 2), ("srun --mpi=pmix", 2)])
@pytest.mark.parametrize("asked", ["--gres=gpu:1", "--gpus=2", "--gpus-per-node=1 --array=5"])
def test_an_exclusive_job_gets_the_cards_that_it_did_not_ask_for(
    farm, cards, launcher, nodes, asked
):
    sweep(farm, 2 * nodes)
    Job(farm, f"{launcher} gpufarm tasks.txt", f"--exclusive -N{nodes} -w node1 {asked}").succeeds()
    assert_swept(farm, cards[: 2 * nodes])


@pytest.mark.parametrize("asked", ["--gres=gpu:1", "--gres=gpu:2"])
def test_steps_side_by_side_keep_to_their_own_cards(farm, cards, asked):
    farm.write("gpu-task >> seen; until [ $(wc -l < seen) = 2 ]; do sleep 0.01; done")
    step = "srun --exact -n1 -c1 --gres=gpu:1 gpufarm tasks.txt --run-dir"
    Job(farm, f"{step} a & {step} b; wait", f"--exclusive -w node1 {asked}").succeeds()
    assert sorted(farm.lines("seen")) == sorted(card.uuid for card in cards[:2])


@pytest.mark.parametrize("launcher", ["srun", "srun --mpi=pmix"])
def test_nodes_that_hold_different_numbers_of_cards(farm, cards, launcher):
    sweep(farm, 3)
    Job(farm, f"{launcher} gpufarm tasks.txt", "-N2 --gpus=3").succeeds()
    assert len(set(farm.lines("seen"))) == 3


def test_the_example_script(farm, cards):
    sweep(farm, 2)
    farm.call("sbatch", "--wait", "-w", "node1", ROOT / "examples/job.sbatch", "tasks.txt")
    assert_swept(farm, cards[:2])


def test_cards_out_of_reach_are_mentioned(farm, cards):
    farm.write("true")
    job = Job(farm, "srun --mpi=pmix --gpus-per-task=1 gpufarm tasks.txt")
    job.succeeds()
    assert "--gpus-per-task" in job.output()


def test_a_relaunch_passes_on_stdin_and_the_exit_status(farm, cards):
    assert Job(farm, "echo false | srun gpufarm -").status() == 1
    assert farm.report("stdin.run")["summary"]["failed"] == 1


def test_a_relaunch_gives_the_farms_status_whatever_srun_says(farm, cards):
    """As after an out-of-memory kill."""
    (farm / "srun").write_text('#!/bin/sh\nPATH=${PATH#*:} srun "$@"\nexit 1\n')
    (farm / "srun").chmod(0o755)
    farm.write("true")
    Job(farm, 'srun env PATH="$PWD:$PATH" gpufarm tasks.txt').succeeds()


def test_a_relaunch_survives_waittime(farm):
    with cluster(conf="WaitTime=1") as folder:
        join(farm, folder)
        farm.write("sleep 3")
        Job(farm, "srun gpufarm tasks.txt").succeeds()


def test_a_slurm_without_pmix_is_told_what_to_use(farm, cards):
    (farm / "srun").write_text("#!/bin/sh\necho none pmi2\n")
    (farm / "srun").chmod(0o755)
    farm.write("touch ran")
    job = Job(farm, 'srun env PATH="$PWD:$PATH" gpufarm tasks.txt')
    assert job.status() == 2
    assert "mpirun --map-by ppr:1:node gpufarm tasks.txt" in job.output()
    assert not (farm / "ran").exists()


@pytest.mark.parametrize("ranks", ["", "--mpi=pmix --ntasks-per-node=2"])
def test_a_four_rank_mpi_task(farm, ranks):
    with cluster(gpus=4) as folder:
        join(farm, folder, gpus=4)
        farm.write(
            "#GPUFARM task gpus=4",
            f"gpu-task > seen; mpirun -n 4 {MPI_HELLO} > hello",
            f"{MPI_HELLO} > alone",
            "echo $SLURM_PROCID $SLURM_NTASKS $SLURM_NNODES > view",
        )
        Job(farm, f"srun {ranks} gpufarm tasks.txt", "--exclusive -N2 --gres=gpu:4").succeeds()
    assert farm.lines("seen")[0].count("GPU-") == 4
    assert [line.split()[0] for line in farm.lines("hello") + farm.lines("alone")] == list("44441")
    assert farm.lines("view")[0].split() == ["0", "1", "1"]


@pytest.mark.parametrize("launcher, tasks", [("srun", 4), ("mpirun", 4), ("", 2)])
def test_a_scripts_srun_runs_on_the_tasks_card_and_cores(farm, cards, launcher, tasks):
    (farm / "job.sh").write_text(
        f"echo >> up; until [ $(wc -l < up) -ge {tasks} ]; do sleep 0.01; done\n"
        "gpu-task; taskset -cp $$ | cut -d: -f2\n"
        f"srun gpu-task; srun -n 2 {MPI_HELLO}\n"
    )
    farm.write(*(f"bash job.sh > out{i}" for i in range(tasks)))
    Job(farm, f"{launcher} gpufarm tasks.txt").succeeds()
    for card, cpus, steps_card, *ranks in (farm.lines(f"out{i}") for i in range(tasks)):
        assert steps_card == card
        assert_ranks_within(ranks, 2, cpus)


def test_slurms_own_srun_fails_at_once_in_a_task_but_not_in_a_job_that_it_submits(farm, cards):
    farm.write(
        "$(type -ap srun | tail -n 1) touch ran 2> refused; test $? != 0",
        "sbatch -N2 -o nodes --wrap 'srun -N2 -n2 hostname'",
    )
    Job(farm, "srun gpufarm tasks.txt").succeeds()
    assert "call srun without a path" in farm.lines("refused")[0]
    assert not (farm / "ran").exists()
    wait_for(lambda: sorted(farm.lines("nodes")) == ["node1", "node2"])


def start_checkpointers(farm, command, header="--exclusive -N2 --gres=gpu:2"):
    farm.write("echo >> finished", "#GPUFARM barrier", *[CHECKPOINTS] * 4)
    job = Job(farm, command, header)
    wait_for(lambda: len(farm.lines("up")) == 4)
    return job


def assert_nothing_was_lost(farm):
    assert len(farm.lines("saved")) == 4
    assert all(senders == "farm" or "farm" not in senders for senders in farm.lines("saved"))
    assert len(farm.lines("finished")) == 1
    outcomes = [[attempt["outcome"] for attempt in task["attempts"]] for task in farm.tasks()]
    assert outcomes == [["done"]] + [["interrupted", "done"]] * 4


@pytest.mark.parametrize(
    "launcher, stop",
    [
        ("srun", "scancel {}"),
        ("srun --mpi=pmix", "scancel {}"),
        ("srun", "scontrol update JobId={} EndTime=now+3"),
    ],
)
def test_slurm_ends_the_job(farm, own_cluster, launcher, stop):
    job = start_checkpointers(farm, f"{launcher} gpufarm tasks.txt")
    farm.call(*stop.format(job.id).split())
    wait_for(job.is_over)
    (farm / "again").touch()
    Job(farm, "srun gpufarm tasks.txt", "-N1 --gres=gpu:1").succeeds()
    assert_nothing_was_lost(farm)


def test_slurm_ends_a_job_of_warm_tasks(farm, own_cluster):
    command = "srun gpufarm --preload signal tasks.txt"
    job = start_checkpointers(farm, command)
    farm.call("scancel", job.id)
    wait_for(job.is_over)
    (farm / "again").touch()
    Job(farm, command).succeeds()
    assert_nothing_was_lost(farm)
    assert all("warm" in a["flags"] for task in farm.tasks()[1:] for a in task["attempts"])


def test_the_farm_stops_before_the_jobs_limit(farm, cards):
    farm.write("sleep 300")
    job = Job(
        farm, "SQUEUE_STATES=PENDING srun gpufarm --grace 1m tasks.txt", "-N1 --gres=gpu:1 --time=1"
    )
    assert job.status() == 3
    assert "time limit is near" in job.output()


def test_a_requeued_job_continues_its_pass_and_its_retries(farm, own_cluster):
    farm.write(
        "echo >> failed; false", "echo >> finished", 'test -n "$SLURM_RESTART_COUNT" || sleep 300'
    )
    job = Job(farm, "srun gpufarm --fresh --retries 1 --time-limit 6s --requeue 1 tasks.txt")

    wait_for(job.is_over)
    assert farm.states() == ["failed", "done", "done"]
    assert (len(farm.lines("failed")), len(farm.lines("finished"))) == (2, 1)


def test_a_submitted_job_has_every_card_and_keeps_its_output_when_requeued(farm, cards):
    farm.write('test -n "$SLURM_RESTART_COUNT" || sleep 300')
    code = "import gpufarm; print(gpufarm.submit('tasks.txt', requeue=1, time_limit=4))"
    job = farm.call(sys.executable, "-c", code, env={"PYTHONPATH": str(ROOT / "python")}).stdout
    wait_for(lambda: not farm.call("squeue", "-h", "-j", int(job)).stdout)
    assert farm.states() == ["done"]
    assert (farm / f"slurm-{int(job)}.out").read_text().count("running 1 task on 2 GPUs") == 2


@pytest.mark.parametrize("launcher", ["srun --no-kill --mpi=pmix", "srun --no-kill"])
def test_the_survivors_finish_when_a_node_dies(farm, own_cluster, launcher):
    wait = "echo >> up; until test -e go; do sleep 0.05; done"
    farm.write(*[wait] * 6)
    job = Job(
        farm,
        f"{launcher} gpufarm --heartbeat-timeout 2s tasks.txt",
        "--no-kill --exclusive -N2 --gres=gpu:2",
    )
    wait_for(lambda: len(farm.lines("up")) == 4)
    kill_node(own_cluster, "node2")
    farm.call("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    (farm / "go").touch()
    job.succeeds()
    assert farm.states() == ["done"] * 6
    assert "lost rank 1 on node2" in job.output()


def rank_on(folder, node):
    """The pid, as this host sees it, of the farm's rank on a node."""
    wanted = {f"SLURMD_NODENAME={node}".encode(), f"SLURM_CONF={folder}/slurm.conf".encode()}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            variables = set((entry / "environ").read_bytes().split(b"\0"))
            if wanted <= variables and (entry / "comm").read_text() == "gpufarm\n":
                return int(entry.name)


@pytest.mark.parametrize("launcher", ["srun --no-kill --mpi=pmix", "srun --no-kill"])
def test_a_stopped_rank_does_not_keep_the_step(farm, shared_cluster, cards, launcher):
    farm.write(*["echo >> up; until test -e go; do sleep 0.05; done"] * 6)
    job = Job(farm, f"{launcher} gpufarm --heartbeat-timeout 2s tasks.txt")
    wait_for(lambda: len(farm.lines("up")) == 4)
    os.kill(rank_on(shared_cluster, "node2"), signal.SIGSTOP)
    (farm / "go").touch()
    job.succeeds()
    assert "lost rank 1 on node2" in job.output()


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_a_killed_rank_hangs_no_job_and_loses_nothing(farm, shared_cluster, cards, node):
    farm.write(*["echo >> up; until test -e go; do sleep 0.05; done"] * 6)
    command = "srun --mpi=pmix gpufarm --heartbeat-timeout 2s tasks.txt"
    job = Job(farm, command)
    wait_for(lambda: len(farm.lines("up")) == 4)
    os.kill(rank_on(shared_cluster, node), signal.SIGKILL)
    (farm / "go").touch()
    wait_for(job.is_over)
    Job(farm, command).succeeds()
    assert [sum(a["outcome"] == "done" for a in task["attempts"]) for task in farm.tasks()] == [
        1
    ] * 6


def test_a_suspended_job_loses_no_rank(farm, cards):
    farm.write(*["echo >> up; until test -e go; do sleep 0.05; done"] * 4)
    job = Job(farm, "srun --mpi=pmix gpufarm --heartbeat-timeout 4s tasks.txt")
    wait_for(lambda: len(farm.lines("up")) == 4)
    farm.call("scontrol", "suspend", job.id)
    time.sleep(9)
    farm.call("scontrol", "resume", job.id)
    time.sleep(1)
    (farm / "go").touch()
    job.succeeds()
    assert len(farm.lines("up")) == 4, job.output()
