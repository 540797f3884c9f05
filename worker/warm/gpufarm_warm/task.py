"""Turns a fork of the server into the interpreter that a cold start would have made."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import sys
import time
from importlib.machinery import BuiltinImporter, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from . import forking
from .order import Order
from .preload import Preload
from .script import Reading, Target


def _adopt_stream(text: Any, source: int, fd: int) -> None:
    """Modules hold on to the stream objects, so these are initialised again, not replaced."""
    os.dup2(source, fd)
    os.close(source)
    raw: Any = io.FileIO(fd, "w" if fd else "r", closefd=False)
    raw.name = text.name
    buffer = raw
    if hasattr(text.buffer, "raw"):
        buffer = text.buffer
        least = io.DEFAULT_BUFFER_SIZE if sys.version_info >= (3, 14) else 1
        buffer.__init__(raw, max(raw._blksize, least))
    text.__init__(buffer, text.encoding, text.errors, "\n", text.line_buffering, text.write_through)
    text.mode = "w" if fd else "r"


def _set_variables(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> None:
    """Applies only the difference, which keeps what Python and the modules have set."""
    for name in old.keys() - new.keys():
        os.environb.pop(name, None)
    for name, value in new.items():
        if old.get(name) != value:
            os.environb[name] = value


def _replace_main(preload: Preload) -> None:
    """The server's __main__ is frozen, so the collector would never finalise what it holds."""
    main = ModuleType("__main__")
    vars(main).update(__loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    vars(main).update(__builtins__=builtins)
    for space, key in preload.main_references:
        space[key] = main


def become(preload: Preload, target: Target, reading: Reading, order: Order) -> None:
    streams: list[Any] = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
    for fd, source in enumerate(order.streams):
        _adopt_stream(streams[fd], source, fd)
    for fd in preload.open_files:
        forking.reopen(fd)
    if not reading.may_import:
        _set_variables(dict(os.environb), preload.environment_before)
    _set_variables(preload.given_environment, order.environment)
    os.sched_setaffinity(0, preload.cpus)  # as the imports left them; a fork handler may undo that

    arguments = order.argv[len(order.argv) - order.argument_count :]
    preload.arguments[:] = ["-m" if target.is_module else target.name, *arguments]
    sys.argv[:] = preload.arguments
    getattr(sys, "orig_argv", [])[:] = order.argv
    _replace_main(preload)
    preload.generators.renew()
    if logging := sys.modules.get("logging"):
        clock = time.time_ns if isinstance(logging._startTime, int) else time.time
        vars(logging)["_startTime"] = clock()
    if reading.may_import:
        for stream, output in zip(streams[1:], preload.output):
            stream.buffer.write(output)
        streams[2].flush()


def _hide_own_frames() -> None:
    """Python is about to report an uncaught exception that passed through start.py and run()."""
    hook = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        while trace and trace.tb_frame.f_code is not run.__code__:
            trace = trace.tb_next
        trace = trace and trace.tb_next
        sys.excepthook, sys.last_traceback = hook, trace
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = report


def run(target: Target) -> None:
    try:
        if target.is_module:
            import runpy

            runpy._run_module_as_main(target.name)  # type: ignore[attr-defined]
            return
        path = os.path.join(os.getcwd(), target.name)
        space = vars(sys.modules["__main__"])
        space.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        try:
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), space)
        finally:
            for stream in sys.stderr, sys.stdout:
                with contextlib.suppress(Exception):
                    stream.flush()
        for name in "__file__", "__cached__":
            space.pop(name, None)
    except SystemExit:
        raise
    except BaseException:
        _hide_own_frames()
        raise
