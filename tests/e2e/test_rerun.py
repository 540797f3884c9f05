"""Which done tasks run again, and what becomes of the tasks that a task has added."""

import signal

import pytest
from harness import wait_for

ADD = 'gpufarm-ctl "$GPUFARM_RUN_DIR" add'


def verdicts(farm, *options, **keywords):
    output = farm.run("--dry-run", *options, **keywords).stdout
    return [line.split("\t")[0] for line in output.splitlines()]


@pytest.mark.parametrize("wait", ["wait", "#GPUFARM task after-any=b", "#GPUFARM barrier any"])
def test_what_went_on_without_a_failed_task_runs_again_with_it(farm, wait):
    farm.write(
        "#GPUFARM task name=b", "test -e mended && echo b > b.out &", wait, "cat b.out > all; true"
    )
    farm.run(status=1)
    (farm / "mended").touch()
    assert verdicts(farm)[-1] == "run (again)"
    farm.run()
    assert farm.lines("all") == ["b"]
    assert "nothing to do" in farm.run().stderr


def test_what_follows_a_task_that_stays_blocked_is_left_alone(farm):
    farm.write(
        *["#GPUFARM task name=a", "sleep 600", "#GPUFARM task name=b after=a", "true"],
        *["#GPUFARM task after-any=b", "echo ran >> last"],
    )
    process = farm.start()
    wait_for(lambda: farm.ctl("cancel", "a", status=None).returncode == 0)
    assert process.wait() == 1
    assert verdicts(farm) == ["skip (cancelled)", "skip (blocked)", "skip (done)"]
    farm.run(status=1)
    assert (farm.states(), farm.lines("last")) == (["cancelled", "blocked", "done"], ["ran"])


def test_more_repeats_keep_those_of_dependents(farm):
    farm.write("echo a >> ran", "#GPUFARM barrier", "echo b >> ran")
    farm.run()
    farm.run("--repeat", 2)
    assert farm.lines("ran") == ["a", "b", "a", "b"]


@pytest.mark.parametrize(
    "line",
    [
        "echo {} > out/model",
        'cd out && echo {} >"$FILE"',
        "echo {} | dd of=out/model",
        "sh save {} --to out",
        "echo {} > new.$$; mv new.$$ -T out/model",
        "echo {} | install -T /dev/stdin model; mv -t out model",
        "#GPUFARM task name=train\nsh save {}",
    ],
)
def test_an_edit_that_is_taken_back_runs_again(farm, line):
    (farm / "out").mkdir()
    (farm / "out/other").touch()
    (farm / "save").write_text("echo $1 > out/model\n")
    for version in ["v1", "v2", "v1"]:
        farm.write(line.format(version), "#GPUFARM barrier", "cat out/model > copy")
        farm.run(env={"FILE": "model"})
        assert farm.lines("copy") == [version]


def test_a_task_that_comes_back_keeps_results_that_nothing_has_touched(farm):
    (farm / "out").mkdir()
    (farm / "save").write_text("echo $1 > $2/$1; echo $1 >> ran\n")
    a, b = (f"sh save {name} out > {name}.log; echo . >> shared" for name in "ab")
    for lines in [[a, "true"], [f"# {a}", "true"], [a], [b], [a, b]]:
        farm.write(*lines)
        farm.run()
    assert farm.lines("ran") == ["a", "b"]


def test_a_cancelled_stale_task_is_cancelled_for_all(farm):
    (farm / "job.sh").write_text("echo v1 >> ran\n")
    farm.write("sh job.sh")
    farm.run()
    (farm / "job.sh").write_text("echo v2 >> ran\n")
    process = farm.start("--keep-alive")
    wait_for(lambda: farm.ctl("cancel", 1, status=None).returncode == 0)
    farm.ctl("drain")
    assert (process.wait(), farm.states()) == (1, ["cancelled"])
    farm.run("--stale", "redo", status=1)
    assert farm.lines("ran") == ["v1"]


def test_the_report_follows_a_script_that_was_changed_back(farm):
    farm.write("sh job.sh")
    for text, status, state in [("true", 0, "done"), (":", 2, "stale"), ("true", 0, "done")]:
        (farm / "job.sh").write_text(text)
        farm.run(status=status)
        assert farm.states() == [state]


def test_each_pass_runs_added_tasks_once(farm):
    (farm / "children").write_text(f"#GPUFARM task name=child\necho child >> ran; {ADD} more\n")
    (farm / "more").write_text("#GPUFARM task name=last after=child\necho last >> ran\n")
    farm.write(f"{ADD} children")
    for passes in range(1, 4):
        farm.run("--fresh")
        assert farm.lines("ran") == ["child", "last"] * passes
        assert [task["id"] for task in farm.tasks()] == [1, 2, 3]
    assert "skipping 3 of 3" in farm.run().stderr


def test_added_tasks_that_finished_are_kept_after_a_stop(farm):
    gate = "until [ -e go ]; do sleep 0.02; done"
    (farm / "children").write_text(f"echo a >> ran; {ADD} more\necho b >> ran; {gate}\n")
    (farm / "more").write_text("echo c >> ran\n")
    farm.write(f"{ADD} children; {gate}")
    process = farm.start(slots=3)
    wait_for(lambda: farm.lines("ran") and farm.states().count("done") == 2)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 3
    (farm / "go").touch()
    farm.run()
    assert sorted(farm.lines("ran")) == ["a", "b", "b", "c"]
    assert farm.states() == ["done"] * 4


def test_a_retry_replaces_what_the_failed_attempt_added(farm):
    slow = "#GPUFARM task name=slow\nflock -n lock sh -c 'touch began; test -e second || sleep 600'"
    (farm / "1").write_text(
        f"echo kept >> ran\n{slow}\n#GPUFARM task after=slow\necho old >> ran\n"
    )
    (farm / "2").write_text(
        f"echo kept >> ran\n{slow}\n#GPUFARM task after=slow\necho new >> ran\n"
    )
    first = "until [ -e began ]; do sleep 0.02; done; false"
    farm.write(
        f"if [ $GPUFARM_ATTEMPT = 1 ]; then {ADD} 1; {first}; else touch second; {ADD} 2; fi"
    )
    assert "4 of 4 done" in farm.run("--retries", 1).stderr
    assert farm.lines("ran") == ["kept", "new"]
    assert "nothing to do" in farm.run().stderr


@pytest.mark.parametrize("again", ["retry", "resume"])
def test_what_waits_for_an_added_task_waits_for_its_replacement(farm, again):
    (farm / "child").write_text(
        "#GPUFARM task name=x\ntouch began; until [ -e go ]; do sleep 0.02; done; echo x > out\n"
    )
    (farm / "wrong").write_text("#GPUFARM task after=nobody\ntrue\n")
    first = f"{ADD} child; until [ -e fail ]; do sleep 0.02; done; false"
    farm.write(
        f"if [ $GPUFARM_ATTEMPT = 1 ]; then {first}; else {ADD} wrong; {ADD} child; touch go; fi"
    )
    process = farm.start("--retries", 1, slots=3)
    wait_for((farm / "began").exists)
    farm.ctl("add", "-", stdin="#GPUFARM task name=y after-any=x\ncat out > any; true")
    farm.ctl("add", "-", stdin="#GPUFARM task after=x,y\ncat out any > all")
    if again == "retry":
        (farm / "fail").touch()
        assert process.wait() == 0
    else:
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 3
        farm.run()
    assert (farm.lines("all"), farm.states()) == (["x", "x"], ["done"] * 4)
    assert "nothing to do" in farm.run().stderr


def test_what_a_user_added_stays_in_every_pass(farm):
    farm.write("true")
    process = farm.start("--keep-alive")
    wait_for(lambda: farm.ctl("add", "-", stdin="echo a >> ran", status=None).returncode == 0)
    farm.ctl("drain")
    assert process.wait() == 0
    farm.run("--fresh")
    assert farm.lines("ran") == ["a", "a"]
