"""--only, --redo, and the words that name tasks."""

import signal

import pytest
from harness import PATIENCE, wait_for


def task(name, options="", then="true"):
    return f"#GPUFARM task name={name} {options}\necho '{name}' >> ran; {then}"


def ran(farm, *options, **keywords):
    (farm / "ran").write_text("")
    farm.run(*options, **keywords)
    return sorted(farm.lines("ran"))


@pytest.fixture
def pipeline(farm):
    farm.write(
        task("train1", "tag.lr=1"),
        task("train2", "tag.lr=10"),
        task("eval1", "after=train1"),
        task("eval2", "after=train2"),
        task("sum", "after=eval1,eval2"),
        task("bad", then="test -e fixed"),
    )
    return farm


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("2", ["train2"]),
        ("1-3", ["eval1", "train1", "train2"]),
        ("train*", ["train1", "train2"]),
        ("tag.lr=1", ["train1"]),
        ("eval2,1", ["eval2", "train1", "train2"]),
    ],
)
def test_only_runs_the_chosen_and_what_they_wait_for(pipeline, words, expected):
    assert ran(pipeline, "--only", words) == expected
    assert pipeline.states().count("pending") == 6 - len(expected)
    assert ran(pipeline, "--only", words) == []


@pytest.mark.parametrize("option", ["--only", "--redo"])
@pytest.mark.parametrize("word", ["7", "0", "8-9", "nobody", "x*", "tag.lr=2", "failed"])
def test_a_word_that_matches_nothing_is_an_error(pipeline, option, word):
    said = pipeline.run(option, f"train1,{word}", status=2).stderr
    assert f"{option}: no task has" in said and word in said
    assert not (pipeline / "tasks.txt.run").exists()


def test_a_name_wins_over_what_it_looks_like(farm):
    farm.write(task("a1"), task("a[1]"), task("1-2"), task("failed"))
    assert ran(farm, "--only", "a[1],1-2,failed") == ["1-2", "a[1]", "failed"]


def test_others_keep_their_state_and_outdated_ones_are_not_done(pipeline):
    pipeline.run(status=1)
    assert ran(pipeline, "--only", "train1", "--redo", "train1", "--fail-fast") == ["train1"]
    assert pipeline.states() == ["done", "done", "pending", "done", "pending", "failed"]
    assert "without --only" in pipeline.call("gpufarm-report", "tasks.txt").stdout
    assert ran(pipeline, "--only", "failed", status=1) == ["bad"]
    (pipeline / "fixed").touch()
    assert "1 of 1 done" in pipeline.run("--only", "failed").stderr
    assert ran(pipeline) == ["eval1", "sum"]


def test_redo_runs_dependents_too(pipeline):
    (pipeline / "fixed").touch()
    pipeline.run()
    assert ran(pipeline, "--redo", "train2") == ["eval2", "sum", "train2"]
    assert ran(pipeline, "--redo", "train*", "--only", "eval1") == ["eval1", "train1"]
    assert "leaves out" in pipeline.run("--redo", "bad", "--only", "sum", status=2).stderr


def test_fresh_and_repeat_concern_the_chosen_alone(pipeline):
    (pipeline / "fixed").touch()
    pipeline.run()
    assert ran(pipeline, "--only", "sum", "--fresh") == ["sum"]
    assert ran(pipeline, "--only", "eval1", "--repeat", 3) == ["eval1"] * 2
    assert pipeline.states() == ["done"] * 6
    assert len(ran(pipeline, "--repeat", 3)) == 10


def test_stale_is_settled_for_the_chosen_alone(farm):
    (farm / "job.sh").write_text("echo $1 >> ran\n")
    farm.write("sh job.sh a", "sh job.sh b", "sh job.sh c")
    farm.run()
    (farm / "job.sh").write_text("echo $1$1 >> ran\n")
    assert ran(farm, "--only", 1, "--stale", "redo") == ["aa"]
    assert ran(farm, "--only", 2, "--stale", "keep") == []
    assert farm.states() == ["done", "done", "stale"]
    assert ran(farm, "--only", 3, status=2) == []
    assert ran(farm, "--redo", 3) == ["cc"]


def test_a_failure_that_is_only_awaited_does_not_run_again_or_count(farm):
    farm.write(task("bad", then="false"), "wait", task("sum"))
    assert ran(farm, "--only", "sum") == ["bad", "sum"]
    assert ran(farm, "--only", "sum") == []
    assert ran(farm, "--only", "sum", "--redo", "sum") == ["sum"]
    assert farm.states() == ["failed", "done"]


def test_a_failed_parent_blocks_the_chosen(farm):
    farm.write(task("bad", then="false"), task("child", "after=bad"), task("other"))
    assert ran(farm, "--only", "child", status=1) == ["bad"]
    assert ran(farm, "--only", "other") == ["other"]
    assert farm.states() == ["failed", "blocked", "done"]


def test_cancel_takes_the_same_words_and_redo_revives(farm):
    hold = "until test -e go; do sleep 0.02; done"
    farm.write(task("hold1", then=hold), task("hold2", then=hold), task("last", "tag.k=v"))
    process = farm.start()
    wait_for(lambda: len(farm.lines("ran")) == 2)
    assert "'x*'" in farm.ctl("cancel", "hold1,x*", status=2).stderr
    farm.ctl("cancel", "hold*", "tag.k=v")
    assert process.wait(PATIENCE) == 1
    (farm / "go").touch()
    assert ran(farm, "--redo", "hold2", status=1) == ["hold2"]
    assert farm.states() == ["cancelled", "done", "cancelled"]


@pytest.mark.parametrize("redo", [["--redo", "1-2"], ["--redo=1-2"], ["--red", "1-2"]])
def test_continuing_does_not_redo_again(farm, redo):
    farm.write(task("quick"), task("slow", "after=quick", "test ! -e hold || sleep 60"))
    farm.run()
    (farm / "hold").touch()
    process = farm.start(*redo)
    wait_for(lambda: len(farm.lines("ran")) == 4)
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 3
    (farm / "hold").unlink()
    farm.call("sh", "-c", farm.output().partition("to continue: ")[2])
    assert farm.lines("ran")[4:] == ["slow"]


def test_a_requeued_job_does_not_redo_again(farm):
    farm.write(task("a"))
    farm.run()
    assert ran(farm, "--redo", "a", env={"SLURM_JOB_ID": "7"}) == ["a"]
    assert ran(farm, "--redo", "a", env={"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}) == []


def test_added_tasks_can_be_chosen_and_are_kept(farm):
    (farm / "more.txt").write_text(f"{task('x')}\n{task('y', 'after=x', 'test -e fixed')}\n")
    farm.write(task("adder", then='gpufarm-ctl "$GPUFARM_RUN_DIR" add more.txt'), task("other"))
    assert ran(farm, "--only", "adder", status=1) == ["adder", "x", "y"]
    assert ran(farm, "--only", "other") == ["other"]
    assert farm.states() == ["done", "done", "done", "failed"]
    (farm / "fixed").touch()
    assert ran(farm, "--only", "y") == ["y"]
    assert ran(farm, "--redo", "x") == ["x", "y"]
    assert ran(farm, "--redo", "adder") == ["adder"]
    ran(farm, "--redo", "adder,y")
    assert farm.lines("ran") == ["adder", "y"]
    assert farm.states() == ["done"] * 4


def test_what_is_added_behind_a_task_that_is_left_out_stays_pending(farm):
    (farm / "more.txt").write_text(task("x", "after=oth*") + "\n")
    farm.write(task("adder", then='gpufarm-ctl "$GPUFARM_RUN_DIR" add more.txt'), task("other"))
    assert ran(farm, "--only", "adder") == ["adder"]
    assert ran(farm) == ["other", "x"]


def reasons(farm, *options):
    lines = farm.run("--dry-run", *options).stdout.splitlines()
    return [line.split("\t")[3] for line in lines]


def test_a_dry_run_says_why(farm):
    (farm / "job.sh").write_text("true\n")
    lines = ["echo 1", "false", "sh job.sh", task("a", then="echo 1"), task("b", "after=a*")]
    farm.write(*lines, "echo 2")
    assert reasons(farm) == ["new"] * 6
    farm.run(status=1)
    (farm / "job.sh").write_text("true; true\n")
    lines[3] = task("a", then="echo 2")
    farm.write("echo 0", *lines, "echo 3")
    said = reasons(farm)
    assert said.pop(3) == "job.sh changed"
    assert said == ["new", "done", "failed", "edited", "follows a", "edited"]
    assert reasons(farm, "--repeat", 2)[1] == "more repeats"
    assert reasons(farm, "--redo", 1)[1] == "chosen by --redo"
    assert reasons(farm, "--fresh")[1] == "--fresh"
    assert reasons(farm, "--only", "b")[4:6] == [
        "edited; a chosen task waits for it",
        "follows a; chosen by --only",
    ]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_dry_run_tells_interrupted_from_not_started(farm, number):
    farm.write("sleep 60", "sleep 61")
    process = farm.start(slots=1)
    wait_for(lambda: "running" in farm.call("gpufarm-report", "tasks.txt", status=None).stdout)
    wait_for(lambda: farm.states()[:1] == ["running"])
    process.send_signal(number)
    process.wait(PATIENCE)
    assert reasons(farm) == ["interrupted", "not started"]


def test_after_takes_patterns(farm):
    farm.write(
        task("report", "after-any=t*,bad?"),
        task("t_all", "after=t*"),
        task("t1", then="sleep 0.1"),
        task("t2"),
        task("bad1", then="false"),
        task("blocked", "after=*d[0-9]"),
    )
    farm.run(status=1)
    assert farm.lines("ran")[3:] == ["t_all", "report"]
    assert farm.states() == ["done"] * 4 + ["failed", "blocked"]
    assert ran(farm, "--redo", "t2", "--only", "report") == ["report", "t2", "t_all"]


def test_a_name_that_looks_like_a_pattern_is_a_name(farm):
    farm.write(task("a[1]"), task("a1", then="false"), task("b", "after=a[1]"))
    assert ran(farm, status=1) == ["a1", "a[1]", "b"]


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([task("a", "after=x*")], "tasks.txt:1: no other task has a name that matches 'x*'"),
        ([task("a", "after=a*")], "no other task has a name that matches 'a*'"),
        ([task("a", "after=?"), task("b", "after=?")], "a cycle"),
    ],
)
def test_patterns_that_cannot_work_are_refused(farm, lines, problem):
    farm.write(*lines)
    assert problem in farm.run(status=2).stderr


def test_an_added_task_waits_for_a_pattern_also_after_a_resume(farm):
    (farm / "more.txt").write_text(task("sum", "after=t*") + "\n")
    add = 'gpufarm-ctl "$GPUFARM_RUN_DIR" add more.txt'
    farm.write(task("adder", then=add), task("t1", then="test -e fixed"), task("t2"))
    assert "sum" not in ran(farm, status=1)
    (farm / "fixed").touch()
    assert ran(farm) == ["sum", "t1"]


def test_many_waiters_of_a_wide_pattern_are_not_their_product(farm):
    count = 50_000  # the product would be refused, or exhaust memory
    trainings = [f"#GPUFARM task name=t{i}\necho {i}" for i in range(count)]
    farm.write(*trainings, "#GPUFARM defaults after=t*", *[f"echo e{i}" for i in range(count)])
    assert f"{2 * count} tasks would run" in farm.run("--dry-run", "--quiet").stderr
