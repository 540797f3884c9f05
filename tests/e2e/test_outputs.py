"""What tasks write: declared outputs, files that are gone, and files that were overwritten."""

import shutil
import sys

import pytest
from harness import wait_for

CLASH = "with no order between them"


@pytest.mark.parametrize(
    ("lines", "path"),
    [
        (["a > out", "b > out"], "out"),
        (["a > out", "b 2>./out"], "out"),
        (["a &> logs/out", "cd logs && b >| out"], "logs/out"),
        (["a > logs//out", "#GPUFARM task dir=logs", "b >& out"], "logs/out"),
        (["a > $PLACE/out", "cd logs && b > $PLACE/out"], "$PLACE/out"),
        (["a > 'my out'", 'b | c > "my out"'], "my out"),
    ],
)
def test_lines_that_redirect_to_one_file_are_named(farm, lines, path):
    farm.write(*lines)
    said = farm.run("--dry-run", env={"PLACE": "/data"}).stderr
    assert f"tasks.txt:1 and tasks.txt:{len(lines)} redirect to {path} {CLASH}" in said


@pytest.mark.parametrize(
    "lines",
    [
        ["a > /dev/null 2>&1", "b > /dev/null 2>&1"],
        ["a >> out", "b >> out"],
        ["a > out; b > out", "c > other"],
        ["a '>' out", "b '>' out"],
        ["cd a && a > out", "cd b && b > out"],
        ["(cd a; a > out)", "(cd b; b > out)"],
        ["cd $GPUFARM_TASK_ID && a > out", "cd $GPUFARM_TASK_ID && b > out"],
        ["#GPUFARM task dir=a", "a > out", "b > out"],
        ["a > out.$GPUFARM_TASK_ID", "b > out.$GPUFARM_TASK_ID"],
        ["a > out.$$ 2> $(mktemp)", "b > out.$$ 2> $(mktemp)"],
        ["PLACE=a; a > $PLACE", "PLACE=b; b > $PLACE"],
        ["(flock 9; a) 9> lock", "(flock 9; b) 9> lock"],
        ["a > out", "#GPUFARM barrier", "b > out", "wait", "c > out"],
        [
            *("#GPUFARM task after=b", "c > out"),
            *("#GPUFARM task name=a", "a > out"),
            *("#GPUFARM task name=b after-any=a", "b"),
        ],
    ],
)
def test_their_neighbours_are_not(farm, lines):
    farm.write(*lines)
    assert CLASH not in farm.run("--dry-run", env={"PLACE": "/data"}).stderr


def test_dependents_of_one_task_have_no_order_among_themselves(farm):
    farm.write("#GPUFARM task name=a", "a > out", "#GPUFARM defaults after=a", *["b > out"] * 3)
    assert ", and 1 more, redirect to out" in farm.run("--dry-run").stderr


def python(farm, name, *lines):
    """Writes a script, and returns the start of a line that runs it."""
    (farm / name).write_text(
        "\n".join(["import os, sys, time", "from pathlib import Path", *lines])
    )
    return f"{sys.executable} {name}"


MEET = """
Path(f'here.{sys.argv[1]}').mkdir(exist_ok=True)
while len(list(Path().glob('here.*'))) < 2: time.sleep(0.01)
"""
SAVE = "Path(sys.argv[2]).parent.mkdir(exist_ok=True); Path(sys.argv[2]).write_text(sys.argv[1])"


def test_a_task_without_its_output_fails_and_blocks_its_dependents(farm):
    farm.write(
        "#GPUFARM task name=a outputs=made,lacking,*.png retries=1",
        "touch made",
        "#GPUFARM task after=a",
        "true",
    )
    assert "missing output lacking, *.png" in farm.run(status=1).stderr
    assert farm.states() == ["failed", "blocked"]
    assert [attempt["outcome"] for attempt in farm.tasks()[0]["attempts"]] == ["failed"] * 2


def test_a_retry_that_leaves_the_output_succeeds(farm):
    farm.write("#GPUFARM task outputs=out retries=1", "[ $GPUFARM_ATTEMPT = 1 ] || touch out")
    farm.run()
    assert [attempt["outcome"] for attempt in farm.tasks()[0]["attempts"]] == ["failed", "done"]


@pytest.mark.parametrize(
    ("removal", "named"),
    [("rm in/file", "in/file"), ("rm in/folder/*", "in/folder"), ("rm in/b.png", "in/b.png")],
)
def test_a_task_is_stale_when_a_declared_output_is_gone(farm, removal, named):
    (farm / "in").mkdir()
    farm.write(
        "#GPUFARM task dir=in outputs=file,folder,*.png",
        "mkdir -p folder && touch file folder/x a.png b.png",
    )
    farm.run()
    farm.run()
    farm.call("sh", "-c", removal)
    assert f"{named} is gone" in farm.run(status=2).stderr
    assert farm.tasks()[0]["stale_reason"] == f"{named} is gone"
    farm.run("--stale", "redo")
    assert (farm / "in/folder/x").exists() and (farm / "in/b.png").exists()


def test_outputs_that_are_declared_later_count_until_they_are_kept(farm):
    farm.write("true")
    farm.run()
    farm.write("#GPUFARM task outputs=out", "true")
    assert "out is gone" in farm.run(status=2).stderr
    farm.run("--stale", "keep")
    assert "nothing to do" in farm.run().stderr


def test_a_task_is_stale_when_all_that_it_wrote_is_gone(farm):
    line = python(
        farm,
        "two.py",
        "Path('results').mkdir(exist_ok=True)",
        "for kind in 'ab': Path(f'results/{sys.argv[1]}.{kind}').write_text(kind)",
        "open('history', 'a').write('ran')",
    )
    farm.write(f"{line} 1", f"{line} 2", "true")
    farm.run()
    (farm / "results/1.a").unlink()
    farm.run()
    shutil.rmtree(farm / "results")
    said = farm.run(status=2).stderr
    assert "2 done tasks" in said and "results/1.a" in said
    assert farm.states() == ["stale", "stale", "done"]
    farm.run("--stale", "keep")
    assert "nothing to do" in farm.run().stderr


@pytest.mark.parametrize("declared", ["", "outputs=raw"])
def test_a_dependent_that_tidies_up_makes_nothing_stale(farm, declared):
    farm.write(
        f"#GPUFARM task name=a {declared}",
        "echo 1 > raw",
        "#GPUFARM task after=a",
        "cat raw > result",
        "#GPUFARM barrier",
        "rm raw",
    )
    farm.run()
    assert "nothing to do" in farm.run().stderr


def test_a_dependent_does_not_excuse_what_the_user_removes(farm):
    farm.write("#GPUFARM task name=a", "echo 1 > raw", "#GPUFARM task after=a", "cat raw > result")
    farm.run()
    (farm / "raw").unlink()
    assert "raw is gone" in farm.run(status=2).stderr


def test_tidying_is_excused_after_a_kill(farm):
    farm.write(
        "echo 1 > raw",
        "#GPUFARM barrier",
        "rm raw",
        "#GPUFARM barrier",
        "touch waiting; [ -e go ] || sleep 100",
    )
    process = farm.start()
    wait_for((farm / "waiting").exists)
    process.kill()
    process.wait()
    (farm / "go").touch()
    farm.run()
    assert "nothing to do" in farm.run().stderr


def test_a_kill_does_not_excuse_what_the_user_removes(farm):
    farm.write("echo 1 > raw", "#GPUFARM barrier", "touch waiting; [ -e go ] || sleep 100")
    process = farm.start()
    wait_for((farm / "waiting").exists)
    process.kill()
    process.wait()
    (farm / "go").touch()
    (farm / "raw").unlink()
    assert "raw is gone" in farm.run(status=2).stderr


def test_tasks_that_overwrite_each_other_at_the_same_time_are_stale(farm):
    line = python(farm, "save.py", SAVE, MEET)
    farm.write(f"{line} 1 out/result", f"{line} 2 out/result")
    said = farm.run(status=1).stderr
    assert "overwrote out/result" in said and "$GPUFARM_TASK_ID" in said and "--stagger" in said
    assert farm.states() == ["stale", "stale"]
    assert "overwrote out/result" in farm.run(status=None).stderr
    assert farm.states() == ["stale", "stale"]
    farm.run("--stale", "keep")
    assert "nothing to do" in farm.run().stderr


@pytest.mark.parametrize("path", ["cache/x", "x.cache", "out/feature_cache.npy", "out/x.lock"])
def test_caches_and_locks_are_shared(farm, path):
    line = python(farm, "save.py", SAVE, "open('all', 'a').write('1')", MEET)
    farm.write(f"{line} 1 {path}", f"{line} 2 {path}")
    farm.run()
    assert "nothing to do" in farm.run().stderr


def test_a_download_that_later_tasks_find_is_shared(farm):
    line = python(
        farm,
        "fetch.py",
        "if sys.argv[1] < '3':",
        "    Path('data').mkdir(exist_ok=True)",
        "    for name in ('set.gz', 'set'): Path('data', name).write_text('all alike')",
        MEET,
        "Path('data/set').read_text()",
    )
    farm.write(f"{line} 1", f"{line} 2", f"{line} 3")
    farm.run()
    assert "nothing to do" in farm.run().stderr


def test_a_later_task_may_rewrite_a_file(farm):
    line = python(farm, "save.py", SAVE)
    farm.write(
        f"{line} 1 out/latest", f"{line} 2 out/latest", "wait", "echo 1 > a", "wait", "echo 2 > a"
    )
    farm.run(slots=1)
    assert "nothing to do" in farm.run().stderr


def test_output_that_a_later_redirection_cost_is_not_hidden(farm):
    farm.write("echo 1 > out", "echo 2 > out")
    said = farm.run(slots=1, status=1).stderr
    assert CLASH in said and "overwrote out" in said
    assert farm.states() == ["stale", "done"]
    farm.write("echo 1 > out", "echo 2 > other")
    farm.run("--stale", "redo")
    assert (farm.lines("out"), farm.lines("other")) == (["1"], ["2"])


def test_a_scratch_file_is_no_loss_where_tasks_take_turns(farm):
    farm.write(*(f"echo {number} > scratch && cat scratch >> all" for number in (1, 2)))
    farm.run(slots=1)
    assert farm.lines("all") == ["1", "2"]


def test_an_edit_that_is_taken_back_runs_again_for_a_file_that_its_line_does_not_name(farm):
    line = python(farm, "save.py", "Path('model').write_text(sys.argv[1])")
    for value in "121":
        farm.write(f"{line} {value}")
        farm.run()
        assert farm.lines("model") == [value]


IN_TURN = """
first = sys.argv[1] == '1'
while not first and not Path('saved').exists(): time.sleep(0.01)
Path('table').write_text(sys.argv[2])
Path('saved').mkdir(exist_ok=True)
"""


def test_tasks_that_write_the_same_bytes_lose_nothing(farm):
    line = python(farm, "save.py", IN_TURN, MEET)
    farm.write(f"{line} 1 alike", f"{line} 2 alike")
    farm.run()
    assert "nothing to do" in farm.run().stderr


def test_what_an_earlier_run_left_does_not_hide_a_loss(farm):
    (farm / "table").write_text("b")
    line = python(farm, "save.py", IN_TURN, MEET)
    farm.write(f"{line} 1 a", f"{line} 2 b")
    assert "overwrote table" in farm.run(status=1).stderr


@pytest.mark.parametrize(
    "save",
    ["table.write_text(text)", "Path('new').write_text(text); os.replace('new', table)"],
    ids=["in place", "renamed"],
)
def test_tasks_that_read_a_file_and_write_it_back_overwrite_nobody(farm, save):
    line = python(
        farm,
        "add.py",
        "import fcntl",
        "table = Path('table')",
        "with open('guard', 'w') as guard:",
        "    fcntl.flock(guard, fcntl.LOCK_EX)",
        "    text = (table.read_text() if table.exists() else '') + sys.argv[1]",
        f"    {save}",
        MEET,
    )
    farm.write(*(f"{line} {number}" for number in range(4)))
    for options in ([], ["--fresh"]):
        farm.run(*options)
        assert "nothing to do" in farm.run().stderr
    assert sorted((farm / "table").read_text()) == sorted("0123" * 2)
