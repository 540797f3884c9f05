"""Statistics of repeats, and gpufarm-report --compare."""

import json

from journals import begin, prose, view
from pytest import approx


def compared(farm):
    return json.loads(view(farm, "--json", "--compare", "old"))


def test_repeats_have_a_median_a_spread_and_outliers(farm):
    journal = begin(farm, repeats=5)
    journal.slots(1)
    journal.ran(1, "noisy", 10.1, 30, 10, 9.9, 10.2)
    journal.close(100)

    (group,) = farm.tasks()[0]["statistics"]
    assert (group["median_seconds"], group["spread_seconds"]) == (10.1, approx(0.14826))
    assert (group["count"], group["max_seconds"], group["outliers"]) == (5, 30, [2])
    assert "10.1s 5 1.5% 9.90s 30.0s" in prose(view(farm, "--tasks"))
    assert "1 outlier" in view(farm)


def test_models_versions_and_redone_timings_are_never_mixed(farm):
    journal = begin(farm, repeats=4)
    journal.slots(1, model="V100")
    journal.slots(1, model="H100", first=1)
    journal.ran(1, "fit", 99)
    journal.add("mark", id=1, mark="redo")
    repeats = [(0, 50, "a"), (1, 2, "b"), (0, 8, "b"), (1, 4, "b")]
    for repeat, (slot, seconds, version) in enumerate(repeats, 1):
        journal.attempt(
            1, 100 * repeat, seconds, slot, repeat=repeat, scripts=f"{version * 16} f\n"
        )
    journal.close(500)

    (task,) = farm.tasks()
    groups = {(group["gpu_model"], group["median_seconds"]) for group in task["statistics"]}
    assert groups == {("H100", 3), ("V100", 8), ("V100", 50)}
    assert task["seconds"] == 3
    assert len(view(farm, "--tasks").splitlines()) == 4


def test_only_differences_beyond_the_noise_are_called(farm):
    old, new = begin(farm, "old", repeats=3), begin(farm, repeats=3)
    cases = {
        "slower": ([10, 10.1, 10.2], [20, 20.2, 20.3]),
        "faster": ([10, 10.1, 10.2], [8, 8.08, 8.1]),
        "scattered": ([5, 10, 20], [6, 13, 22]),
        "negligible": ([10, 10, 10], [10.01, 10.01, 10.01]),
    }
    for id, (command, (before, after)) in enumerate(cases.items(), 1):
        old.ran(id, command, *before)
        new.ran(id, command, *after)
    old.close(99)
    new.close(99)

    tasks = compared(farm)["tasks"]
    assert [task["verdict"] for task in tasks] == ["slower", "faster", *["within_noise"] * 2]
    assert [task["ratio"] for task in tasks] == approx([2, 0.8, 1.3, 1.001])
    assert "1 faster, 1 slower, 2 within the noise" in view(farm, "--compare", "old")


def test_tasks_match_by_name_then_by_command(farm):
    old, new = begin(farm, "old"), begin(farm)
    before = [("twin", {}), ("twin", {}), ("v1", {"name": "fit"}), ("gone", {}), ("broken", {})]
    before += [("make", {"dir": "a"}), ("make", {"dir": "b"})]
    after = [("make", {"dir": "b"}), ("v2", {"name": "fit"}), *[("twin", {})] * 3]
    for journal, tasks in [(old, before), (new, after)]:
        for id, (command, members) in enumerate(tasks, 1):
            journal.ran(id, command, id, task=members)
    new.ran(6, "broken", 1, outcome="failed")
    old.close(9)
    new.close(9)

    result = compared(farm)
    pairs = [(task["run"]["id"], task["other"]["id"]) for task in result["tasks"]]
    assert pairs == [(1, 7), (2, 3), (3, 1), (4, 2)]
    assert (result["run"]["unmatched"], result["other"]["unmatched"]) == (1, 2)
    assert (result["summary"]["untimed"], result["summary"]["unknown"]) == (1, 4)
    assert "unknown for 4 tasks timed only once" in view(farm, "--compare", "old")


def test_what_differed_is_listed(farm):
    for run, model, driver, version in [
        ("old", "V100", "535", "a"),
        ("tasks.txt", "H100", "550", "b"),
    ]:
        journal = begin(farm, run, version="1.0")
        journal.add(
            "context", git_commit=version * 40, git_dirty=0, modules=f"gcc/12:cuda/{driver}"
        )
        journal.slots(1, model=model, driver_version=driver)
        journal.ran(1, "fit", 1, scripts=f"{version * 16} fit.py\n")
        journal.close(1)

    differences = {d["subject"]: (d["other"], d["run"]) for d in compared(farm)["differences"]}
    assert set(differences) == {"GPU", "driver", "git commit", "modules", "script fit.py"}
    assert differences["driver"] == ("535", "550")
    assert "GPU: V100 -> H100" in view(farm, "--compare", "old")
    assert "nothing recorded" in view(farm, "--compare", "tasks.txt")


def test_identical_commands_are_matched_by_their_options(farm):
    twins = {gpus: [f"#GPUFARM task gpus={gpus}", "true"] for gpus in (1, 2, 3)}
    farm.write(*twins[2], *twins[3])
    farm.run("--run-dir", "before", slots=3)
    farm.write(*twins[1], *twins[3], *twins[2])
    farm.run(slots=3)
    tasks = json.loads(view(farm, "--compare", "before", "--json"))["tasks"]
    assert [(task["run"]["id"], task["other"]["id"]) for task in tasks] == [(2, 2), (3, 1)]
