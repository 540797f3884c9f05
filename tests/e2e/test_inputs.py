"""What a done task was made from: each edit reruns just its readers, and nothing else alarms."""

import json
import os
import shutil
import sys
import time

import pytest
from harness import SLOW_DISK, Farm, wait_for

PYTHON = sys.executable
AWAIT = "touch started; while [ ! -e go ]; do sleep 0.01; done"


def put(farm, files):
    for name, text in files.items():
        (farm / name).parent.mkdir(parents=True, exist_ok=True)
        (farm / name).write_text(text)
    time.sleep(0.01)  # a file from the clock tick in which a task starts may be the task's own


def attempts(farm):
    return [len(task["attempts"]) for task in farm.tasks()]


def redone(farm):
    """The numbers of the tasks that --stale redo runs."""
    before = attempts(farm)
    farm.run("--stale", "redo")
    return [
        n for n, (old, new) in enumerate(zip(before, attempts(farm), strict=True), 1) if new > old
    ]


def journal(farm):
    paths = sorted((farm / "tasks.txt.run/journal").iterdir())
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def is_settled(farm):
    return "nothing to do" in farm.run().stderr


@pytest.fixture
def unseen(farm):
    """A compiled program, whose work no trace shows: it appends a line to each file after --."""
    put(farm, {"bump.c": """
        #include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        int main(int count, char **words) {
            usleep(30000); /* times alone cannot tell apart the writes of tasks a tick long */
            for (int i = 1, on = 0; i < count; on |= !strcmp(words[i++], "--"))
                if (on && words[i][0] != '-')
                    fprintf(fopen(words[i], "a"), "%d\\n", getpid());
        }"""})  # fmt: skip
    farm.call("cc", "-o", "bump", "bump.c")


@pytest.mark.parametrize(
    "line",
    [
        "./bump --config=d/a.yaml",
        "./bump --lr 0.1 d/a.yaml",
        "./bump < d/a.yaml",
        "cd d && ../bump a.yaml",
        "cd $D && ../bump ../d/./a.yaml",
        "./bump ${D}/a.yaml",
        "F=a.yaml; ./bump d/$F",
        "./bump $PWD/d/a.yaml",
        "./bump d/a.*",
        "./bump model=x,d/a.yaml",
        "#GPUFARM task dir=d\n../bump a.yaml",
        "#GPUFARM task inputs=d/a.yaml\n./bump",
        "#GPUFARM task dir=d inputs=x,a*\n../bump",
        "#GPUFARM task inputs=**/a.yaml\n./bump",
        f"{PYTHON} -c \"open('d/' + 'a.yaml')\"",
    ],
)
def test_only_an_edit_of_its_input_makes_a_task_stale(farm, unseen, line):
    farm.env |= {"D": "d", "PWD": str(farm.folder)}
    put(farm, {"d/a.yaml": "1", "d/b.yaml": "1"})
    farm.write(line, "./bump")
    farm.run()
    (farm / "d/a.yaml").unlink()
    put(farm, {"d/a.yaml": "1", "d/b.yaml": "2", "d/c.yaml": "2"})
    assert is_settled(farm)
    put(farm, {"d/a.yaml": "2"})
    assert "1 done task is stale: d/a.yaml changed" in farm.run(status=2).stderr
    assert "d/a.yaml changed" in farm.run("--dry-run").stdout
    assert redone(farm) == [1]
    assert is_settled(farm)


def test_each_edit_reruns_its_readers_and_what_follows_them(farm):
    put(
        farm,
        {
            "lib/model.py": "N = 1",
            "train.py": "import sys, lib.model\nprint(open(sys.argv[1]).read(), lib.model.N)",
            "score.sh": 'cat "$1" table > "$1.score"',
            "table": "t",
            "a": "a",
            "b": "b",
        },
    )
    farm.write(
        *(f"#GPUFARM task name={x}\n{PYTHON} train.py {x} > {x}.pt" for x in "ab"),
        *(f"#GPUFARM task after={x}\nsh score.sh {x}.pt" for x in "ab"),
        "#GPUFARM barrier",
        "cat *.score > all",
    )
    farm.run()
    for name, text, expected in [
        ("lib/model.py", "N = 22", [1, 2, 3, 4, 5]),
        ("b", "c", [2, 4, 5]),
        ("table", "u", [3, 4, 5]),
        ("a.pt", "by hand\n", [3, 5]),
        ("notes", "", []),
    ]:
        put(farm, {name: text})
        assert redone(farm) == expected, name
    assert farm.lines("all") == ["by hand", "uc 22", "u"]


def test_readers_follow_a_writer_that_they_are_not_told_to_wait_for(farm):
    put(farm, {"a": "1\n"})
    lines = ["cat c > d", "sleep 0.3; cat b > c", "sleep 0.3; cat a > b"]
    for first in (2, 1, 0):
        farm.write("true", *lines[first:])
        farm.run()
    put(farm, {"a": "2\n"})
    farm.run("--stale", "redo")
    assert farm.lines("d") == ["2"]
    assert sorted(attempts(farm)) == [1, 2, 2, 2]
    assert is_settled(farm)


def test_inputs_that_are_declared_later_are_watched_from_then_on(farm):
    put(farm, {"a": "1", "d/b": "1"})
    farm.write("true")
    farm.run()
    for declared, name in [("a", "a"), ("a,d", "d/b")]:
        farm.write(f"#GPUFARM task inputs={declared}", "true")
        farm.run()
        assert is_settled(farm)
        put(farm, {name: "2"})
        assert redone(farm) == [1]


def test_the_message_counts_the_tasks_of_each_file(farm):
    put(farm, {"a": "1", "b": "1", "c": "1"})
    farm.write("cat a", "cat a b", "cat c")
    farm.run()
    put(farm, {"a": "2", "b": "2"})
    (farm / "c").unlink()
    said = farm.run(status=2).stderr
    assert "3 done tasks are stale: a changed (2 tasks), b changed (1 task), c is gone" in said
    farm.run("--stale", "keep")
    assert is_settled(farm)
    put(farm, {"c": "2"})
    assert redone(farm) == [3]


@pytest.mark.parametrize(
    "line",
    [
        "./bump -- shared",
        "./bump --out=shared -- shared",
        "./bump --resume shared -- shared",
        "./bump -- --data new.yaml",
        "./bump shared >> shared",
        "echo x | tee -a shared",
        "sort -o shared shared",
        "sed -i s/^/x/ shared",
        "echo $(wc -l < shared) > next && mv next shared",
        f"{PYTHON} -c \"open('shared').read(); open('shared', 'a').write('x')\"",
        "#GPUFARM task inputs=.\n./bump -- new.yaml",
    ],
)
def test_what_a_task_writes_is_not_its_input(farm, unseen, line):
    put(farm, {"shared": "0\n"})
    farm.write(*[line] * 3)
    for options in [(), ("--fresh",)]:
        farm.run(*options, slots=1)
        assert is_settled(farm)


def test_a_file_that_tasks_append_to_may_be_read_by_others(farm):
    put(farm, {"results": "0\n"})
    farm.write("grep 0 results", "#GPUFARM barrier", "echo 1 >> results")
    farm.run()
    assert is_settled(farm)
    put(farm, {"results": "00\n"})
    assert redone(farm) == [1, 2]


@pytest.mark.parametrize("between", ["\n#GPUFARM barrier\n", "\n"])
def test_a_later_step_may_rewrite_what_an_earlier_one_read(farm, between):
    put(farm, {"score.sh": "sleep 0.1; cat model > $1"})
    steps = ["cp score.sh model", "sh score.sh first", "sed -i 1p model", "sh score.sh second"]
    farm.write(between.join(steps))
    farm.run(slots=1)
    assert is_settled(farm)
    put(farm, {"model": "by hand"})
    assert "model changed" in farm.run(status=2).stderr


def test_an_input_may_be_tidied_away(farm):
    steps = ["mkdir p; echo 1 > p/a; echo 2 > p/b", "cat p/a > sum", "rm p/a", "rm -r p"]
    farm.write("#GPUFARM defaults inputs=p", "\n#GPUFARM barrier\n".join(steps))
    farm.run()
    assert is_settled(farm)


def test_a_folder_is_watched_for_new_files(farm):
    put(farm, {"d/e/a": "1"})
    farm.write("#GPUFARM task inputs=d/", "true")
    farm.run()
    put(farm, {"d/.a.swp": "", "d/__pycache__/a": ""})
    assert is_settled(farm)
    put(farm, {"d/e/b": "1"})
    assert "d/e/b is new" in farm.run(status=2).stderr
    farm.run("--stale", "keep")
    assert is_settled(farm)
    put(farm, {"d/e/b": "2"})
    assert redone(farm) == [1]


def test_an_input_that_names_no_file_is_pointed_out(farm):
    farm.write("#GPUFARM task inputs=dtaa/*.csv", "true")
    assert "inputs= names dtaa/*.csv, but there is no such file" in farm.run().stderr
    put(farm, {"dtaa/a.csv": ""})
    assert redone(farm) == [1]


def test_a_checkpoint_that_a_task_went_on_from_may_be_deleted(farm):
    put(farm, {"checkpoints/1.pt": "1"})
    farm.write("cat checkpoints/1.pt > checkpoints/2.pt")
    farm.run()
    (farm / "checkpoints/1.pt").unlink()
    assert is_settled(farm)


def test_a_moved_project_is_still_watched(farm, tmp_path_factory):
    put(farm, {"main.py": "import model", "model.py": "", "a": "1"})
    farm.write(f"{PYTHON} main.py", "cat a")
    farm.run()
    moved = Farm(shutil.copytree(farm.folder, tmp_path_factory.mktemp("moved") / "project"))
    put(farm, {"model.py": "1"})
    assert is_settled(moved)
    put(moved, {"model.py": "2"})
    assert redone(moved) == [1]


def test_a_large_file_goes_by_size_and_time(farm, unseen):
    put(farm, {"large": ""})
    os.truncate(farm / "large", 1 << 40)
    farm.write("./bump large")
    farm.run()
    assert is_settled(farm)
    os.utime(farm / "large", (1, 1))
    assert redone(farm) == [1]


@pytest.mark.parametrize("line", ["#GPUFARM task inputs=d\ntrue", f"{PYTHON} read.py"])
def test_a_data_set_is_listed_once(farm, line):
    put(farm, {f"d/{i % 3}/{i}": "x" for i in range(1500)})
    put(farm, {"read.py": "import glob\nfor path in glob.glob('d/*/*'): open(path).close()"})
    farm.write(*[line] * 6)
    farm.run()
    assert json.dumps(journal(farm)).count(" d/1/1000\\n") == 1
    assert is_settled(farm)
    put(farm, {"d/1/1000": "yy"})
    assert "6 done tasks are stale: d/1/1000 changed" in farm.run(status=2).stderr
    farm.run("--stale", "keep")
    assert is_settled(farm)


@pytest.mark.parametrize(
    "line",
    [
        f"cat a.yaml; {AWAIT}",
        f"./bump --config a.yaml; {AWAIT}",
        f"#GPUFARM task inputs=a.yaml\n{AWAIT}",
        f"{PYTHON} -c \"open('a.' + 'yaml')\"; {AWAIT}",
        f"cat a.yaml\n#GPUFARM barrier\n{AWAIT}",
    ],
)
@pytest.mark.parametrize("text", ["1", "2"], ids=["touch", "edit"])
def test_an_edit_during_the_run_is_named_at_its_end(farm, unseen, line, text):
    put(farm, {"a.yaml": "1"})
    farm.write(line.replace("touch", "sleep 1.5; touch"))
    process = farm.start("--quiet")
    wait_for((farm / "started").exists)
    put(farm, {"a.yaml": text, "go": ""})
    assert process.wait(60) == (text == "2"), farm.output()
    if text == "2":
        assert "1 done task is stale: a.yaml changed during this run" in farm.output()
        assert farm.states()[0] == "stale"
        assert 1 in redone(farm)
    assert is_settled(farm)


@pytest.mark.external  # the preloaded library would run before the sanitizers have started
def test_a_stalled_input_holds_up_no_task(farm, unseen):
    put(farm, {"slow-input": "1", "stall": ""})
    farm.write(*["./bump slow-input -- ran"] * 5)
    env = {"LD_PRELOAD": str(SLOW_DISK), "SLOW_DISK_PATH": "slow-input", "SLOW_DISK_STALL": "stall"}
    process = farm.start(slots=1, env=env)
    wait_for(lambda: len(farm.lines("ran")) == 5)
    assert "done" not in farm.states()
    (farm / "stall").unlink()
    assert process.wait(60) == 0
