"""Everything at once, by seed: dependencies, resources, failures, dead cards, live requests, edits
and kills, on two ranks with stand-in cards.

MIXED_SEEDS=1-100 chooses other seeds. A seed fixes what is done, but not its exact timing.
"""

import contextlib
import os
import random
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import standins
from harness import PATIENCE, Farm, wait_for
from mpirun import await_ranks
from test_chaos import processes

FIRST_SEED, _, LAST_SEED = os.environ.get("MIXED_SEEDS", "1-3").partition("-")
CARDS = 4
SESSIONS = 4

# A retry may wait 2 s for another card, and a loaded machine adds to that.
LONGEST_IDLE_SECONDS = 5
STEP_SECONDS = 0.05


@dataclass
class Task:
    name: str
    gpus: float
    kind: str = "sound"  # or flaky (fails once), broken (until mended) or endless (until cancelled)
    seconds: float = 0
    after: list = field(default_factory=list)
    after_any: list = field(default_factory=list)
    version: int = 1
    priority: int = 0
    added_at: float = 0

    @property
    def parents(self):
        return self.after + self.after_any

    @property
    def is_twin(self):
        return self.name.startswith("twin")

    def __str__(self):
        if self.is_twin:  # only their options tell them apart
            return (
                f"#GPUFARM task gpus={self.gpus}\nbash task.sh twin$GPUFARM_GPUS 1 sound 0.1 all\n"
            )
        return (
            f"#GPUFARM task name={self.name} gpus={self.gpus} priority={self.priority} "
            f"retries={int(self.kind == 'flaky')} "
            f"after={','.join(self.after)} after-any={','.join(self.after_any)}\n"
            f"bash task.sh {self.name} {self.version} {self.kind} {self.seconds} "
            f"{'half' if self.gpus == 0.5 else 'all'} {' '.join(self.parents)}\n"
        )


def prepare(farm):
    for folder in ("locks", "out", "tried"):
        (farm / folder).mkdir()
    shutil.copy(Path(__file__).with_name("mixed_task.sh"), farm / "task.sh")
    return standins.install(farm, CARDS)


def outputs(farm):
    return {path.name: path.read_text() for path in (farm / "out").iterdir()}


class Story:
    """One run, and what has been done to it."""

    def __init__(self, farm, seed):
        self.farm = farm
        self.chance = random.Random(seed)
        self.cards = prepare(farm)
        self.made = 0
        self.in_file, self.added, self.removed = [], [], set()
        for _ in range(22):
            self.in_file.append(self.new_task(self.in_file))
        self.in_file.append(Task("twin2", 2))
        farm.launcher = ["mpirun", "--oversubscribe", "-n", 2]
        farm.env["CHAOS_FOLDER"] = str(farm.folder)

    @property
    def tasks(self):
        """In the order of reports."""
        return self.in_file + self.added

    def states(self, report):
        return {task.name: entry["state"] for task, entry in zip(self.tasks, report["tasks"])}

    def new_task(self, earlier):
        chance = self.chance
        self.made += 1
        names = [task.name for task in earlier if not task.is_twin]
        parents = chance.sample(names, min(len(names), chance.choice([0, 0, 1, 1, 2])))
        strict = sum(chance.random() < 0.7 for _ in parents)
        return Task(
            name=f"t{self.made}",
            gpus=chance.choice([1, 1, 1, 2, 0.5, 0.5, 0]),
            kind=chance.choices(["sound", "flaky", "broken", "endless"], [14, 3, 2, 1])[0],
            seconds=chance.choice([0, 0, 0.05, 0.15, 0.3]),
            after=parents[:strict],
            after_any=parents[strict:],
            priority=chance.choice([0, 0, 0, 1]),
        )

    # Edits, between sessions.

    def change_line(self):
        task = self.chance.choice([task for task in self.in_file if not task.is_twin])
        if task.kind != "endless":
            task.version = 3 - task.version  # a second change goes back to the first text

    def insert_line(self):
        self.in_file.insert(0, self.new_task(self.in_file))

    def insert_twin(self):
        gpus = self.chance.choice([0, 1])
        if all(task.name != f"twin{gpus}" for task in self.in_file):
            self.in_file.insert(0, Task(f"twin{gpus}", gpus))

    def remove_line(self):
        needed = {name for task in self.tasks for name in task.parents}
        leaves = [task for task in self.in_file if task.name not in needed and not task.is_twin]
        if leaves:
            self.in_file.remove(task := self.chance.choice(leaves))
            self.removed.add(task.name)

    def shuffle_lines(self):
        self.chance.shuffle(self.in_file)

    # Actions, during a session.

    def add(self):
        task = self.new_task(self.tasks)
        self.farm.ctl("add", "-", stdin=str(task))
        task.added_at = time.time()
        self.added.append(task)

    def cancel(self):
        if names := [task.name for task in self.tasks if task.kind == "endless"]:
            self.farm.ctl("cancel", *names)

    def pause(self):
        begun = time.time()
        self.farm.ctl("pause")
        time.sleep(self.chance.uniform(0, 0.3))
        self.farm.ctl("resume")
        self.pauses.append((begun, time.time()))

    def break_card(self):
        if not self.dead_cards:
            self.dead_cards.add(card := self.chance.choice(self.cards))
            card.set(fault="dead")

    def kill(self, name, number=signal.SIGKILL):
        choice = self.chance.random()
        found = sorted(pid for pid, comm in processes(self.farm.folder).items() if comm == name)
        if found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(found[int(choice * len(found))], number)

    def kill_worker(self):
        self.kill("gf-worker")

    def session(self, is_last):
        farm, chance = self.farm, self.chance
        self.pauses, self.dead_cards = [], set()
        for card in self.cards:
            card.set(fault="")
        (farm / "tasks.txt").write_text("".join(map(str, self.in_file)))
        (farm / "farm.out").write_text("")
        process = farm.start("--keep-alive", "--grace", "1s", slots=None)
        wait_for(
            lambda: process.poll() is not None or farm.ctl("resume", status=None).returncode == 0
        )
        assert process.poll() is None, farm.output()
        actions = [self.add, self.add, self.cancel, self.pause, self.kill_worker]
        for _ in range(chance.randint(2, 5)):
            time.sleep(chance.uniform(0, 0.15))
            chance.choice(actions if is_last else [*actions, self.break_card, self.break_card])()
        ending = "drain" if is_last else chance.choice(["drain", "drain", "kill", "kill", "stop"])
        if ending == "drain":
            self.cancel()
            farm.ctl("drain")
            process.wait(PATIENCE)
        else:
            wait_for(lambda: len(farm.tasks()) == len(self.tasks) and self.is_listed())
            self.kill("gpufarm", signal.SIGKILL if ending == "kill" else signal.SIGTERM)
            await_ranks(process)
        wait_for(lambda: "gpufarm" not in processes(farm.folder).values())
        return ending

    def is_listed(self):
        commands = [str(task).splitlines()[1].strip() for task in self.tasks]
        return [task["command"] for task in self.farm.tasks()] == commands


def check_order(story, first_event):
    """No task starts while a parent that must succeed has yet to, by the tasks' own notes."""
    tasks = {task.name: task for task in story.tasks}
    latest = {}
    for index, event in enumerate(story.farm.lines("events")):
        what, name = event.split()
        if what == "start" and index >= first_event and name in tasks:
            assert all(latest.get(parent) == "done" for parent in tasks[name].after), event
        latest[name] = what


def check_dry_run(story, report):
    listed = story.farm.call("gpufarm", "--dry-run", "tasks.txt").stdout.splitlines()
    plans = {task.name: line.split("\t")[0] for task, line in zip(story.tasks, listed)}
    assert len(listed) == len(report["tasks"]) == len(story.tasks)
    states = story.states(report)
    for task in story.tasks:
        plan, state = plans[task.name], states[task.name]
        if plan == "run (again)":
            assert any(plans[parent].startswith("run") for parent in task.parents), task
        elif plan == "run":
            assert state in ("pending", "failed", "blocked"), (task, state)
        elif plan == "skip (blocked)":  # a farm marks it only when all above it has ended
            assert state in ("blocked", "pending"), (task, state)
            assert any(plans[name] in (plan, "skip (cancelled)") for name in task.parents), task
        else:
            assert plan == f"skip ({state})", (task, plan, state)


def check_summary(story, report):
    said = story.farm.output()
    done, total, others = re.findall(r"(\d+) of (\d+) done((?:, \d+ [a-z]+)*), in ", said)[-1]
    counts = {state: int(count) for count, state in re.findall(r"(\d+) ([a-z]+)", others)}
    states = [task["state"] for task in report["tasks"]]
    assert {"done": int(done), **counts} == {s: states.count(s) for s in ["done", *states]}, said
    assert int(total) == len(states)
    failed = {task["command"].split()[2] for task in report["tasks"] if task["state"] == "failed"}
    named = set(re.findall(r"^ .*: bash task\.sh (\S+)", said.partition("failed:")[2], re.M))
    assert named == failed or (named < failed and "more" in said), said


def check_drained(story, report):
    """Without a dead card, the state of each task follows from its kind and its parents'."""
    states = story.states(report)
    assert not {"pending", "running"} & set(states.values()), states
    for task in [] if story.dead_cards else story.tasks:
        if task.kind == "endless":
            expected = {"cancelled"}
        elif any(states[parent] != "done" for parent in task.after):
            expected = {"blocked"}
        else:
            is_broken = task.kind == "broken" and not (story.farm / "mended").exists()
            expected = {"failed" if is_broken else "done"}
        if any(states[parent] == "blocked" for parent in task.after_any):
            expected.add("blocked")
        assert states[task.name] in expected, (task, states)


def check_no_idle_card(story, report):
    session = report["sessions"][-1]
    end = session["start"] + session["seconds"]
    spans = {
        task.name: [
            (a["start"], end if a["seconds"] is None else a["start"] + a["seconds"], set(a["gpus"]))
            for a in entry["attempts"]
            if a["session"] == session["number"]
        ]
        for task, entry in zip(story.tasks, report["tasks"])
    }
    every_span = [span for own in spans.values() for span in own]
    usable = {card.uuid for card in story.cards if card not in story.dead_cards}
    for task in story.tasks:
        parents_end = max((span[1] for name in task.parents for span in spans[name]), default=0)
        ready = max(parents_end, task.added_at, min((span[0] for span in every_span), default=0))
        for start, until, _ in spans[task.name]:
            idle_seconds = 0
            for step in range(int((start - ready) / STEP_SECONDS)):
                now = ready + step * STEP_SECONDS
                busy = {card for span in every_span if span[0] <= now < span[1] for card in span[2]}
                is_paused = any(first <= now <= last for first, last in story.pauses)
                fits = not is_paused and len(usable - busy) >= max(task.gpus, 1)
                idle_seconds = idle_seconds + STEP_SECONDS if fits else 0
                assert idle_seconds < LONGEST_IDLE_SECONDS, (task, story.farm.output())
            ready = until


def clean_outputs(story):
    (story.farm / "again").mkdir()
    farm = Farm(story.farm / "again")
    prepare(farm)
    (farm / "clean").touch()
    (farm / "tasks.txt").write_text("".join(map(str, story.tasks)))
    farm.run(slots=None, status=None)
    return outputs(farm)


@pytest.mark.mpi
@pytest.mark.parametrize("seed", range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1))
def test_everything_at_once(farm, seed):
    story = Story(farm, seed)
    edits = [story.change_line] * 3 + [story.insert_line, story.insert_twin]
    edits += [story.remove_line, story.shuffle_lines]
    for number in range(1, SESSIONS + 1):
        if number == SESSIONS:
            (farm / "mended").touch()
        for edit in story.chance.choices(edits, k=4) if number > 1 else []:
            edit()
        first_event = len(farm.lines("events"))
        ending = story.session(is_last=number == SESSIONS)
        report = farm.report()
        assert farm.lines("wrong") == []
        check_order(story, first_event)
        check_dry_run(story, report)
        check_no_idle_card(story, report)
        if ending != "kill":
            check_summary(story, report)
        if ending == "drain":
            check_drained(story, report)
    kept = {name: text for name, text in outputs(farm).items() if name not in story.removed}
    assert kept == clean_outputs(story)
    wait_for(lambda: not processes(farm.folder))
