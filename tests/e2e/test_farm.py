"""The main job, with no launcher: what runs, what a task sees, and what the user is told."""

import json
import os
import pty
import signal
import subprocess

import pytest
import standins
from harness import SLOW_DISK, wait_for


def environment_of_a_task(farm, *options, **keywords):
    farm.write("#GPUFARM task name=probe", "env -0 > env")
    farm.run(*options, **keywords)
    return dict(entry.split("=", 1) for entry in (farm / "env").read_text().split("\0")[:-1])


def test_every_task_runs_once_and_is_recorded(farm):
    farm.write(*(f"echo {i} >> ran" for i in range(50)))
    farm.run(slots=3)
    assert sorted(map(int, farm.lines("ran"))) == list(range(50))
    report = farm.report()
    assert report["summary"]["done"] == 50
    assert [slot["slot"] for slot in report["slots"]] == [0, 1, 2]
    for task in report["tasks"]:
        (attempt,) = task["attempts"]
        assert (attempt["outcome"], attempt["exit_code"], attempt["signal"]) == ("done", 0, None)
        assert attempt["max_rss_bytes"] > 0
        assert attempt["log"] is None


def test_failures_are_named_with_their_logs(farm):
    farm.write("echo out; echo err >&2; exit 3", "no-such-program", "kill -SEGV $$", "true")
    result = farm.run(status=1)
    for words in ("tasks.txt:1: exit 3", "tasks.txt:2: command not found", "SIGSEGV"):
        assert words in result.stderr
    attempts = [task["attempts"][0] for task in farm.tasks()]
    assert [(a["exit_code"], a["signal"]) for a in attempts[:3]] == [
        (3, None),
        (127, None),
        (None, 11),
    ]
    log = attempts[0]["log"]
    assert (farm / log).read_text() == "out\nerr\n"
    assert os.path.relpath(log, farm.folder) in result.stderr


def test_a_missing_directory_is_named(farm):
    farm.write("#GPUFARM task dir=runs/7", "true")
    assert "tasks.txt:2: cannot enter the directory runs/7: No such" in farm.run(status=1).stderr


def test_a_task_is_told_where_it_is(farm):
    env = environment_of_a_task(farm, slots=1)
    cores = env["GPUFARM_CORES"]
    assert env["GPUFARM_TASK_NAME"] == "probe"
    assert env["GPUFARM_TASK_ID"] == env["GPUFARM_ATTEMPT"] == env["GPUFARM_REPEAT"] == "1"
    assert env["GPUFARM_SLOT"] == env["GPUFARM_GPUS"] == "0"
    assert env["OMP_NUM_THREADS"] == env["SLURM_CPUS_PER_TASK"] == cores
    assert env["GPUFARM_RUN_DIR"] == str(farm / "tasks.txt.run")
    assert env["CUDA_VISIBLE_DEVICES"] in ("", "-1")


def test_the_users_thread_count_stays(farm):
    assert environment_of_a_task(farm, env={"OMP_NUM_THREADS": "7"})["OMP_NUM_THREADS"] == "7"


def test_concurrent_tasks_have_their_own_cores_and_ports(farm):
    note = "echo $MASTER_PORT $(taskset -cp $$ | cut -d: -f2) >> seen"
    farm.write(*[f"{note}; until [ $(wc -l < seen) = 2 ]; do sleep 0.01; done"] * 2)
    farm.run()
    first, second = (line.split() for line in farm.lines("seen"))
    assert first[0] != second[0]
    assert first[1] != second[1] or len(os.sched_getaffinity(0)) == 1


def test_a_task_inherits_no_descriptor_input_or_signal_state(farm):
    farm.write(
        "ls /proc/self/fd > fds",
        "cat > input",
        "grep -E 'Sig(Blk|Ign)' /proc/self/status > signals",
    )
    script = "trap '' INT PIPE CHLD; exec gpufarm --cpu-slots 1 tasks.txt 7< tasks.txt"
    farm.call("bash", "-c", script, stdin="not for tasks")
    assert farm.lines("fds") == ["0", "1", "2", "3"]  # the last is ls's own
    assert farm.lines("input") == []
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in farm.lines("signals")] == [0, 0]


def test_a_task_that_prints_much_is_logged_whole(farm):
    farm.write("head -c 200M /dev/zero")
    farm.run()
    log = farm.tasks()[0]["attempts"][0]["log"]
    assert os.path.getsize(log) == 200 << 20
    os.remove(log)


@pytest.mark.parametrize("logs", ["files", "packed"])
def test_a_task_whose_log_is_cut_short_runs_again(farm, logs):
    farm.write("seq 100000", "#GPUFARM barrier", "touch after")
    full = farm.call(
        "bash", "-c", f"ulimit -f 64; gpufarm --cpu-slots 1 --logs {logs} tasks.txt", status=4
    )
    assert "cannot write" in full.stderr and not (farm / "after").exists()
    farm.run("--logs", logs)
    assert [a["outcome"] for a in farm.tasks()[0]["attempts"]] == ["interrupted", "done"]
    assert farm.call("gpufarm-report", "--log", 1, "tasks.txt").stdout.endswith("\n100000\n")


@pytest.mark.external  # the preloaded library would run before the sanitizers have started
@pytest.mark.parametrize("killed", [False, True])
def test_an_unwritten_log_holds_up_its_own_task_and_no_other(farm, killed):
    (farm / "stall").touch()
    env = {"SLOW_DISK_PATH": "/logs/1/", "SLOW_DISK_STALL": str(farm / "stall")}
    farm.write("echo $PPID > worker; echo result", "true")
    process = farm.start(slots=1, env={"LD_PRELOAD": str(SLOW_DISK), **env})
    wait_for(lambda: farm.lines("worker") and farm.states()[1:] == ["done"])
    assert farm.states()[0] != "done"
    if killed:
        os.kill(int(farm.lines("worker")[0]), signal.SIGKILL)
    (farm / "stall").unlink()
    assert process.wait() == 0
    assert len(farm.tasks()[0]["attempts"]) == 1 + killed
    assert farm.call("gpufarm-report", "--log", 1, "tasks.txt").stdout == "result\n"


def test_writing_to_dev_stderr_does_not_truncate_the_log(farm):
    farm.write("echo one; echo two > /dev/stderr")
    farm.run()
    assert farm.call("gpufarm-report", "--log", 1, "tasks.txt").stdout == "one\ntwo\n"


def test_no_logs_are_kept_on_request(farm):
    farm.write("echo hello")
    farm.run("--logs", "none", "--quiet")
    assert farm.tasks()[0]["attempts"][0]["log"] is None
    assert not list((farm / "tasks.txt.run").glob("logs/**/*.log"))


def test_without_a_card_nothing_runs(farm):
    farm.write("touch ran")
    assert (
        "--cpu-slots"
        in farm.run(
            slots=None, status=2, env={"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
        ).stderr
    )
    assert sorted(path.name for path in farm.folder.iterdir()) == ["tasks.txt"]


def test_tasks_that_want_no_card_need_none(farm):
    farm.write("touch ran")
    farm.run("--gpus-per-task", 0, slots=None)
    assert farm.states() == ["done"]


@pytest.mark.parametrize(
    "arguments, words",
    [
        ([], "no task file"),
        (["--timeout", "90", "tasks.txt"], "ambiguous"),
        (["--order", "random", "tasks.txt"], "longest|file"),
        (["--cpu-slots", "0", "tasks.txt"], "from 1"),
        (["--bogus", "tasks.txt"], "--bogus"),
        (["tasks.txt", "--retries"], "needs a value"),
        (["a", "b"], "one task file"),
        (["missing.txt"], "missing.txt"),
    ],
)
def test_bad_usage(farm, arguments, words):
    farm.write("true")
    assert words in farm.call("gpufarm", *arguments, status=2).stderr


def test_help_and_version(farm):
    assert "--cpu-slots" in farm.call("gpufarm", "--help").stdout
    assert farm.call("gpufarm", "--version").stdout.startswith("gpufarm ")


def test_show_slots_writes_nothing(farm):
    slots = json.loads(farm.call("gpufarm", "--show-slots", "--json", "--cpu-slots", 3).stdout)
    assert [slot["slot"] for slot in slots] == [0, 1, 2]
    assert not list(farm.folder.iterdir())


def test_a_terminal_shows_progress_and_the_time_left(farm):
    farm.write(*["sleep 0.15"] * 5)
    controller, terminal = pty.openpty()
    command = ["gpufarm", "--cpu-slots", "1", "tasks.txt"]
    subprocess.run(command, cwd=farm.folder, env=farm.env, stderr=terminal, check=True)
    shown = os.read(controller, 1 << 16).decode()
    assert "pending, 1 running" in shown
    assert "left\x1b[K\r" in shown


def test_provenance_has_the_commit_but_not_the_environment(farm):
    farm.write("true")
    farm.call("git", "init", "-q")
    farm.call("git", "add", "tasks.txt")
    farm.call("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm", "t")
    farm.write("true $API_KEY")
    farm.run(env={"API_KEY": "hunter2", "LOADEDMODULES": "cuda/12.4"})
    journal = "".join(path.read_text() for path in (farm / "tasks.txt.run/journal").iterdir())
    assert farm.call("git", "rev-parse", "HEAD").stdout.strip() in journal
    assert '"git_dirty":1' in journal
    assert "cuda/12.4" in journal
    assert "hunter2" not in journal


def test_a_card_that_a_stranger_uses_gets_work_last(farm):
    cards = standins.install(farm, 2)
    env = {**farm.env, "CUDA_VISIBLE_DEVICES": cards[0].uuid}
    stranger = subprocess.Popen(
        ["gpu-task", "--mib", "100", "--until", "never"], env=env, cwd=farm.folder
    )
    farm.started.append(stranger)
    wait_for(lambda: list((cards[0].folder / "users").iterdir()))
    farm.write("gpu-task > seen")
    assert cards[0].pci in farm.run(slots=None).stderr
    assert farm.lines("seen") == [cards[1].uuid]
