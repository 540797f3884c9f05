"""Writes run directories by hand, for histories that are hard to bring about on cue."""

import json

EPOCH = 1_700_000_000


def microseconds(seconds):
    return round(seconds * 1e6)


def moment(seconds):
    return microseconds(EPOCH + seconds)


class Journal:
    """Times are seconds from EPOCH. Keywords become members of the record."""

    def __init__(self, folder):
        self.folder = folder
        self.sessions = 0
        self.numbers = {}
        (folder / "journal").mkdir(parents=True)

    def add(self, kind, **members):
        known = {name: value for name, value in members.items() if value is not None}
        self.lines.append(json.dumps({"type": kind, **known}) + "\n")

    def session(self, start=0, pass_=1, **members):
        self.sessions += 1
        self.pass_ = pass_
        self.lines = []
        members["pass"] = pass_
        self.add("session", format=1, number=self.sessions, start_us=moment(start), **members)
        return self

    def slots(self, count, host="n1", model=None, first=0, **members):
        """Cards if they have a model, otherwise CPU slots."""
        for slot in range(first, first + count):
            card = {"vendor": "nvidia", "model": model, "uuid": f"GPU-{host}-{slot}"}
            self.add(
                "slot", host=host, slot=slot, cpus=str(slot), **(card if model else {}), **members
            )

    def task(self, id, command="true", **members):
        self.add("task", id=id, key=f"{id:016x}", command=command, **{"line": id, **members})

    def attempt(self, id, start, seconds, slot=0, outcome="done", output=None, **members):
        """With 'seconds' None, only its start is written."""
        number = self.numbers[id] = self.numbers.get(id, 0) + 1
        record = {"id": id, "key": f"{id:016x}", "number": number, "pass": self.pass_, "host": "n1"}
        record.update(slot=slot, slots=str(slot), cpus=str(slot), start_us=moment(start))
        if output is not None:
            record["log"] = f"logs/{id}.{number}.log"
            (self.folder / "logs").mkdir(exist_ok=True)
            (self.folder / record["log"]).write_bytes(output)
        if seconds is None or seconds > 1:
            self.add("attempt", outcome="running", **{**record, **members})
        if seconds is not None:
            record.update(wall_us=microseconds(seconds), exit_code=int(outcome != "done"))
            self.add("attempt", outcome=outcome, **{**record, **members})

    def ran(self, id, command, *times, start=0, task=None, **members):
        """A task, and a repeat of it for each time."""
        self.task(id, command, **(task or {}))
        for repeat, seconds in enumerate(times, 1):
            self.attempt(id, start, seconds, repeat=repeat, **members)
            start += seconds

    def close(self, end=None, exit_status=0):
        """Writes the session, as a killed one if it has no end."""
        if end is not None:
            self.add("finish", time_us=moment(end), exit_status=exit_status)
        (self.folder / "journal" / f"{self.sessions:06}.jsonl").write_text("".join(self.lines))


def begin(farm, run="tasks.txt", **members):
    return Journal(farm / f"{run}.run").session(**members)


def view(farm, *options, run="tasks.txt", **keywords):
    return farm.call("gpufarm-report", *options, run, **keywords).stdout


def prose(text):
    """Undoes wrapping and alignment."""
    return " ".join(text.split())
