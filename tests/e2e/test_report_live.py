"""gpufarm-report on real runs, and on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import termios

import pytest
from harness import PATIENCE, wait_for
from journals import begin, view

WAIT = "until test -e go; do sleep 0.02; done"
NEW_FRAME = "\x1b[H\x1b[J"
LEAVE_SCREEN = "\x1b[?1049l"


class Terminal:
    """gpufarm-report on a pseudo-terminal."""

    def __init__(self, farm, *options, rows=24, columns=80):
        self.fd, other_end = pty.openpty()
        self.received = b""
        self._set_size(rows, columns)
        os.set_blocking(self.fd, False)
        self.process = subprocess.Popen(
            ["gpufarm-report", *options, "tasks.txt"],
            stdout=other_end,
            cwd=farm.folder,
            env={**farm.env, "TERM": "xterm"},
        )
        farm.started.append(self.process)
        os.close(other_end)

    def __del__(self):
        os.close(self.fd)

    def _set_size(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def resize(self, rows, columns):
        self._set_size(rows, columns)
        self.process.send_signal(signal.SIGWINCH)

    def text(self):
        with contextlib.suppress(OSError):
            while piece := os.read(self.fd, 1 << 16):
                self.received += piece
        return self.received.decode(errors="replace").replace("\r\n", "\n")

    def frame(self):
        return self.text().rpartition(NEW_FRAME)[2]

    def finish(self):
        wait_for(lambda: self.text() and self.process.poll() is not None)
        return self.text()


@pytest.fixture
def live(farm):
    """Two tasks that run until a file named go exists, and a third behind them."""
    farm.write(f"{WAIT} # {'first ' * 20}", f": second; {WAIT}", "echo third")
    process = farm.start()
    wait_for(lambda: "2 running" in view(farm, status=None))
    return process


def test_running_attempts_are_interrupted_once_the_farm_is_killed(farm, live):
    (attempt,) = farm.tasks()[0]["attempts"]
    assert (attempt["outcome"], attempt["seconds"]) == ("running", None)
    assert farm.states() == ["running", "running", "pending"]
    live.kill()
    live.wait()
    wait_for(lambda: farm.states() == ["pending"] * 3)
    assert farm.tasks()[0]["attempts"][0]["outcome"] == "interrupted"


def test_watching_follows_resizes_and_ends_with_the_summary(farm, live):
    terminal = Terminal(farm, "--watch")
    wait_for(lambda: ": second" in terminal.frame() and "echo third" in terminal.frame())
    assert 60 < max(map(len, terminal.frame().splitlines())) <= 80
    terminal.resize(8, 60)
    wait_for(lambda: "and 1 more, 1 of them busy" in terminal.frame())
    assert max(map(len, terminal.frame().splitlines())) <= 60
    (farm / "go").touch()
    assert "3 tasks: 3 done" in terminal.finish().partition(LEAVE_SCREEN)[2]
    assert terminal.process.returncode == 0


def test_an_interrupt_restores_the_terminal_and_spares_the_run(farm, live):
    terminal = Terminal(farm, "--watch")
    wait_for(lambda: NEW_FRAME in terminal.text())
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish().endswith(LEAVE_SCREEN)
    (farm / "go").touch()
    assert live.wait(PATIENCE) == 0


def test_watching_into_a_pipe_prints_plain_text(farm, live):
    script = "gpufarm-report --watch tasks.txt | { read -r line; touch go; cat; }"
    text = farm.call("bash", "-c", script).stdout
    assert "2 running" in text and "3 done" in text and "\x1b" not in text


def test_the_summary_shrinks_to_the_terminal(farm):
    journal = begin(farm)
    journal.slots(16, model="A100")
    for id in range(1, 17):
        journal.ran(id, "x" * 200, 1, slot=id - 1, outcome="done" if id % 2 else "failed")
    journal.close(1)

    assert "n1:15 " in Terminal(farm, rows=50).finish()
    lines = Terminal(farm, rows=24).finish().splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80


def test_a_log_is_only_text_on_a_terminal(farm):
    journal = begin(farm)
    journal.ran(1, "x", 1, output=("€" * 100_000 + "\x1b[2J1%\r2%\r\nend").encode() + b"\xff")
    journal.close(1)
    assert Terminal(farm, "--log", "1").finish() == "€" * 100_000 + "\\x1b[2J1%\n2%\nend\\xff"


@pytest.mark.parametrize("logs", ["files", "packed"])
def test_output_of_a_real_run_is_found(farm, logs):
    farm.write("echo fine", "#GPUFARM task name=bad", "echo why >&2; exit 3", "true")
    farm.run("--logs", logs, status=1)
    assert (view(farm, "--log", "1"), view(farm, "--log", "bad")) == ("fine\n", "why\n")
    assert view(farm, "--log", "3") == ""
    text = view(farm, "--failed")
    assert "line 3: exit 3" in text and "  | why\n" in text


def test_real_repeats_are_compared(farm):
    farm.write("true", "true")
    farm.run("--repeat", 3)
    farm.run("--repeat", 2, "--run-dir", "old")
    tasks = json.loads(view(farm, "--compare", "old", "--json"))["tasks"]
    assert [(task["run"]["count"], task["other"]["count"]) for task in tasks] == [(3, 2)] * 2
