"""A PyTorch pipeline, in which each kind of edit runs exactly the tasks that it should."""

import shutil
from pathlib import Path

import pytest
from harness import ROOT

A = {"train a", "evaluate a", "aggregate"}
B = {"train b", "evaluate b", "aggregate"}
SCORING = {"evaluate a", "evaluate b", "aggregate"}
EDITS = [
    ("touch train.py net/*.py conf/* samples/*/*; echo later > notes.txt", set()),
    ("cp data.py copy; rm -r data.py __pycache__; mv copy data.py", set()),
    ("sed -i s/0.1/0.2/ conf/a.json", A),
    ("sed -i s/8/12/ net/layers.py", A | B),
    ("echo 9 9 9 > samples/train/3.txt", A | B),
    ("echo 9 9 9 > samples/test/3.txt", SCORING),
    ("echo 5 5 5 > samples/test/new.txt", SCORING),
    ("sed -i s/2/1.0/ metric.py", SCORING),
    ("echo '# reviewed' >> evaluate.sh", SCORING),
    ("echo '# reviewed' >> aggregate.py", {"aggregate"}),
    ("rm table.txt", {"aggregate"}),
    ("rm models/b.pt", B),
]


def run(farm, *options):
    """Returns which tasks ran."""
    before = len(farm.lines("history.log"))
    farm.run(*options, patience=300)
    return sorted(farm.lines("history.log")[before:])


@pytest.mark.parametrize("options", [[], ["--preload", "torch"]])
def test_each_edit_runs_what_it_affects(farm, options):
    shutil.copytree(Path(__file__).parent / "pipeline", farm.folder, dirs_exist_ok=True)
    farm.env["PATH"] = f"{ROOT}/build/programs/bin:{farm.env['PATH']}"
    for part in ("train", "test"):
        (farm / f"samples/{part}").mkdir(parents=True)
        for i in range(8):
            (farm / f"samples/{part}/{i}.txt").write_text(f"{i} {i % 3} {i / 8}\n")
    assert run(farm, *options) == sorted(A | B)
    for edit, expected in EDITS:
        farm.call("bash", "-c", edit)
        assert farm.run(*options, status=None).returncode == (2 if expected else 0), edit
        assert run(farm, *options, "--stale", "redo") == sorted(expected), edit
    table = farm.lines("table.txt")
    run(farm, *options, "--fresh")
    assert farm.lines("table.txt") == table
