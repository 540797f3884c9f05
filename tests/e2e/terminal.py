"""Types at a command, as a user would."""

import os
import pty
import select
import subprocess

from harness import wait_for


class Terminal:
    """A command with a terminal of its own."""

    def __init__(self, farm, *argv):
        self.fd, theirs = pty.openpty()
        self.seen = ""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=farm.folder,
            env=farm.env,
        )
        farm.started.append(self.process)

    def expect(self, text):
        def has_come():
            if select.select([self.fd], [], [], 0)[0]:
                self.seen += os.read(self.fd, 4096).decode()
            return text in self.seen

        wait_for(has_come)
        self.seen = self.seen.partition(text)[2]

    def type(self, text):
        os.write(self.fd, text.encode())
