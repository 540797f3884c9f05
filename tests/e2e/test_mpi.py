"""Several ranks under mpirun."""

import os
import signal
import socket
import time

import pytest
import standins
from harness import BUILD, MPI_HELLO, SLOW_DISK, is_alive, rank_of, require, wait_for
from mpirun import await_ranks

pytestmark = pytest.mark.mpi


def mpirun(ranks, *options):
    return ["mpirun", "--oversubscribe", *options, "-n", ranks]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_any_number_of_ranks_runs_each_task_once_on_every_card(farm, ranks):
    cards = standins.install(farm, 2)
    farm.launcher = mpirun(ranks)
    farm.write(*(f"echo {i} >> ran; gpu-task >> seen" for i in range(40)))
    farm.run(slots=None)
    assert sorted(map(int, farm.lines("ran"))) == list(range(40))
    assert set(farm.lines("seen")) == {card.uuid for card in cards}


@pytest.mark.parametrize("position", [0, 1])
def test_tasks_are_stolen_from_behind_a_long_one(farm, position):
    lines = ["echo >> ran"] * 10
    lines.insert(position, "until [ $(cat ran | wc -l) = 10 ]; do sleep 0.01; done")
    farm.launcher = mpirun(2)
    farm.write(*lines)
    farm.run()
    assert farm.states() == ["done"] * 11


def test_the_list_may_come_from_stdin_with_a_long_command(farm):
    word = "x" * 200_000
    farm.launcher = mpirun(2)
    farm.run(file="-", stdin="".join(f"echo {word} > out{i}\n" for i in range(2)))
    assert farm.lines("out0") == farm.lines("out1") == [word]


def test_a_mistake_is_reported_once_with_its_status(farm):
    farm.launcher = mpirun(2)
    farm.write('touch "a')
    assert farm.run(status=2).stderr.count("tasks.txt:1") == 1


def test_a_task_may_itself_be_an_mpi_program(farm):
    standins.install(farm, 4)
    farm.launcher = mpirun(2, "--map-by", "core:oversubscribe")
    farm.write(
        f"{MPI_HELLO} > alone",
        "#GPUFARM task gpus=4",
        f"mpirun -n 4 {MPI_HELLO} > together",
        "#GPUFARM barrier",
        f"taskset -cp $$ | cut -d: -f2 > cores; mpirun -n 2 {MPI_HELLO} > nested",
    )
    farm.run(slots=None)
    assert [line.split()[0] for line in farm.lines("alone")] == ["1"]
    assert [line.split()[0] for line in farm.lines("together")] == ["4"] * 4
    assert [line.split()[1] for line in farm.lines("nested")] == [
        farm.lines("cores")[0].strip()
    ] * 2


def test_one_mpi_task_cannot_remove_the_folder_that_the_next_is_about_to_use(farm):
    farm.write('own=$(mpirun -n 1 printenv PMIX_SERVER_TMPDIR) && test -d "${own%/*}"')
    farm.run()
    assert os.listdir(farm.env["TMPDIR"]) == []


def test_a_checkpoint_outlasts_mpiruns_short_patience(farm):
    farm.launcher = mpirun(2)
    farm.write(*["trap 'sleep 3; echo >> saved; exit' TERM; echo >> up; sleep 100 & wait"] * 2)
    process = farm.start()
    wait_for(lambda: len(farm.lines("up")) == 2)
    process.terminate()
    wait_for(lambda: len(farm.lines("saved")) == 2)
    await_ranks(process)
    assert farm.states() == ["pending"] * 2


def test_a_silent_rank_ends_its_task_before_that_runs_elsewhere(farm):
    farm.launcher = mpirun(2)
    hold = "flock -n lock sh -c 'test -e pid || { echo $$ > pid; exec sleep 100; }'"
    farm.write("until test -s pid; do sleep 0.01; done", hold, "true")
    process = farm.start("--heartbeat-timeout", "2s")
    task = int(wait_for(lambda: farm.lines("pid"))[0])
    rank = rank_of(task)
    os.kill(rank, signal.SIGSTOP)
    try:
        wait_for(lambda: farm.states() == ["done"] * 3)
    finally:
        if is_alive(rank):
            os.kill(rank, signal.SIGKILL)
    await_ranks(process)
    assert "lost rank 1" in farm.output()
    assert [attempt["outcome"] for attempt in farm.tasks()[1]["attempts"]] == [
        "interrupted",
        "done",
    ]


@pytest.mark.parametrize(
    "env, words", [({}, "cannot send to rank 0"), ({"LOSSY_MPI_SILENT": "1"}, "missed a packet")]
)
def test_a_lost_packet_costs_its_rank_and_no_task(farm, env, words):
    farm.launcher = mpirun(2, "-x", f"LD_PRELOAD={BUILD}/tests/tools/lossy-mpi.so")
    farm.write(*["touch begun; echo $GPUFARM_TASK_ID >> ran"] * 20)
    env = {"LOSSY_MPI_TRIGGER": str(farm / "begun"), **env}
    process = farm.start("--heartbeat-timeout", "2s", env=env)
    wait_for(lambda: "lost rank 1" in farm.output())
    await_ranks(process)
    assert words in farm.output()
    farm.launcher = []
    farm.run()
    assert set(map(int, farm.lines("ran"))) == set(range(1, 21))


def run_on_two_hosts(farm, prepare, file="tasks.txt", **keywords):
    """Rank 1 is on a host of another name, where it first runs a shell command."""
    require(os.geteuid() == 0, "another host name needs root")
    command = "gpufarm --cpu-slots 1"
    remote = [
        "unshare",
        "--uts",
        "--mount",
        "sh",
        "-c",
        f"hostname other; {prepare}; exec {command} {file}",
    ]
    return farm.call(*mpirun(1), *command.split(), "tasks.txt", ":", "-n", 1, *remote, **keywords)


def test_other_hosts_get_the_environment_and_directory_of_rank_zero(farm):
    farm.write(*["echo $MODEL $(hostname) >> seen"] * 2)
    run_on_two_hosts(farm, "unset MODEL; cd /", env={"MODEL": "b"})
    assert sorted(farm.lines("seen")) == sorted([f"b {socket.gethostname()}", "b other"])


def test_a_host_that_cannot_see_the_run_stops_it(farm):
    farm.write(*["touch ran"] * 2)
    result = run_on_two_hosts(farm, f"mount -t tmpfs empty {farm.folder}", status=4)
    assert "other cannot use" in result.stderr
    assert not (farm / "ran").exists()


def test_ranks_with_different_task_files_are_refused(farm):
    farm.write("true")
    assert "more.txt" in run_on_two_hosts(farm, "true", file="more.txt", status=2).stderr


def test_timelines_agree_when_clocks_do_not(farm):
    skew = ["unshare", "--time", "--monotonic", "86400", "--fork"]
    if farm.call(*skew, "true", status=None).returncode:
        pytest.skip("needs time namespaces")
    farm.write(*["date +%s.%N > at$GPUFARM_TASK_ID; sleep 0.1"] * 2)
    command = ["gpufarm", "--cpu-slots", "2", "tasks.txt"]
    farm.call(*mpirun(1), *command, ":", "-n", 1, *skew, *command)
    for task in farm.tasks():
        (attempt,) = task["attempts"]
        moment = float(farm.lines(f"at{task['id']}")[0])
        assert attempt["start"] - 0.05 < moment < attempt["start"] + attempt["seconds"]
    assert {task["attempts"][0]["slot"] for task in farm.tasks()} == {0, 1}


@pytest.mark.slow
def test_a_stalled_file_system_kills_no_task(farm):
    farm.launcher = mpirun(2, "-x", f"LD_PRELOAD={SLOW_DISK}")
    farm.env.update(SLOW_DISK_PATH="tasks.txt.run", SLOW_DISK_STALL=str(farm / "stall"))
    farm.write(*["echo >> up; until test -e go; do echo working; sleep 0.1; done"] * 2)
    process = farm.start("--heartbeat-timeout", "2s")
    wait_for(lambda: len(farm.lines("up")) == 2)
    (farm / "stall").touch()
    time.sleep(5)
    (farm / "stall").unlink()
    (farm / "go").touch()
    assert process.wait() == 0
    assert len(farm.lines("up")) == 2
