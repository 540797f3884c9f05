"""Answers the agent, and forks for each task: first a guard, from it a worker, from that the task.

The guard and the worker at once become the C program that ordinary ones are.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import socket
import sys
from typing import NoReturn

from . import Cold, Outdated, ending, forking, task
from .order import receive_order
from .preload import Preload
from .script import Reading, Target

CONTROL_FD = 3
HOME_FD = 5
WORKER_SOCKET = 3  # and the link to the task follows it
AGENT_DIED = signal.SIGPWR
MESSAGE_BYTES = 65536
NO_TRACE = b"GPUFARM_TRACE="


def _join(texts: list[str]) -> bytes:
    return b"".join(text.encode(errors="backslashreplace") + b"\0" for text in texts)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Cold) else f"the preload met {error!r}"


def _target(text: str) -> Target:
    return Target(is_module=text[0] == "m", name=text[1:])


def _trace_to(address: bytes) -> None:
    """No such file exists, but gf-trace.so sees the attempt."""
    with contextlib.suppress(OSError):
        os.open(address, os.O_RDONLY)


def _stop() -> NoReturn:
    """Takes along whatever the modules have started. Tasks are in sessions of their own."""
    for remove in ending.take_temporary_folders():
        remove()
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


class _Server:
    def __init__(self, started_with: set[str]) -> None:
        self.worker_program, names, self.first_target = sys.argv[2:5]
        self.control = socket.socket(fileno=CONTROL_FD)
        for fd in CONTROL_FD, HOME_FD:
            os.set_inheritable(fd, False)
        self.preload = Preload(names.split(","), started_with)
        self.is_task = False
        atexit.register(self._at_exit)  # before any module does, so that it runs last

    def _at_exit(self) -> None:
        if self.is_task:
            ending.shorten(self.preload)

    def load(self) -> None:
        reason = ""
        try:
            self.preload.load(_target(self.first_target))
        except Exception as error:
            reason = _reason(error)
        _trace_to(NO_TRACE)  # the scripts that it reads from now on are those of other tasks
        self.control.send(_join([reason, *self.preload.depends_on]))
        if reason:
            _stop()
        ending.prepare()
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [AGENT_DIED])

    def serve(self) -> Target:
        while True:
            request, fds, _, _ = socket.recv_fds(self.control, MESSAGE_BYTES, 1)
            if not fds:
                _stop()
            target = _target(os.fsdecode(request))
            reading = self.preload.read(target)
            if os.fork() == 0:
                try:
                    self._start_task(self._fork_worker(fds[0]), target, reading)
                except BaseException:
                    os._exit(1)
                return target
            os.close(fds[0])
            forking.reap_children()

    def _exec_worker(self, role: str, child: int, *fds: int) -> NoReturn:
        os.fchdir(HOME_FD)
        for target, fd in enumerate(fds, WORKER_SOCKET):
            os.set_inheritable(os.dup2(fd, target), True)
        argv = [self.worker_program, role, str(child)]
        os.execve(self.worker_program, argv, self.preload.given_environment)

    def _fork_worker(self, agent_fd: int) -> socket.socket:
        """Returns in the task, with its link to the worker."""
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)
        if worker := os.fork():
            self._exec_worker("--warm-guard", worker, agent_fd)
        workers_end, tasks_end = socket.socketpair()
        if child := os.fork():
            self._exec_worker("--warm-worker", child, agent_fd, workers_end.fileno())
        os.close(agent_fd)
        os.close(HOME_FD)
        workers_end.close()
        os.setpgid(0, 0)
        return tasks_end

    def _start_task(self, link: socket.socket, target: Target, reading: Reading) -> None:
        with link, self.control:
            order = receive_order(link)
            try:
                self.preload.admit(reading, order)
                task.become(self.preload, target, reading, order)
            except Exception as error:
                if isinstance(error, Outdated):
                    with contextlib.suppress(OSError):
                        self.control.send(_join([str(error)]))
                link.sendall(_join([_reason(error)]))
                raise
            link.sendall(_join([""]))
        _trace_to(order.trace)
        self.is_task = True


def serve(started_with: set[str]) -> Target:
    """Returns only in a task that is ready to run."""
    server = _Server(started_with)
    server.load()
    return server.serve()
