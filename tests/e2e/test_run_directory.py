"""A run directory that goes away under its farm, and who may look into one."""

import os
import signal
import stat

import pytest
from harness import PATIENCE, is_alive, require, wait_for

RUN = "tasks.txt.run"

# flock shows a second copy of the task, which would find the file locked.
ALONE = (
    "flock -n {0}/alone sh -c 'echo $$ >> {0}/starts; until test -e {0}/go; do sleep 0.05; done'"
    " || touch {0}/twice"
)

LOSSES = {
    "deleted": "rm -r out/run",
    "renamed": "mv out/run out/old",
    "replaced by a copy": "mv out/run out/old && cp -a out/old out/run",
    "replaced by a file": "rm -r out/run && touch out/run",
    "emptied": "rm -r out/run/*",
    "parent deleted": "rm -r out",
    "lock deleted": "rm -r out/run/lock",
    "journal deleted": "rm -r out/run/journal",
    "segment replaced": "sed -i '' out/run/journal/*",
}


def start_alone(farm):
    farm.write(ALONE.format(farm.folder))
    process = farm.start("--run-dir", "out/run")
    return process, int(wait_for(lambda: farm.lines("starts"))[0])


@pytest.mark.parametrize("loss", LOSSES)
def test_a_farm_that_loses_its_run_directory_ends_its_tasks(farm, loss):
    process, task = start_alone(farm)
    farm.call("sh", "-c", LOSSES[loss])
    assert process.wait(PATIENCE) == 4
    assert "removed, renamed or replaced" in farm.output()
    assert not is_alive(task)


@pytest.mark.parametrize("loss", ["rm -r run", "mv run old", "rm -r run; echo gone"])
def test_a_loss_in_the_last_moment_is_not_a_success_and_output_does_not_undo_it(farm, loss):
    farm.write(loss)
    farm.run("--run-dir", "run", status=4)
    assert not (farm / "run").exists()


def test_a_loss_cuts_a_stops_grace_short(farm):
    farm.write("trap 'touch asked' TERM; touch started; while :; do sleep 0.05; done")
    process = farm.start("--grace", "1h")
    wait_for((farm / "started").exists)
    process.terminate()
    wait_for((farm / "asked").exists)
    farm.call("rm", "-r", RUN)
    assert process.wait(PATIENCE) == 4


@pytest.mark.parametrize("loss", ["deleted", "renamed", "parent deleted", "lock deleted"])
def test_a_second_farm_waits_for_the_tasks_of_one_that_has_not_noticed(farm, loss):
    first, _ = start_alone(farm)
    first.send_signal(signal.SIGSTOP)
    farm.call("sh", "-c", LOSSES[loss])
    second = farm.start("--run-dir", "out/run")
    wait_for((farm / "out/run/lock").exists)
    first.send_signal(signal.SIGCONT)
    assert first.wait(PATIENCE) == 4
    wait_for(lambda: len(farm.lines("starts")) == 2 or (farm / "twice").exists())
    (farm / "go").touch()
    assert second.wait(PATIENCE) == 0
    assert not (farm / "twice").exists()


def test_a_second_farm_gives_up_on_one_that_stays_suspended(farm):
    first, _ = start_alone(farm)
    first.send_signal(signal.SIGSTOP)
    farm.call("rm", "-r", "out/run")
    assert "still running in an earlier" in farm.run("--run-dir", "out/run", status=2).stderr
    first.send_signal(signal.SIGCONT)
    assert first.wait(PATIENCE) == 4
    assert not (farm / "twice").exists()


def openness(folder):
    """Every permission that the group or others have to anything in it."""
    modes = 0
    for path in [folder, *folder.rglob("*")]:
        modes |= path.lstat().st_mode & 0o077
    return modes


@pytest.fixture
def shared(farm):
    """A farm whose umask keeps nothing back."""
    before = os.umask(0)
    farm.write("echo secret")
    yield farm
    os.umask(before)


@pytest.mark.parametrize("logs", ["files", "packed"])
@pytest.mark.parametrize(
    ("mode", "expected"), [(0o600, 0), (0o640, 0o050), (0o644, 0o055), (0o664, 0o075)]
)
def test_a_run_is_as_open_as_its_task_file(shared, logs, mode, expected):
    (shared / "tasks.txt").chmod(mode)
    shared.run("--logs", logs)
    assert openness(shared / RUN) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat tasks.txt | {} -", 0),
        ("{} <(cat tasks.txt)", 0),
        ("{} - <<< 'echo secret'", 0),
        ("chmod 600 tasks.txt; {} - < tasks.txt", 0),
        ("chmod 644 tasks.txt; {} - < tasks.txt", 0o055),
        ("chmod 600 tasks.txt; ln -s tasks.txt link; {} link", 0),
        ("mkdir -m 700 closed; mv tasks.txt closed; {} closed/tasks.txt", 0),
    ],
)
def test_a_run_follows_wherever_its_tasks_came_from(shared, command, expected):
    shared.call("bash", "-c", command.format("gpufarm --cpu-slots 1 --run-dir out"))
    assert openness(shared / "out") == expected


def test_another_group_gets_only_what_others_may(shared):
    require(os.geteuid() == 0, "only root may choose any group")
    os.chown(shared / "tasks.txt", -1, os.getegid() + 1)
    (shared / "tasks.txt").chmod(0o640)
    shared.run()
    assert openness(shared / RUN) == 0


def test_an_existing_run_is_closed_and_never_opened_again(shared):
    shared.run()
    assert openness(shared / RUN) == 0o077
    (shared / "tasks.txt").chmod(0o600)
    shared.run()
    assert openness(shared / RUN) == 0
    shared.write("echo public")
    (shared / "tasks.txt").chmod(0o666)
    shared.run()
    assert openness(shared / RUN) == 0


@pytest.mark.parametrize("file", ["more.txt", "-"])
def test_a_private_addition_closes_the_run(shared, file):
    process = shared.start("--keep-alive")
    wait_for(lambda: list((shared / RUN).glob("logs/*/*/*.log")))
    (shared / "more.txt").touch(0o600)
    (shared / "more.txt").write_text("echo more\n")
    shared.ctl("add", file, stdin="echo more\n")
    shared.ctl("drain")
    assert process.wait(PATIENCE) == 0
    assert shared.states() == ["done", "done"]
    assert openness(shared / RUN) == 0


def test_a_folder_with_other_uses_keeps_its_own_permissions(shared):
    (shared / "project/logs").mkdir(parents=True)
    (shared / "project/logs/train.log").touch()
    (shared / "tasks.txt").chmod(0o600)
    shared.run("--run-dir", "project")
    others = [shared / name for name in ("project", "project/logs", "project/logs/train.log")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in others] == [0o777, 0o777, 0o666]
    assert [openness(shared / "project" / name) for name in ("journal", "logs/1")] == [0, 0]
