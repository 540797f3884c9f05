"""gpufarm-report --csv."""

import csv
import io

import pytest
from harness import require
from journals import begin, view

FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "  =1", '=HYPERLINK("a","b")']


def rows_of(farm):
    return list(csv.DictReader(io.StringIO(view(farm, "--csv")), strict=True))


@pytest.fixture
def sweep(farm):
    journal = begin(farm)
    journal.slots(1, model="A100")
    journal.task(1, 'echo "a,b"\nnext é', tags="lr=-1e-3\nstate=x\n")
    journal.attempt(1, 0, 0.25, outcome="failed", will_retry=True)
    journal.attempt(1, 1, 2.000001, gpu_energy_mj=1005, flags=["throttled", "warm"])
    journal.task(2, "later", tags="seed=4\n")
    journal.close(4)
    return farm


def test_there_is_a_row_for_each_attempt_and_each_task_without_one(sweep):
    failed, done, pending = rows_of(sweep)
    assert [row["counted"] for row in (failed, done, pending)] == ["0", "1", ""]
    assert done["command"] == 'echo "a,b"\nnext é'
    assert (done["seconds"], done["gpu_energy_joules"]) == ("2.000001", "1.005")
    assert (done["flags"], done["cpu_seconds"], failed["cause"]) == ("throttled warm", "", "exit 1")
    assert (done["tag.state"], pending["tag.state"], pending["tag.seed"]) == ("x", "", "4")


def test_pandas_reads_numbers_as_numbers(sweep):
    try:
        import pandas
    except ImportError:
        require(False, "pandas is not installed")
    frame = pandas.read_csv(io.StringIO(view(sweep, "--csv")))
    assert frame[frame.counted == 1].groupby("tag.lr").seconds.mean().to_dict() == {-1e-3: 2.000001}
    assert frame.max_rss_bytes.isna().all()


def test_no_cell_becomes_a_formula(farm):
    journal = begin(farm)
    for id, text in enumerate(FORMULAS, 1):
        journal.ran(id, text, 1, task={"name": text, "tags": f"=={text}\nv={text}\n"})
    journal.close(1)

    for row, text in zip(rows_of(farm), FORMULAS):
        assert row["command"] == row["name"] == row["tag.v"] == f"'{text}"
        assert not any(cell.strip().startswith(tuple("=+-@")) for cell in [*row, *row.values()])


def test_too_many_tag_keys_are_refused(farm):
    journal = begin(farm)
    for id in range(1, 1002):
        journal.task(id, tags=f"key{id}=1\n")
    journal.close(1)
    result = farm.call("gpufarm-report", "--csv", "tasks.txt", status=2)
    assert "tag keys" in result.stderr and not result.stdout
