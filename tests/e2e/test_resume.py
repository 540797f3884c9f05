"""Running the same command again: what is skipped, what runs, and what is stale."""

import shutil
import signal

from harness import wait_for


def ran(farm):
    """What has run since the last call."""
    lines = farm.lines("ran")
    (farm / "ran").write_text("")
    return lines


def note(*words):
    return [f"echo {word} >> ran" for word in words]


def test_done_tasks_are_skipped_and_failures_run_last(farm):
    farm.write("echo a >> ran; test -e fixed", *note("b"))
    farm.run(slots=1, status=1)
    (farm / "fixed").touch()
    farm.write("echo a >> ran; test -e fixed", *note("b", "c"))
    assert ran(farm) == ["a", "b"]
    told = farm.run(slots=1).stderr
    assert ran(farm) == ["c", "a"]
    assert "skipping 1 of 3" in told
    assert "--fresh" in told
    farm.run()
    assert ran(farm) == []


def test_edits_to_other_lines_change_nothing(farm):
    farm.write(*note("a", "b", "b"))
    farm.run()
    ids = [task["id"] for task in farm.tasks()]
    ran(farm)
    farm.write(*note("new", "b", "b", "b"))
    farm.run(slots=1)
    assert ran(farm) == ["new", "b"]
    assert [task["id"] for task in farm.tasks()][1:3] == ids[1:]


def test_named_variables_are_part_of_a_task(farm):
    farm.write("echo $MODEL >> ran")
    for model in "aba":
        farm.run(env={"MODEL": model})
    assert ran(farm) == ["a", "b"]


def test_another_directory_is_another_task_but_a_moved_project_is_not(farm):
    (farm / "project/sub").mkdir(parents=True)
    (farm / "project/tasks.txt").write_text(f"echo $(basename $PWD) >> {farm / 'ran'}\n")
    farm.call("env", "-C", "project", "gpufarm", "--cpu-slots", 1, "tasks.txt")
    shutil.move(farm / "project", farm / "moved")
    farm.call("env", "-C", "moved", "gpufarm", "--cpu-slots", 1, "tasks.txt")
    farm.call("env", "-C", "moved/sub", "gpufarm", "--cpu-slots", 1, "../tasks.txt")
    assert ran(farm) == ["project", "sub"]


def test_a_fresh_pass_keeps_earlier_timings(farm):
    farm.write("echo pass")
    farm.run()
    farm.run("--fresh")
    attempts = farm.tasks()[0]["attempts"]
    assert [attempt["pass"] for attempt in attempts] == [1, 2]
    assert len({attempt["log"] for attempt in attempts}) == 2


def test_more_repeats_add_to_those_done(farm):
    farm.write(*note("a$GPUFARM_REPEAT", "b$GPUFARM_REPEAT"))
    farm.run("--repeat", 2, slots=1)
    farm.run("--repeat", 3, slots=1)
    assert ran(farm) == ["a1", "b1", "a2", "b2", "a3", "b3"]


def change_script(farm, version):
    (farm / "train.sh").write_text(f"echo {version} >> ran\n")


def test_a_changed_script_is_neither_passed_nor_overwritten(farm):
    change_script(farm, "old")
    farm.write("bash train.sh")
    farm.run()
    change_script(farm, "new")
    assert "train.sh" in farm.run(status=2).stderr
    assert farm.states() == ["stale"]
    farm.write("bash train.sh", *note("other"))
    farm.run(status=1)
    farm.run("--stale", "keep")
    farm.run()
    assert farm.states() == ["done", "done"]
    assert ran(farm) == ["old", "other"]


def test_redoing_a_stale_task_redoes_its_dependents(farm):
    change_script(farm, "old")
    farm.write("bash train.sh", *note("sibling"), "#GPUFARM barrier", *note("plot"))
    farm.run()
    ran(farm)
    change_script(farm, "new")
    farm.run("--stale", "redo")
    assert ran(farm) == ["new", "plot"]


def test_an_edited_task_redoes_its_dependents_even_across_a_failure(farm):
    def write(first):
        farm.write(
            "#GPUFARM task name=a",
            first,
            "#GPUFARM task name=b after=a",
            *note("b"),
            "#GPUFARM task after=b",
            *note("c"),
            *note("d"),
        )

    write("true")
    farm.run()
    ran(farm)
    write("test -e fixed")
    farm.run(status=1)
    assert farm.states() == ["failed", "blocked", "blocked", "done"]
    (farm / "fixed").touch()
    farm.run()
    assert ran(farm) == ["b", "c"]


def test_a_dry_run_lists_both_kinds_and_writes_nothing(farm):
    farm.write(*note("a"))
    farm.run()
    farm.write(*note("a", "b"))
    before = sorted(farm.folder.rglob("*"))
    listing = farm.run("--dry-run", slots=None).stdout.splitlines()
    assert [line.split("\t")[:2] for line in listing] == [
        ["skip (done)", "tasks.txt:1"],
        ["run", "tasks.txt:2"],
    ]
    assert sorted(farm.folder.rglob("*")) == before


def test_a_kill_costs_only_the_task_in_flight(farm):
    farm.write(*note("a"), "echo b >> ran; test -e again || sleep 100", *note("c"))
    process = farm.start(slots=1)
    wait_for(lambda: len(farm.lines("ran")) == 2 and farm.states()[:2] == ["done", "running"])
    process.send_signal(signal.SIGKILL)
    process.wait()
    (farm / "again").touch()
    farm.run(slots=1)
    assert ran(farm) == ["a", "b", "b", "c"]
    assert [attempt["outcome"] for attempt in farm.tasks()[1]["attempts"]] == [
        "interrupted",
        "done",
    ]


def test_each_array_index_has_its_own_run(farm):
    farm.write(*note("a"))
    for index in "121":
        farm.run(env={"SLURM_ARRAY_TASK_ID": index, "SLURM_ARRAY_JOB_ID": "7"})
    assert ran(farm) == ["a", "a"]


def test_a_done_task_need_not_fit_a_smaller_job(farm):
    farm.write("#GPUFARM task gpus=4", *note("wide"))
    farm.run(slots=4)
    farm.write("#GPUFARM task gpus=4", *note("wide", "narrow"))
    farm.run(slots=1)
    assert ran(farm) == ["wide", "narrow"]


def test_an_added_task_is_blocked_when_its_parent_leaves_the_file(farm):
    add = "printf '#GPUFARM task after=a\\ntrue\\n' | gpufarm-ctl $GPUFARM_RUN_DIR add -"
    farm.write("#GPUFARM task name=a", "false", add)
    farm.run(status=1)
    farm.write(add)
    assert "no longer in the task file" in farm.run(status=1).stderr
    assert farm.states() == ["done", "blocked"]


def test_further_repeats_do_not_run_a_changed_script_unasked(farm):
    change_script(farm, "old")
    farm.write("bash train.sh")
    farm.run()
    change_script(farm, "new")
    farm.run("--repeat", 2, status=2)
    farm.run("--repeat", 2, "--stale", "redo")
    assert ran(farm) == ["old", "new", "new"]
