"""Everything that lists the options of tasks agrees with the table behind gpufarm --help."""

import re
import sys

import pytest
from harness import ROOT


@pytest.fixture
def options(farm):
    names = set(re.findall(r"^  ([a-z][\w.-]*)=", farm.call("gpufarm", "--help").stdout, re.M))
    assert {"gpus", "after-any", "tag.KEY"} <= names
    return names


def section(path, start, end):
    return (ROOT / path).read_text().partition(start)[2].partition(end)[0]


def test_the_python_package_has_them(farm, options):
    program = "from gpufarm._tasks import Options; print(*Options.__optional_keys__)"
    names = farm.call(sys.executable, "-Bc", program, env={"PYTHONPATH": str(ROOT / "python")})
    assert set(names.stdout.replace("_", "-").replace("tags", "tag.KEY").split()) == options


def test_the_man_page_has_them(options):
    text = section("man/gpufarm-tasks.5", ".SH OPTIONS", ".SH").replace("\\-", "-")
    headings = " ".join(re.findall(r"^\.TP\n(.*)", text, re.M)).replace("tag. KEY =", "tag.KEY=")
    assert set(re.findall(r"([\w.-]+)=", headings)) == options


def test_the_manual_has_them(options):
    text = section("docs/task-files.md", "## Options", "##")
    assert set(re.findall(r"^\| `([\w.-]+)=", text, re.M)) == options


@pytest.mark.parametrize(
    ("previous", "word", "offered"),
    [
        ("gpufarm", "--gpus", "--gpus-per-task"),
        ("--logs", "", "files packed none"),
        ("--per-gpu", "", "auto"),
        ("--timeout", "", ""),
        ("--only", "", "failed"),
        ("gpufarm", "--fo", "--foreground"),
    ],
)
def test_completion_offers_what_help_lists(farm, previous, word, offered):
    script = '. "$0"; _gpufarm gpufarm "$@"; echo "${COMPREPLY[@]}"'
    result = farm.call("bash", "-c", script, ROOT / "share/completion.bash", word, previous)
    assert result.stdout.strip() == offered


def test_a_flag_and_a_directive_refuse_alike(farm):
    farm.write("#GPUFARM task cores=0", "true")
    cause = farm.run(status=2).stderr.partition("cores=0: ")[2]
    assert cause
    assert farm.run("--cores-per-task", 0, status=2).stderr.endswith(f"--cores-per-task: {cause}")
