"""A task that takes a second to checkpoint on TERM, and notes who sent each one."""

import os
import signal
from pathlib import Path


def note(name, text=""):
    with open(name, "a") as file:
        print(text, file=file)


signal.signal(signal.SIGTERM, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
note("up")
if not Path("again").exists():
    senders = [signal.sigwaitinfo([signal.SIGTERM])]
    while another := signal.sigtimedwait([signal.SIGTERM], 1):
        senders.append(another)
    note("saved", " ".join("farm" if info.si_pid == os.getppid() else "other" for info in senders))
