"""What tasks write: declared outputs, files that are gone, and files that were overwritten."""

import pytest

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
