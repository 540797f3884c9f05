"""--foreground, and following a log."""

import signal
import subprocess
import sys

import pytest
import standins
from cluster import cluster, join
from harness import PATIENCE, ROOT, wait_for
from terminal import Terminal

HOLD = "until test -e go; do sleep 0.02; done"


DEBUGGED = """
import time
answer = 41
breakpoint()
print("waiting", flush=True)
while answer == 41:
    time.sleep(0.01)
exit(answer)
"""
FROM_PYTHON = "import gpufarm; exit(gpufarm.run('tasks.txt', foreground=2, cpu_slots=1))"


@pytest.mark.parametrize(
    "argv",
    [
        ["gpufarm", "--cpu-slots", "1", "--foreground", "2", "tasks.txt"],
        [sys.executable, "-Bc", FROM_PYTHON],
    ],
)
def test_a_breakpoint_and_ctrl_c_work(farm, argv):
    farm.env["PYTHONPATH"] = str(ROOT / "python")
    (farm / "train.py").write_text(DEBUGGED)
    farm.write("touch ran", f"{sys.executable} train.py")
    debug(Terminal(farm, *argv))
    assert sorted(path.name for path in farm.folder.iterdir()) == ["tasks.txt", "train.py"]


@pytest.mark.slurm
def test_it_runs_once_under_srun_with_a_terminal(farm):
    (farm / "train.py").write_text(DEBUGGED)
    farm.write(f"gpu-task >> seen; {sys.executable} train.py")
    with cluster() as folder:
        cards = join(farm, folder)
        srun = ["srun", "--pty", "-N2", "--gres=gpu:2"]
        debug(Terminal(farm, *srun, "gpufarm", "--foreground", "1", "tasks.txt"))
    assert farm.lines("seen") == [cards[0].uuid]


def debug(terminal):
    terminal.expect("(Pdb)")
    terminal.type("p answer + 1\n")
    terminal.expect("42")
    terminal.type("c\n")
    terminal.expect("waiting")
    terminal.type("\x03")
    terminal.expect("(Pdb)")
    terminal.type("answer = 7\nc\n")
    assert terminal.process.wait(PATIENCE) == 7


def test_it_has_what_it_would_have_in_a_farm(farm):
    standins.install(farm, 2)
    (farm / "sub").mkdir()
    own = "SESSION|ATTEMPT|PORT|RDZV"
    look = f"{{ env | grep -Ev '{own}' | sort; grep Cpus_allowed /proc/self/status; }} > ../seen"
    farm.write("#GPUFARM task name=x dir=sub gpus=2", look)
    farm.run(slots=None)
    usual = farm.lines("seen")
    (farm / "seen").unlink()
    farm.run("--foreground", "x", slots=None)
    assert farm.lines("seen") == usual
    assert len(farm.tasks()[0]["attempts"]) == 1


def test_it_avoids_a_card_that_is_in_use(farm):
    cards = standins.install(farm, 2)
    farm.write("gpu-task")
    with standins.stranger(farm, cards[0], 15000):
        assert farm.run("--foreground", 1, slots=None).stdout.strip() == cards[1].uuid


def test_it_needs_no_lock_and_has_the_tasks_status(farm):
    farm.write(f"touch started; {HOLD}", "#GPUFARM task after=nap", "cat; (exit 5) | cat")
    farm.write("#GPUFARM task name=nap", *farm.lines("tasks.txt"))
    farm.start()
    wait_for((farm / "started").exists)
    result = farm.run("--foreground", 2, stdin="typed\n", status=5)
    assert result.stdout == "typed\n"
    assert "waits for 1 task" in result.stderr


def test_a_line_of_any_length_runs(farm):
    farm.write(f"echo {'x' * 200_000} | wc -c")
    assert farm.run("--foreground", 1).stdout == "200001\n"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["1-2"], "means 2"),
        (["x"], "--foreground: no task has"),
        (["3"], "tasks.txt:4"),
        (["1", "--redo", "1"], "goes with none"),
    ],
)
def test_it_refuses(farm, options, problem):
    farm.write("touch ran", "touch ran", "#GPUFARM task gpus=9", "touch ran")
    assert problem in farm.run("--foreground", *options, status=2).stderr
    assert not (farm / "ran").exists()


def follow(farm, *arguments):
    with open(farm / "followed", "w") as output:
        command = ["gpufarm-report", "--follow", "--log", *arguments, "tasks.txt"]
        process = subprocess.Popen(command, stdout=output, cwd=farm.folder, env=farm.env)
    farm.started.append(process)
    return process


@pytest.mark.parametrize("logs", ["files", "packed"])
def test_following_waits_for_the_start_and_goes_through_retries(farm, logs):
    line = f"echo start $GPUFARM_ATTEMPT; {HOLD}; seq 3; test $GPUFARM_ATTEMPT = 2"
    first = "touch started; until test -e release; do echo noise; sleep 0.02; done"
    farm.write(first, "wait", "#GPUFARM task name=x retries=1", line, f"echo other; {HOLD}")
    farm.start("--logs", logs, "--keep-alive")
    wait_for((farm / "started").exists)
    follower = follow(farm, "x")
    (farm / "release").touch()
    wait_for(lambda: farm.lines("followed") == ["start 1"])
    (farm / "go").touch()
    assert follower.wait(PATIENCE) == 0
    assert farm.lines("followed")[-4:] == ["start 2", "1", "2", "3"]
    assert len(farm.lines("followed")) == 8
    assert follow(farm, "x", "--attempt", "1").wait(PATIENCE) == 0
    assert farm.lines("followed") == ["start 1", "1", "2", "3"]


def test_following_ends_with_a_killed_farm(farm):
    farm.write(f"echo hello; {HOLD}", "echo never")
    process = farm.start(slots=1)
    wait_for(lambda: list(farm.folder.glob("*.run/logs/**/*.log")))
    waiting, follower = follow(farm, "2"), follow(farm, "1")
    wait_for(lambda: farm.lines("followed") == ["hello"])
    process.send_signal(signal.SIGKILL)
    assert (follower.wait(PATIENCE), waiting.wait(PATIENCE)) == (0, 2)


def test_python_chooses_and_follows(farm):
    program = """
import gpufarm
with gpufarm.TaskFile("tasks.txt") as tasks:
    refs = [tasks.add(f"echo {i} | tee -a ran", name=f"t{i}") for i in range(4)]
    tasks.add("echo sum >> ran", after="t*")
with gpufarm.start("tasks.txt", cpu_slots=1, only=[refs[0], range(2, 4)]) as farm:
    assert list(gpufarm.follow(farm, refs[2])) == ["2\\n"]
done = [task for task in gpufarm.results("tasks.txt") if task.state == "done"]
assert gpufarm.run("tasks.txt", cpu_slots=1, only={"t0", "t1"}, redo=done[1]) == 0
try:
    list(gpufarm.follow("tasks.txt", 1, attempt=9))
except gpufarm.InputError as error:
    print(error)
"""
    result = farm.call(sys.executable, "-Bc", program, env={"PYTHONPATH": str(ROOT / "python")})
    assert "that attempt" in result.stdout
    assert farm.lines("ran") == ["0", "1", "2", "1"]
