"""Task files as people write them. The unit tests have many more of each kind."""

import pytest

ACCEPTED = {
    "windows": (b"\xef\xbb\xbf# runs\r\ntouch x\r\n\r\ntouch \\\r\ny\r\n", ["x", "y"]),
    "unfinished last line": (b"touch x\ntouch y", ["x", "y"]),
    "continued": (b"touch \\\n\tx 'y #'  # z \\\ntouch w\n", ["w", "x", "y #"]),
    "latin-1": (b"#GPUFARM task tag.who=M\xfcller\ntouch M\xfcller\n", ["M\udcfcller"]),
    "background": (b"{ sleep 0.1; touch x; } &\nwait\nmv x y&\nwait\n", ["y"]),
    "valid neighbours": (
        b"mkdir d && cd d && touch ../x\n. /dev/null; touch 'y &'\necho srun > z\n",
        ["d", "x", "y &", "z"],
    ),
}

REFUSED = {
    "pinned card": (
        "ROCR_VISIBLE_DEVICES=2,3 srun --exact ./solve > log &",
        "'#GPUFARM task gpus=2' write: ./solve > log",
    ),
    "job step": ("time srun -N1 ./solve", "write: time ./solve"),
    "set-up": ("conda activate torch", "job script"),
    "split loop": ("while read f\ndo\n  ./solve $f\ndone < list", "while read f; do ./solve $f;"),
    "open quote": ("echo don't", "not a whole command"),
    "misspelt option": ("#GPUFARM defaults retires=2", "did you mean retries?"),
    "unknown name": ("#GPUFARM task after=setup\ntrue", "unknown name 'setup'"),
    "disBatch": ("#DISBATCH BARRIER CHECK", "#GPUFARM barrier"),
    "GREASY": ("[# -1 #] ./solve", "after="),
    "launcher": ("./solve > ${LAUNCHER_JID}.out", "./solve > ${GPUFARM_TASK_ID}.out"),
}


def made(farm):
    return sorted(p.name for p in farm.folder.iterdir() if not p.name.startswith("tasks.txt"))


@pytest.mark.parametrize("kind", ACCEPTED)
def test_accepted(farm, kind):
    content, files = ACCEPTED[kind]
    (farm / "tasks.txt").write_bytes(content)
    farm.run()
    assert made(farm) == files
    assert set(farm.states()) == {"done"}


@pytest.mark.parametrize("kind", REFUSED)
def test_refused_before_anything_runs(farm, kind):
    lines, advice = REFUSED[kind]
    farm.write("touch ran", lines, "touch ran")
    said = farm.run(status=2).stderr
    assert advice in said.partition("tasks.txt:2: ")[2]
    assert made(farm) == []


def test_a_task_that_can_never_fit_is_refused(farm):
    farm.write("touch ran", "#GPUFARM task gpus=3", "touch ran")
    assert "tasks.txt:3: gpus=3 can never fit" in farm.run(status=2).stderr
    assert made(farm) == []


def test_a_dry_run_reports_every_problem(farm):
    farm.write("module load cuda", "echo 'a", "#GPUFARM task gpu=1", "srun a")
    said = farm.run("--dry-run", slots=None, status=2).stderr
    places = [said.index(f"tasks.txt:{line}: ") for line in (1, 2, 3, 4)]
    assert places == sorted(places)
    assert [path.name for path in farm.folder.iterdir()] == ["tasks.txt"]


def test_tasks_cannot_eat_a_list_on_stdin(farm):
    farm.run(slots=1, file="-", stdin="cat > eaten\nread line; touch x\ntouch y\n")
    assert made(farm) == ["eaten", "stdin.run", "x", "y"]
    assert farm.lines("eaten") == []


def test_a_command_longer_than_any_argument_runs_whole(farm):
    words = " ".join(f"w{number:08}" for number in range(25_000))
    farm.write(f"(echo {words}) > out")
    farm.run()
    assert farm.lines("out") == [words]


def test_quoted_values_reach_the_task_and_the_report(farm):
    (farm / "my runs").mkdir()
    farm.write('#GPUFARM task dir=\'my runs\' name=é tag.note="a \\"b\\" #c"', "touch x")
    farm.run()
    assert (farm / "my runs/x").exists()
    assert [(t["name"], t["tags"]) for t in farm.tasks()] == [("é", {"note": 'a "b" #c'})]


def test_saving_a_file_differently_reruns_nothing(farm):
    farm.write("echo $MODEL >> ran", "echo $MODEL >> ran")
    farm.run(env={"MODEL": "a"})
    farm.write("# new\r", "#GPUFARM task retries=1\r", *["  echo $MODEL >> ran  # note\r"] * 2)
    farm.run(env={"MODEL": "a"})
    farm.run(env={"MODEL": "b"})
    assert farm.lines("ran") == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("touch x\n".encode("utf-16"), "UTF-16"), (b"touch x\n\x1f\x8b\x08\0", "binary")],
)
def test_other_encodings_are_refused(farm, content, cause):
    (farm / "tasks.txt").write_bytes(content)
    assert cause in farm.run(status=2).stderr
    assert made(farm) == []


def test_an_endless_line_is_refused(farm):
    said = farm.call("bash", "-c", "tr '\\0' x < /dev/zero | gpufarm --cpu-slots 1 -", status=2)
    assert "stdin:1: the line is longer than 16 MiB" in said.stderr


def test_an_empty_file_has_nothing_to_do(farm):
    farm.write("# later")
    result = farm.run(status=None)
    assert "nothing to do" in (result.stdout + result.stderr).lower()
