"""A file that a task would have read, had it been there, makes it stale. No other new file does."""

import pytest
from harness import wait_for
from test_inputs import AWAIT, PYTHON, is_settled, put, redone

READ = """
import glob, sys
for pattern in sys.argv[1:]:
    for path in glob.glob(pattern.replace("@", "*"), recursive=True):
        open(path).read()
"""
DATA = {"read.py": READ, "data/a.csv": "1", "data/b.csv": "2", "data/README.md": ""}


def start(farm, files, *lines):
    put(farm, {**files, "tasks.txt": "".join(f"{line}\n" for line in lines)})
    farm.run()


def complaint(farm):
    return farm.run(status=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        f"{PYTHON} read.py data/@.csv",
        f"{PYTHON} read.py data/@@/@.csv",
        f"{PYTHON} read.py data/*.csv",
        f"cd sub && {PYTHON} ../read.py ../data/@.csv",
        "bash sub/loop.sh",
        "cat data/*.csv > all",
        "wc data/*.csv",
        "for f in data/*.csv; do cat $f; done",
    ],
)
def test_a_new_file_of_the_kind_that_was_read(farm, line):
    start(farm, {**DATA, "sub/loop.sh": "for f in data/*.csv; do cat $f; done"}, line, "true")
    put(farm, {"data/notes.md": "", "data/.c.csv": "", "c.csv": ""})
    assert is_settled(farm)
    put(farm, {"data/c.csv": "3"})
    assert "1 done task is stale: data/c.csv is new" in complaint(farm)
    assert redone(farm) == [1]
    put(farm, {"data/d.csv": "4"})
    farm.run("--stale", "keep")
    assert is_settled(farm)
    put(farm, {"data/d.csv": "5", "data/e.csv": "6"})
    assert "data/d.csv changed" in complaint(farm)


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("d/@/@.png", ["d/cat/1.png", "d/dog/1.png"], "d/dog/2.png"),
        ("d/@/@.png", ["d/cat/1.png", "d/dog/1.png"], "d/eel/1.png"),
        ("d/@/score.json", ["d/1/score.json", "d/2/score.json", "d/2/x.json"], "d/3/score.json"),
        ("d/@", ["d/part-0", "d/part-1"], "d/part-2"),
        ("d/@", ["d/only.csv"], "d/second.csv"),
        ("d/@", [f"d/{n}.csv" for n in range(1100)], "d/new.csv"),
    ],
)
def test_shapes_of_data_sets(farm, pattern, old, new):
    start(farm, {"read.py": READ, **dict.fromkeys(old, "x")}, f"{PYTHON} read.py {pattern}")
    assert is_settled(farm)
    put(farm, {new: "y"})
    assert f"{new} is new" in complaint(farm)


def test_only_the_task_of_that_folder_is_stale(farm):
    files = {f"d/{folder}/{name}.csv": "x" for folder in "12" for name in "ab"}
    script = READ + "glob.glob('d/*')"
    start(farm, {"read.py": script, **files}, *(f"{PYTHON} read.py d/{n}/@.csv" for n in "12"))
    put(farm, {"d/2/c.csv": "", "d/3/a.csv": ""})
    assert redone(farm) == [2]


def test_a_file_that_is_added_while_the_task_runs(farm):
    put(farm, {**DATA, "tasks.txt": f"{PYTHON} read.py data/@.csv; {AWAIT}\n"})
    running = farm.start()
    wait_for((farm / "started").exists)
    put(farm, {"data/c.csv": "3", "go": ""})
    assert running.wait() == 1
    assert "data/c.csv is new" in complaint(farm)


@pytest.mark.parametrize(
    ("script", "new"),
    [
        ("import helper; open('src/a.json')", ["src/b.json", "src/other.py"]),
        ("os.listdir(); open('a.json')", ["b.json"]),
        ("os.chdir('data'); os.listdir(); open('a.csv'); open('b.csv')", ["data/c.csv"]),
        ("open('data/a.csv'); open('data/b.csv')", ["data/c.csv"]),
        ("open(sorted(glob.glob('data/*.csv'))[0])", ["data/c.csv"]),
        ("[open(f'data/{name}') for name in os.listdir('data')]", ["data/notes.md"]),
        ("[open(p) for p in glob.glob('data/*.csv')]; open('data/z.csv', 'w')", ["data/c.csv"]),
    ],
)
def test_other_listings_raise_no_alarm(farm, script, new):
    files = {"src/helper.py": "", "src/a.json": "1", "a.json": "1"}
    start(farm, {**DATA, **files, "src/x.py": f"import glob, os\n{script}"}, f"{PYTHON} src/x.py")
    put(farm, dict.fromkeys(new, "x"))
    assert is_settled(farm)


@pytest.mark.parametrize("writer", ["echo 3 > data/c.csv", "echo 3 >> data/c.csv"])
@pytest.mark.parametrize("pattern", ["data/@.csv", "data/*.csv"])
def test_what_another_task_writes_is_no_news(farm, pattern, writer):
    start(farm, DATA, f"{PYTHON} read.py {pattern}", "wait", writer)
    assert is_settled(farm)
