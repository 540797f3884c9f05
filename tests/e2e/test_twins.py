"""Tasks with one command, told apart on resume. The unit tests have many more edits."""

import pytest

COMMAND = "echo >> ran"


def scaling(*counts):
    return [line for count in counts for line in (f"#GPUFARM task gpus={count}", COMMAND)]


def cards_held(farm):
    return [[len(attempt["slots"]) for attempt in task["attempts"]] for task in farm.tasks()]


def test_a_twin_that_is_inserted_above_runs_and_timings_stay(farm):
    farm.write(*scaling(2, 4))
    farm.run(slots=4)
    farm.write(*scaling(1, 2, 4))
    assert farm.run("--dry-run").stdout.count("skip (done)") == 2
    farm.run(slots=4)
    assert cards_held(farm) == [[1], [2], [4]]
    farm.write(*scaling(4, 1))
    farm.run(slots=4)
    assert cards_held(farm) == [[4], [1]]
    assert len(farm.lines("ran")) == 3


def test_twins_that_a_task_adds_again_are_told_apart(farm):
    farm.write('gpufarm-ctl "$GPUFARM_RUN_DIR" add more; test -e mended')
    (farm / "more").write_text("\n".join(scaling(2)))
    farm.run(slots=3, status=1)
    (farm / "more").write_text("\n".join(scaling(1, 2)))
    (farm / "mended").touch()
    farm.run(slots=3)
    farm.run(slots=3)
    assert cards_held(farm)[1:] == [[1], [2]]


@pytest.mark.parametrize("name", ["TEMP", "HOST", "JOB_ID"])
def test_a_new_value_is_a_new_task_under_any_name(farm, name):
    farm.write(f"echo ${name} >> ran")
    for value in ("300", "300", "350", "350"):
        farm.run(env={name: value})
    assert farm.lines("ran") == ["300", "350"]


def test_a_temporary_directory_is_not(farm):
    farm.write("echo $TEMP >> ran")
    for value in ("/local/a", "/local/b"):
        farm.run(env={"TEMP": value})
    assert farm.lines("ran") == ["/local/a"]
