"""What the worker tells its sleeping task."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass


@dataclass
class Order:
    """What the worker would have passed to exec."""

    trace: bytes
    program: str
    argv: list[str]
    argument_count: int  # of those after the script or module
    environment: dict[bytes, bytes]
    streams: list[int]
    directory: os.stat_result


def receive_order(link: socket.socket) -> Order:
    first, fds, _, _ = socket.recv_fds(link, 1, 4)
    if not first:
        os._exit(0)
    with link.makefile("rb") as rest:
        trace, program, argc, argument_count, *texts = (first + rest.read()).split(b"\0")[:-1]
    directory = os.fstat(fds[3])
    os.close(fds[3])
    return Order(
        trace=trace,
        program=os.fsdecode(program),
        argv=[os.fsdecode(text) for text in texts[: int(argc)]],
        argument_count=int(argument_count),
        environment=dict(text.partition(b"=")[::2] for text in texts[int(argc) :]),
        streams=fds[:3],
        directory=directory,
    )
