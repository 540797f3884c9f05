"""The summary, the lists and the JSON of gpufarm-report."""

import json
import os
import re
from pathlib import Path

import pytest
from journals import EPOCH, begin, moment, prose, view
from pytest import approx

HOSTILE = "echo \x1b]0;owned\x07 \x1b[2J \x9b31m \r</script>"
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def test_json_describes_tasks_attempts_and_cards(farm):
    journal = begin(farm, job_id="77", command_line="gpufarm tasks.txt")
    journal.add("context", git_commit="abc", git_dirty=1, variables="CONDA_PREFIX=/e=1\n")
    journal.slots(2, model="A100")
    journal.task(1, "second", line=9)
    journal.task(2, "first", line=3, name="wide", tags='lr=0.1\no"dd=a=b\n')
    journal.task(3, "added", line=1, source=1)
    journal.task(4, "dropped")
    journal.add("mark", id=4, mark="dropped")
    readings = {"cpu_us": 1500000, "gpu_energy_mj": 2500, "scripts": "00ff00ff00ff00ff a b.py\n"}
    journal.attempt(2, 1, 4, slots="0-1", output=b"hello\n", flags=["throttled"], **readings)
    journal.attempt(1, 5, 3, slot=1, outcome="failed", exit_code=None, signal=11)
    journal.attempt(3, 5, 1, slot=2, slots="")
    journal.close(10)

    report = farm.report()
    first, second, added = report["tasks"]
    wide, crashed, cardless = (task["attempts"][0] for task in report["tasks"])
    assert report["schema"] == 1
    assert (first["id"], first["name"], first["tags"]) == (2, "wide", {"lr": "0.1", 'o"dd': "a=b"})
    assert (second["state"], second["seconds"], added["source"]) == ("failed", None, 1)
    assert (wide["start"], wide["seconds"], wide["cpu_seconds"]) == (EPOCH + 1, 4, 1.5)
    assert (wide["gpus"], wide["flags"]) == (["GPU-n1-0", "GPU-n1-1"], ["throttled"])
    assert wide["scripts"] == {"a b.py": "00ff00ff00ff00ff"}
    assert os.path.isabs(wide["log"]) and Path(wide["log"]).read_text() == "hello\n"
    assert (crashed["signal"], crashed["exit_code"]) == (11, None)
    assert "SIGSEGV" in crashed["cause"]
    assert [crashed[name] for name in ("log", "max_rss_bytes", "gpu_energy_joules")] == [None] * 3
    assert cardless["gpus"] == []
    assert [(s["busy_seconds"], s["idle_seconds"]) for s in report["slots"]] == [(4, 6), (7, 3)]
    expected = {"tasks": 3, "done": 2, "failed": 1, "pending": 0, "wall_seconds": 10}
    expected.update(busy_fraction=0.55, energy_joules=2.5, gpu_hours=approx(20 / 3600))
    assert {name: report["summary"][name] for name in expected} == expected
    session = report["sessions"][0]
    assert (session["job_id"], session["git_dirty"]) == ("77", True)
    assert session["variables"] == {"CONDA_PREFIX": "/e=1"}


def test_wall_time_sums_the_sessions_of_the_current_pass(farm):
    journal = begin(farm)
    journal.slots(1, host="old")
    journal.ran(1, "a", 50, host="old")
    journal.ran(2, "b", 50, start=50, host="old")
    journal.close(100)
    journal.session(1000, pass_=2).slots(1, host="n10")
    journal.attempt(1, 1000, 4, host="n10")
    journal.close(1005, exit_status=3)
    journal.session(9000, pass_=2).slots(1, host="n9")
    journal.attempt(2, 9001, 2, host="n9")
    journal.close(9003)

    report = farm.report()
    assert report["summary"]["wall_seconds"] == 8
    assert [(s["host"], s["idle_seconds"]) for s in report["slots"]] == [("n9", 1), ("n10", 1)]
    assert [attempt["pass"] for attempt in report["tasks"][0]["attempts"]] == [1, 2]
    assert [task["seconds"] for task in report["tasks"]] == [4, 2]
    assert "pass 2, 2 sessions" in view(farm)


def test_an_attempt_of_a_killed_farm_is_interrupted(farm):
    journal = begin(farm)
    journal.slots(2)
    journal.task(1)
    journal.attempt(1, 0, None, log="logs/never-created")
    journal.ran(2, "b", 6, slot=1)
    journal.close()

    report = farm.report()
    (attempt,) = report["tasks"][0]["attempts"]
    assert (attempt["outcome"], attempt["seconds"], attempt["log"]) == ("interrupted", None, None)
    assert farm.states() == ["pending", "done"]
    assert (report["summary"]["status"], report["summary"]["busy_fraction"]) == ("killed", 1)
    assert "1 task left" in view(farm)


def test_overlapping_attempts_count_once(farm):
    journal = begin(farm)
    journal.slots(1, model="A100")
    for id, (start, seconds) in enumerate([(2, 1), (0, 5), (4, 2), (8, 1)], 1):
        journal.ran(id, "x", seconds, start=start)
    journal.close(10)
    assert farm.report()["slots"][0]["busy_seconds"] == 7


def test_idle_time_is_attributed_to_its_causes(farm):
    journal = begin(farm)
    journal.slots(3)
    journal.ran(1, "parent", 9, start=1)
    journal.ran(2, "a", 1, start=1, slot=1)
    journal.ran(3, "b", 1, start=3, slot=1)
    journal.ran(4, "child", 10, start=10, task={"dependent": True})
    journal.add("retirement", host="n1", slot=2, time_us=moment(1), reason="failed its check")
    journal.close(20)

    summary = farm.report()["summary"]
    causes = {"startup": 3, "gaps": 1, "dependencies": 6, "tail": 10, "retired": 19}
    assert summary["idle_seconds_by_cause"] == causes
    assert (summary["idle_seconds"], summary["lower_bound_seconds"]) == (39, 10)
    assert "n1:2 (failed its check)" in view(farm)


def test_a_slot_that_waits_for_its_first_task_is_not_starting_up(farm):
    journal = begin(farm)
    journal.slots(2)
    journal.ran(1, "parent", 5, start=1)
    journal.ran(2, "child", 2, start=6, slot=1, task={"dependent": True})
    journal.ran(3, "unrelated", 2, start=6)
    journal.close(8)
    idle = farm.report()["slots"][1]["idle_seconds_by_cause"]
    assert (idle["startup"], idle["dependencies"]) == (1, 5)


def test_cpu_slots_claim_nothing_about_gpus(farm):
    journal = begin(farm)
    journal.slots(2)
    journal.ran(1, "a", 1)
    journal.close(1)

    report = farm.report()
    assert (report["summary"]["gpu_hours"], report["slots"][0]["gpu"]) == (None, None)
    assert report["tasks"][0]["attempts"][0]["gpus"] == []
    assert not re.search("GPU|card|energy", view(farm), re.IGNORECASE)


@pytest.mark.parametrize("tasks", [None, 0, 1])
def test_every_view_copes_without_slots_or_records(farm, tasks):
    journal = begin(farm)
    if tasks:
        journal.ran(1, "a", 1, slots="")
    if tasks is not None:
        journal.close(1)
    assert farm.report()["summary"]["busy_fraction"] is None
    views = ["", "--tasks", "--failed", "--csv", "--watch", "--html -", "--compare tasks.txt"]
    for options in views:
        text = view(farm, *options.split())
        assert text and not re.search(r"\b(nan|inf)\b", text)


def test_the_summary_names_what_casts_doubt_on_timings(farm):
    journal = begin(farm)
    journal.slots(1, model="A100")
    journal.ran(1, "a", 1, flags=["foreign_process"], scripts=f"{'a' * 16} train.py\n")
    journal.ran(
        2, "b", 1, start=1, cold_reason="it sets sys.path", scripts=f"{'b' * 16} train.py\n"
    )
    journal.lines.append("\0\0\0\0\n")
    journal.close(2)

    text = prose(view(farm))
    for fact in ["damaged", "foreign_process (1)", "it sets sys.path", "versions of train.py (2)"]:
        assert fact in text
    assert re.search("aaaaaaaa .*a\n.* bbbbbbbb .*b\n", view(farm, "--tasks"))
    assert "damaged" in farm.call("gpufarm-report", "--csv", "tasks.txt").stderr


@pytest.mark.parametrize(
    "percent, gigabytes, per_gpu, advised",
    [
        (18, 2, None, True),
        (90, 2, None, False),
        (18, 30, None, False),
        (None, 2, None, False),
        (18, 2, "auto", False),
    ],
)
def test_sharing_is_advised_only_for_underused_cards(farm, percent, gigabytes, per_gpu, advised):
    journal = begin(farm, per_gpu=per_gpu)
    journal.slots(1, model="A100", memory_bytes=40 << 30)
    readings = {"gpu_busy_percent": percent, "gpu_memory_bytes": gigabytes << 30}
    for id in range(1, 5):
        journal.ran(id, "./solve", 60, start=60 * (id - 1), **readings)
    journal.close(240)
    expected = ["cards averaged 18% busy while tasks ran: try --per-gpu auto"]
    assert farm.report()["advice"] == (expected if advised else [])


@pytest.mark.parametrize("start, advice", [(0, "about 3 slots would"), (10, "estimate=")])
def test_a_long_tail_is_explained(farm, start, advice):
    journal = begin(farm)
    journal.slots(4)
    journal.ran(1, "long", 20, start=start)
    for slot in range(0 if start else 1, 4):
        journal.ran(2 + slot, "short", 10, slot=slot)
    if not start:
        journal.ran(2, "tiny", 1, start=10, slot=1)
    journal.close(start + 20)
    assert advice in prose(view(farm))


def test_energy_and_utilisation_come_from_the_samples(farm):
    journal = begin(farm)
    journal.slots(1, model="A100")
    for second, percent, watts in [(1, 100, 300), (4, 20, 100)]:
        readings = {"busy_percent": percent, "power_mw": 1000 * watts}
        journal.add("sample", host="n1", slot=0, time_us=moment(second), **readings)
    journal.close(4)
    (slot,) = farm.report()["slots"]
    assert (slot["gpu_busy_percent"], slot["card_energy_joules"]) == (40, 600)


@pytest.mark.parametrize("hosts, each", [(1, 100), (2500, 4)])
def test_the_summary_fits_one_screen(farm, hosts, each):
    journal = begin(farm)
    for host in range(hosts):
        journal.slots(each, host=f"node{host}", model="A100")
    for id in range(1, hosts * each):
        place = {"host": f"node{id // each}", "slot": id % each}
        journal.ran(id, "x" * 300, 1, outcome="done" if id % 3 else "failed", **place)
    journal.close(1)

    lines = view(farm).splitlines()
    assert len(lines) < 30 and max(map(len, lines)) <= 100
    assert "least busy: node0:0, 0%" in lines


def test_failures_show_their_cause_and_last_lines(farm):
    journal = begin(farm)
    journal.slots(1)
    output = b"".join(b"step %d\n" % n for n in range(9999)) + b"10%\r99%\r\nValueError: no"
    journal.ran(1, "fine", 1)
    journal.ran(2, "pyhton x", 1, outcome="failed", exit_code=127, output=output, task={"line": 7})
    journal.close(1)

    text = view(farm, "--failed")
    assert "line 7: command not found" in text and "pyhton x" in text and "fine" not in text
    assert "  | step 9998\n  | 99%\n  | ValueError: no\n" in text and "step 9990" not in text
    assert farm.tasks()[1]["attempts"][0]["log"] in text


def test_a_log_is_found_by_id_name_and_attempt(farm):
    journal = begin(farm)
    journal.task(1, name="fit")
    journal.attempt(1, 0, 1, outcome="failed", output=b"first\n")
    journal.attempt(1, 1, 1, output=b"\x1b[1msecond\n")
    journal.task(2)
    journal.close(2)

    assert view(farm, "--log", "1") == view(farm, "--log", "fit") == "\x1b[1msecond\n"
    assert view(farm, "--log", "fit", "--attempt", "1") == "first\n"
    for options, cause in [("9", "no task"), ("2", "not started"), ("1 --attempt 3", "no attempt")]:
        result = farm.call("gpufarm-report", "tasks.txt", "--log", *options.split(), status=2)
        assert cause in result.stderr


def test_users_text_cannot_drive_a_terminal(farm):
    journal = begin(farm)
    journal.slots(1, host=HOSTILE, model=HOSTILE)
    members = {"host": HOSTILE, "task": {"name": HOSTILE}, "cold_reason": HOSTILE}
    journal.ran(1, HOSTILE, 1, **members)
    journal.ran(2, HOSTILE, 1, outcome="failed", output=HOSTILE.encode() + b"\x07\xff\0", **members)
    journal.add("retirement", host=HOSTILE, slot=0, time_us=moment(1), reason=HOSTILE)
    journal.close(1)

    for options in ["", "--tasks", "--failed", "--csv", "--json", "--compare tasks.txt"]:
        text = view(farm, *options.split())
        assert "owned" in text and not CONTROLS.search(text)
    assert farm.tasks()[0]["command"] == HOSTILE


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("", "name a run"),
        ("missing.txt", "missing.txt"),
        ("--tasks --csv x", "one view"),
        ("--bogus x", "--bogus"),
        ("x --log", "--log needs a value"),
        ("--attempt 1 x", "goes with --log"),
        ("x y", "'y' is extra"),
    ],
)
def test_bad_usage_is_explained(farm, arguments, cause):
    assert cause in farm.call("gpufarm-report", *arguments.split(), status=2).stderr


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(farm):
    journal = begin(farm)
    for id in range(1, 3000):
        journal.ran(id, "x" * 100, 1)
    journal.close(1)

    for trap in ["", "trap '' PIPE;"]:
        result = farm.call("bash", "-c", f"{trap} gpufarm-report --json tasks.txt | head -c 1")
        assert (result.stdout, result.stderr) == ("{", "")
    for options in [">/dev/full", "--csv >/dev/full", "--html /dev/full"]:
        result = farm.call("bash", "-c", f"gpufarm-report tasks.txt {options}", status=4)
        assert "No space left" in result.stderr


def test_a_page_never_replaces_the_task_file(farm):
    farm.write("precious")
    begin(farm).close(1)
    farm.call("gpufarm-report", "--html", "tasks.txt", "tasks.txt", status=2)
    assert farm.lines("tasks.txt") == ["precious"]
    for _ in range(2):
        view(farm, "--html", "page")
    assert farm.lines("page")[-1] == "</html>"


def test_json_lines_hold_what_the_json_does(farm):
    farm.write(
        "#GPUFARM task tag.a='}' retries=1", "echo $'\\n]'; false", "#GPUFARM barrier", "true"
    )
    farm.run(status=1)
    overview, *lines = map(json.loads, view(farm, "--json-lines").splitlines())
    tasks = [{**task, "attempts": attempts} for task, attempts in zip(lines[::2], lines[1::2])]
    assert [len(task["attempts"]) for task in tasks] == [2, 0]
    assert {**overview, "tasks": tasks} == farm.report()


def test_every_slot_stays_on_its_host(farm):
    hosts = [f"n{n}" for n in range(10, 20)] + [f"gpu{n}-01" for n in range(10)]
    journal = begin(farm)
    for host in hosts:
        journal.slots(4, host=host, model="A100")
    places = [(host, slot) for host in hosts for slot in range(4)]
    for id, (host, slot) in enumerate(places, 1):
        journal.ran(id, "x", 1, host=host, slot=slot)
    journal.close(1)

    report = farm.report()
    assert {(slot["host"], slot["slot"]) for slot in report["slots"]} == set(places)
    cards = [task["attempts"][0]["gpus"] for task in report["tasks"]]
    assert cards == [[f"GPU-{host}-{slot}"] for host, slot in places]
