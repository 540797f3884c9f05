"""What reports say that each timing was made from."""

import json
import sys

import gpufarm
import pytest
from journals import begin, prose, view

MODULES = [f"a_module_with_a_long_name_{number}" for number in range(5)]


def install(farm, version):
    site = farm / "lib/site-packages"
    for old in site.glob("*.dist-info"):
        old.rename(site / f"tool-{version}.dist-info")
    (info := site / f"tool-{version}.dist-info").mkdir(parents=True, exist_ok=True)
    (site / "tool.py").touch()
    (info / "METADATA").write_text(f"Name: tool\nVersion: {version}\n")
    (info / "RECORD").write_text("tool.py,,\n")
    (info / "top_level.txt").write_text("tool\n")
    farm.env["PYTHONPATH"] = str(site)


@pytest.fixture
def sweep(farm):
    install(farm, "1.0")
    for name in [*(f"{module}.py" for module in MODULES), "a.cfg", "b.cfg"]:
        (farm / name).write_text(f"# {name}\n")
    (farm / "fit.py").write_text(
        f"import sys, tool, {', '.join(MODULES)}\n"
        "open(sys.argv[1][0] + '.out', 'w').write(open(sys.argv[1]).read())\n"
    )
    farm.write(*(f"{sys.executable} -B fit.py {name}.cfg" for name in "ab"))
    farm.run()


def test_the_json_gives_a_shared_set_once(farm, sweep):
    text = view(farm, "--json")
    assert text.count(f"{MODULES[0]}.py") == 1
    assert json.loads(text)["packages"]["tool"] == ["1.0"]


def test_python_joins_the_parts(farm, sweep, monkeypatch):
    monkeypatch.setenv("PATH", farm.env["PATH"])
    results = gpufarm.results(farm / "tasks.txt")
    (attempt,) = results[1].attempts
    assert set(attempt.inputs) == {"b.cfg", *(f"{module}.py" for module in MODULES)}
    assert (attempt.packages["tool"], attempt.outputs) == ("1.0", ["b.out"])
    assert results.packages["tool"] == ["1.0"]


def test_the_text_views_show_them(farm, sweep):
    assert "Inputs a.cfg, " in prose(view(farm)) and "tool 1.0" in prose(view(farm))
    files = prose(view(farm, "--files", 1))
    assert "a.cfg" in files and "b.cfg" not in files
    assert "package 1.0 tool" in files and "output a.out" in files


def test_a_comparison_lists_the_inputs_and_packages_that_differ(farm, sweep):
    (farm / "tasks.txt.run").rename(farm / "old")
    (farm / "b.cfg").write_text("other\n")
    install(farm, "2.0")
    farm.run()
    found = json.loads(view(farm, "--json", "--compare", "old"))["differences"]
    assert [difference["subject"] for difference in found] == ["package tool", "input b.cfg"]
    assert "package tool: 1.0 -> 2.0" in view(farm, "--compare", "old")


def test_repeats_are_kept_apart_only_by_a_file_that_both_read(farm):
    journal = begin(farm, repeats=3)
    journal.slots(1)
    journal.task(1, "fit")
    for repeat, inputs in enumerate(["1@1 data\n", "1@1 data\n5@5 memo\n", "2@2 data\n"], 1):
        journal.attempt(1, repeat, 1, repeat=repeat, inputs=inputs)
    journal.close(10)
    assert [group["count"] for group in farm.tasks()[0]["statistics"]] == [1, 2]
    assert "different versions of data (2)" in prose(view(farm))
