"""Order, dependencies, shared and bad cards, on the stand-in GPUs."""

import itertools
import time

import pytest
import standins
from harness import overlap, wait_for


def started(farm):
    return [task["line"] for task in sorted(farm.tasks(), key=lambda t: t["attempts"][-1]["start"])]


def test_one_slot_keeps_file_order(farm):
    farm.write(
        "#GPUFARM task name=a estimate=1s",
        "echo output; sleep 0.05",
        "#GPUFARM task after=a",
        "true",
        "#GPUFARM task estimate=1h",
        "true",
    )
    farm.run(slots=1)
    assert started(farm) == [2, 4, 6]


@pytest.mark.parametrize("slots", [1, 2])
def test_no_card_waits_for_the_late_end_of_a_task_that_traps_term(farm, slots):
    farm.write(
        f"#GPUFARM defaults gpus={slots}",
        "#GPUFARM task name=a",
        "trap : TERM; sleep 0.05",
        "#GPUFARM task after=a",
        "true",
        "true",
    )
    farm.run(slots=slots)
    assert started(farm) == [3, 6, 5]


def test_priority_then_estimates_decide_the_order(farm):
    options = ["estimate=1s", "estimate=1h", "priority=1", "estimate=1m"]
    farm.write("#GPUFARM defaults gpus=2", *(f"#GPUFARM task {option}\ntrue" for option in options))
    farm.run()
    assert started(farm) == [7, 5, 9, 3]
    farm.run("--fresh", "--order", "file")
    assert started(farm) == [7, 3, 5, 9]


def test_a_second_pass_starts_the_longest_first(farm):
    farm.write("#GPUFARM defaults gpus=2", "true", "sleep 0.4")
    farm.run()
    farm.run("--fresh")
    assert started(farm) == [3, 2]


def test_barriers(farm):
    farm.write("false", "#GPUFARM barrier", "true", "#GPUFARM barrier any", "true")
    farm.run(status=1)
    assert farm.states() == ["failed", "blocked", "done"]


def test_a_dependent_finds_its_parent_in_the_journal(farm):
    farm.write(
        "true", "#GPUFARM barrier", 'grep -q \'"outcome":"done"\' $GPUFARM_RUN_DIR/journal/*'
    )
    farm.run()
    assert farm.states() == ["done", "done"]


def test_repeats_of_a_task_never_overlap(farm):
    farm.write("flock -n lock sleep 0.05")
    farm.run("--repeat", 4, slots=4)
    assert [attempt["repeat"] for attempt in farm.tasks()[0]["attempts"]] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "option, words",
    [
        ("gpus=3", "more than 2"),
        ("cores=1000", "cores=1000"),
        ("gpu-mem=17G", "16.0GiB"),
        ("gpu-model=h200", "A100"),
    ],
)
def test_a_task_that_can_never_fit_is_refused(farm, option, words):
    standins.install(farm, 2)
    farm.write("touch ran", f"#GPUFARM task {option}", "true")
    told = farm.run(slots=None, status=2).stderr
    assert "tasks.txt:3" in told
    assert words in told
    assert not (farm / "ran").exists()


def test_tasks_get_the_cards_that_they_ask_for(farm):
    cards = standins.install(farm, 2)
    cards[1].set(model="Stand-in H100")
    farm.write(
        "#GPUFARM task gpus=2",
        "gpu-task > wide",
        "#GPUFARM task gpu-model=h100",
        "gpu-task > picked",
        "#GPUFARM task gpus=0",
        "! gpu-task",
    )
    farm.run(slots=None)
    assert sorted(farm.lines("wide")[0].replace(",", " ").split()) == sorted(
        card.uuid for card in cards
    )
    assert farm.lines("picked") == [cards[1].uuid]


@pytest.mark.parametrize(
    "directive, options", [("gpus=0.3", []), ("gpu-mem=5G", []), ("retries=0", ["--per-gpu", 3])]
)
def test_a_card_is_shared_but_never_overbooked(farm, directive, options):
    standins.install(farm, 1)
    farm.write(
        f"#GPUFARM defaults {directive}",
        *["echo >> in; until [ $(wc -l < in) -ge 3 ]; do sleep 0.01; done"] * 5,
    )
    farm.run(*options, slots=None)
    assert overlap(farm.tasks()) == 3
    assert "shared_card" in farm.tasks()[0]["attempts"][0]["flags"]


@pytest.mark.parametrize("redirection", ["", "> out$GPUFARM_TASK_ID 2>&1"])
def test_running_out_of_shared_memory_costs_no_retry(farm, redirection):
    standins.install(farm, 1)
    farm.write(
        "gpu-task --mib 10000 --until tried > holding",
        f"exec {redirection}; until test -s holding; do sleep 0.01; done; sleep 0.1; "
        "gpu-task --mib 10000; code=$?; touch tried; exit $code",
    )
    farm.run("--per-gpu", 2, slots=None)
    assert [attempt["outcome"] for attempt in farm.tasks()[1]["attempts"]] == ["failed", "done"]


def test_automatic_sharing_learns_from_an_earlier_pass(farm):
    standins.install(farm, 1)
    farm.write(*["gpu-task --mib 6000 --busy 10 --seconds 1.2"] * 3)
    farm.run("--per-gpu", "auto", slots=None)
    assert overlap(farm.tasks()) == 2
    farm.run("--per-gpu", "auto", "--fresh", slots=None)
    first, second, _ = sorted(
        (task["attempts"][-1] for task in farm.tasks()), key=lambda a: a["start"]
    )
    assert second["start"] < first["start"] + first["seconds"]


def test_a_retry_goes_to_another_card(farm):
    standins.install(farm, 2)
    farm.write("gpu-task >> seen; false")
    farm.run("--retries", 1, slots=None, status=1)
    assert len(set(farm.lines("seen"))) == 2


@pytest.mark.parametrize("fault", ["dead", "flaky"])
def test_a_bad_card_does_not_eat_the_queue(farm, fault):
    cards = standins.install(farm, 2)
    cards[1].set(fault=fault)
    farm.write(*["gpu-task --seconds 0.05"] * 20, "#GPUFARM barrier", "true")
    told = farm.run(slots=None).stderr
    assert f"{cards[1].uuid}): quarantined" in told
    assert sum(len(task["attempts"]) for task in farm.tasks()) <= 21 + 8


@pytest.mark.parametrize("after", ["after", "after-any"])
def test_a_victim_runs_again_though_its_dependent_has_heard_of_the_failure(farm, after):
    standins.install(farm, 2)[1].set(fault="flaky")
    farm.write(
        "until test -e go; do sleep 0.01; done",
        "#GPUFARM task name=victim",
        "gpu-task && echo result > made",
        f"#GPUFARM task {after}=victim",
        "cat made > copied; gpu-task",
        "#GPUFARM defaults after-any=victim",
        *["gpu-task || { touch go; false; }"] * 6,
    )
    assert "quarantined" in farm.run(slots=None).stderr
    assert farm.lines("copied") == ["result"]


def test_a_cpu_task_below_gpu_tasks_borrows_a_core(farm):
    standins.install(farm, 1)
    farm.write(*["true"] * 4, "#GPUFARM task gpus=0", "true")
    farm.run(slots=None)
    assert started(farm)[-1] != 6


def test_bad_commands_quarantine_nothing(farm):
    standins.install(farm, 2)
    farm.write(*["false"] * 20)
    assert "quarantined" not in farm.run(slots=None, status=1).stderr
    assert sum(len(task["attempts"]) for task in farm.tasks()) <= 20 + 3


def test_the_run_stays_resumable_when_its_only_card_dies(farm):
    standins.install(farm, 1, fault="dead")
    farm.write(*["gpu-task"] * 5)
    assert "no card is left" in farm.run(slots=None, status=4).stderr
    assert farm.states() == ["pending"] * 5


def test_fail_fast_does_not_stop_for_a_dead_card(farm):
    standins.install(farm, 2)[0].set(fault="dead")
    farm.write(*["gpu-task"] * 4)
    assert "quarantined" in farm.run("--fail-fast", slots=None).stderr


@pytest.mark.mpi
def test_no_task_follows_another_onto_a_quarantined_card(farm):
    cards = standins.install(farm, 2)
    cards[1].set(fault="corrupting")
    hold = "until [ -e go ]; do sleep 0.01; done"
    farm.write(*[f"test $GPUFARM_SLOT = 0 || ! mkdir once || exit 1; {hold}"] * 4, *["true"] * 20)
    farm.launcher = ["mpirun", "--oversubscribe", "-n", 2]
    process = farm.start("--per-gpu", 2, slots=None)
    wait_for(lambda: "quarantined" in farm.output())
    time.sleep(0.1)  # for the recall to reach the other rank
    (farm / "go").touch()
    assert process.wait() == 0
    assert {task["attempts"][-1]["slot"] for task in farm.tasks()[4:]} == {0}


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_stagger_parts_the_starts_but_lets_tasks_overlap(farm, ranks):
    farm.launcher = ["mpirun", "--oversubscribe", "-n", ranks] if ranks > 1 else []
    together = "touch $GPUFARM_TASK_ID; until [ -e 3 ]; do sleep 0.01; done"
    farm.write(*[together] * 3, *["true"] * 3)
    farm.run("--stagger", "0.4s", slots=4)
    starts = sorted(task["attempts"][0]["start"] for task in farm.tasks())
    assert min(later - earlier for earlier, later in itertools.pairwise(starts)) > 0.3
