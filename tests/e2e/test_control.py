"""gpufarm-ctl against real farms."""

import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, is_alive, require, wait_for

GATED = "echo $$ >> started; until [ -e go ]; do sleep 0.02; done"
UNHEARD = 3


def start(farm, *lines, options=(), slots=1):
    """Starts a farm whose first task waits for the file 'go'."""
    farm.write("#GPUFARM task name=gate", GATED, *lines)
    process = farm.start(*options, slots=slots)
    wait_for(lambda: farm.lines("started"))
    return process


def let_finish(farm, process):
    (farm / "go").touch()
    return process.wait()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a run and what to do"),
        (["stop"], "unknown request 'stop'"),
        (["add"], "add takes one file"),
        (["add", "absent.txt"], "absent.txt: No such file"),
        (["add", "/dev/zero"], "more than 16"),
        (["cancel"], "ids or names"),
        (["pause", "now"], "takes no argument"),
    ],
)
def test_bad_usage_is_explained(farm, arguments, cause):
    assert cause in farm.ctl(*arguments, status=2).stderr


def test_the_sender_asks_bash_about_syntax_so_that_the_farm_need_not_wait(farm):
    assert "stdin:2: " in farm.ctl("add", "-", stdin="true\nif true; then\n", status=2).stderr


def test_it_says_when_no_farm_is_running(farm):
    assert "no farm is running" in farm.ctl("pause", status=UNHEARD).stderr
    killed = start(farm)
    killed.kill()
    assert "no farm is running" in farm.ctl("add", "-", stdin="false", status=UNHEARD).stderr
    (farm / "go").touch()
    farm.run()
    assert "no farm is running" in farm.ctl("drain", status=UNHEARD).stderr
    assert farm.states() == ["done"]


def test_keep_alive_waits_for_tasks_until_drained(farm):
    process = start(farm, options=["--keep-alive"])
    (farm / "go").touch()
    wait_for(lambda: farm.states() == ["done"])
    (farm / "more.txt").write_bytes(b"#GPUFARM task after=gate\r\necho caf\xe9 > added\r\n")
    farm.ctl("add", "more.txt", run="tasks.txt.run")
    farm.ctl("drain")
    assert process.wait() == 0
    assert (farm / "added").read_bytes() == b"caf\xe9\n"


def test_a_task_adds_tasks_from_any_directory(farm):
    farm.write("cd /; echo 'touch child' | gpufarm-ctl \"$GPUFARM_RUN_DIR\" add -")
    farm.run(slots=1)
    assert (farm / "child").exists()
    farm.run(slots=1)
    assert [len(task["attempts"]) for task in farm.tasks()] == [1, 1]


def test_many_senders_are_each_heard_once(farm):
    process = start(farm, slots=2)
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda n: farm.ctl("add", "-", stdin=f"echo {n % 20} >> ran"), range(40)))
    assert let_finish(farm, process) == 0
    assert sorted(map(int, farm.lines("ran"))) == sorted([*range(20)] * 2)


def test_a_bad_addition_changes_nothing(farm):
    process = start(farm)
    refusal = farm.ctl("add", "-", stdin="true\n#GPUFARM task timeout=90\ntrue\n", status=2)
    assert "stdin:2" in refusal.stderr
    assert "NUL" in farm.ctl("add", "-", stdin="true\nfal\0se\n", status=2).stderr
    assert let_finish(farm, process) == 0
    assert farm.states() == ["done"]


def test_added_tasks_survive_a_kill(farm):
    process = start(farm)
    farm.ctl("add", "-", stdin="echo added >> ran\n")
    process.kill()
    wait_for(lambda: not is_alive(farm.lines("started")[0]))
    (farm / "go").touch()
    farm.run()
    assert farm.lines("ran") == ["added"]
    assert farm.states() == ["done", "done"]


def test_cancelled_tasks_stay_cancelled_until_fresh(farm):
    process = start(farm, "echo 2 >> ran", "echo 3 >> ran")
    assert "nothing" in farm.ctl("cancel", "3", "nothing", status=2).stderr
    farm.ctl("cancel", "2", "gate")
    assert process.wait() == 1
    assert not is_alive(farm.lines("started")[0])
    (farm / "go").touch()
    farm.run(status=1)
    assert farm.states() == ["cancelled", "cancelled", "done"]
    assert farm.lines("ran") == ["3"]
    farm.run("--fresh")
    assert farm.states() == ["done"] * 3


def test_pause_holds_back_the_queue_until_resume(farm):
    process = start(farm, "test -e resumed")
    farm.ctl("pause")
    (farm / "go").touch()
    wait_for(lambda: farm.states()[:1] == ["done"])
    assert farm.states() == ["done", "pending"]
    (farm / "resumed").touch()
    farm.ctl("resume")
    assert process.wait() == 0


def test_a_request_that_timed_out_never_takes_effect(farm):
    process = start(farm)
    process.send_signal(signal.SIGSTOP)
    assert "withdrawn" in farm.ctl("cancel", "gate", status=UNHEARD).stderr
    process.send_signal(signal.SIGCONT)
    farm.ctl("resume")
    assert let_finish(farm, process) == 0


def test_only_the_owner_is_obeyed(farm):
    require(os.geteuid() == 0, "being two users needs root")
    with tempfile.TemporaryDirectory() as name:
        shared = Path(name)
        shared.chmod(0o777)
        farm.launcher = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
        process = start(farm, options=["--run-dir", shared / "run"])
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        ctl = shutil.copy(BUILD / "bin/gpufarm-ctl", shared)
        refusal = farm.call(*as_nobody, ctl, shared / "run", "cancel", "gate", status=UNHEARD)
        assert "only the user who started" in refusal.stderr
        assert let_finish(farm, process) == 0
