"""The run directory: damage, versions, the lock, a full disk, logs and modes."""

import os
import stat
import subprocess

import pytest
from harness import ROOT, require, wait_for

GATED = "echo started >> started; until [ -e go ]; do sleep 0.02; done"
ANOTHER_HOST = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


def need_namespaces():
    probe = subprocess.run([*ANOTHER_HOST, "true"], capture_output=True)
    require(probe.returncode == 0, "making namespaces needs root")


def counted(count):
    return [f"echo {number} >> ran" for number in range(count)]


def segment(farm):
    return farm / "tasks.txt.run/journal/000001.jsonl"


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def start_gated(farm):
    farm.write(GATED)
    process = farm.start()
    wait_for(lambda: farm.lines("started"))
    return process


def test_a_cut_journal_repeats_only_what_it_lost(farm):
    farm.write(*counted(6))
    farm.run(slots=1)
    whole = segment(farm).read_bytes()
    segment(farm).write_bytes(whole[: whole.rindex(b'"outcome":"done"')])
    assert "damaged" not in farm.run(slots=1).stderr
    assert farm.lines("ran") == list("0123455")
    assert farm.states() == ["done"] * 6


@pytest.mark.parametrize("place", [0, 0.8], ids=["start", "middle"])
def test_a_zeroed_block_is_reported_and_costs_only_its_records(farm, place):
    farm.write(*counted(100))
    farm.run()
    whole = segment(farm).read_bytes()
    start = int(len(whole) * place)
    damaged = whole[:start] + bytes(4096) + whole[start + 4096 :]
    segment(farm).write_bytes(damaged)
    lost = [
        line
        for line in whole.splitlines(True)
        if b'"outcome":"done"' in line and line not in damaged
    ]

    assert "damaged" in farm.run().stderr
    assert len(farm.lines("ran")) == 100 + len(lost)
    assert [(task["command"], task["state"]) for task in farm.tasks()] == [
        (command, "done") for command in counted(100)
    ]


def test_a_newer_journal_is_refused_untouched(farm):
    farm.write("false")
    farm.run(status=1)
    segment(farm).write_text(segment(farm).read_text().replace('"format":1', '"format":2'))
    before = snapshot(farm / "tasks.txt.run")
    assert "newer gpufarm" in farm.run("--fresh", status=2).stderr
    assert "newer gpufarm" in farm.call("gpufarm-report", "tasks.txt", status=2).stderr
    assert snapshot(farm / "tasks.txt.run") == before


@pytest.mark.parametrize("launcher", [[], ANOTHER_HOST], ids=["same-host", "another-host"])
def test_a_second_farm_is_refused(farm, launcher):
    if launcher:
        need_namespaces()
    first = start_gated(farm)
    farm.launcher = launcher
    assert "already running" in farm.run(status=2).stderr
    (farm / "go").touch()
    assert first.wait() == 0
    assert farm.lines("started") == ["started"]


def test_a_killed_farms_lock_is_taken_over(farm):
    start_gated(farm).kill()
    farm.write("true")
    assert "waiting" not in farm.run().stderr
    assert farm.states() == ["done"]


def test_a_farm_that_died_long_ago_on_another_host_is_succeeded(farm):
    need_namespaces()
    farm.launcher = ANOTHER_HOST
    start_gated(farm).kill()
    holder = farm / "tasks.txt.run/lock/000001.holder"
    wait_for(lambda: "running" not in farm.states())
    os.utime(holder, (0, 0))
    farm.launcher = []
    (farm / "go").touch()
    farm.run()
    assert farm.states() == ["done"]


def test_a_full_disk_stops_the_farm_and_leaves_it_resumable(farm):
    need_namespaces()
    farm.write("cat /dev/zero > disk/filler; true", *counted(1000))
    (farm / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs disk
        farm="gpufarm --cpu-slots 1 --run-dir disk/run tasks.txt"
        $farm 2> full.err; echo $? $(wc -l < ran)
        $farm 2> still-full.err; echo $? $(wc -l < ran)
        mount -o remount,size=8m disk
        sed -i 1d tasks.txt
        $farm 2> resumed.err; echo $? $(sort -u ran | wc -l)
    """
    (farm / "ran").touch()
    output = farm.call("unshare", "--mount", "sh", "-c", script).stdout
    full, still_full, resumed = [tuple(map(int, line.split())) for line in output.splitlines()]
    assert full[0] == 4 and full[1] < 1000
    assert still_full[0] in (2, 4) and still_full[1] == full[1]
    assert resumed == (0, 1000)
    for name in ("full.err", "still-full.err"):
        assert "No space left on device" in (farm / name).read_text()
    assert "damaged" not in (farm / "resumed.err").read_text()


def test_packed_logs_can_be_read_after_a_kill(farm):
    farm.write(*[f"echo out {n}; echo err {n} >&2" for n in range(1, 31)], f"echo last; {GATED}")
    process = farm.start("--logs", "packed")

    def log(task):
        return farm.call("gpufarm-report", "--log", task, "tasks.txt", status=None).stdout

    wait_for(lambda: "last" in log(31) and farm.states().count("done") == 30)
    process.kill()
    assert [log(17), log(31)] == ["out 17\nerr 17\n", "last\n"]
    assert [path.suffix for path in (farm / "tasks.txt.run/logs/1").iterdir()] == [".pack"]


@pytest.mark.parametrize("umask", [0o077, 0o002])
def test_files_follow_the_umask(farm, umask):
    farm.write("echo hello")
    (farm / "tasks.txt").chmod(0o666)
    farm.call("sh", "-c", f"umask {umask:o}; gpufarm --cpu-slots 1 tasks.txt")
    paths = snapshot(farm / "tasks.txt.run")
    assert any(path.suffix == ".log" for path in paths)
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) == (0o777 if path.is_dir() else 0o666) & ~umask


def test_a_folder_with_other_files_can_hold_a_run(farm):
    for name in ("logs/train.log", "control/valve.txt", "journal/monday.jsonl"):
        (farm / name).parent.mkdir()
        (farm / name).write_text("mine")
    farm.write("echo hello")
    farm.run("--run-dir", ".")
    farm.run("--run-dir", ".", "--fresh")
    assert farm.lines("control/valve.txt") == farm.lines("journal/monday.jsonl") == ["mine"]
    assert farm.report(".")["summary"]["done"] == 1


def test_a_run_of_format_1_opens_whole_and_resumes(farm):
    """Every later release must pass this with the fixture as it is.

    It holds a whole first pass, a second with packed logs that was added to and then killed,
    and a resume of that which was stopped."""
    fixture = ROOT / "tests/fixtures/format-1"
    farm.call("cp", "-r", "--no-preserve=mode", f"{fixture}/.", ".")

    def outcomes():
        return [" ".join(each["outcome"] for each in task["attempts"]) for task in farm.tasks()]

    def log(task):
        result = farm.call("gpufarm-report", "--log", task, "tasks.txt")
        assert "damaged" not in result.stderr
        return result.stdout

    recorded = outcomes()
    assert recorded == [
        "done done",
        "done done",
        "failed done failed done",
        "failed failed failed",
        "done interrupted interrupted",
        "done",
        "done",
    ]
    assert farm.states() == ["done", "done", "done", "failed", "pending", "cancelled", "done"]
    assert (log(2), log("broken")) == ("model café\n", "not mended\n")

    (farm / "go").touch()
    (farm / "mended").touch()
    farm.run(status=1)
    assert farm.states() == ["done"] * 5 + ["cancelled", "done"]
    recorded[3:5] = [f"{earlier} done" for earlier in recorded[3:5]]
    assert outcomes() == recorded
