"""Spares a task the dismantling of the preloaded packages, when nothing could come of it."""

from __future__ import annotations

import gc
import io
import sys
import weakref
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .preload import Preload


def _is_open(stream: Any) -> bool:
    """Python flushes the standard streams in any case, and their raw ends hold nothing."""
    if isinstance(stream, (io.FileIO, io.BytesIO, io.StringIO)):
        return False
    return not stream.closed and stream.writable()


def _needs_finalising() -> bool:
    """Whether the task has left an open file, or code to run on its end. Frozen ones are unseen."""
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    if any(isinstance(getattr(kind, "__del__", None), FunctionType) for kind in kinds):
        return True
    if kinds & {GeneratorType, CoroutineType, AsyncGeneratorType}:
        return True
    streams = tuple(kind for kind in kinds if io.IOBase.__base__ in kind.__mro__)
    try:
        return any(_is_open(item) for item in objects if type(item) in streams)
    except (ValueError, AttributeError):  # detached, or only half a stream
        return True


def _silence_leak_reports(ctypes: ModuleType) -> bool:
    """Some binding libraries, such as Triton's, would list all that is spared here as leaked."""
    silence = getattr(ctypes.pythonapi, "gf_silence_until_exit", None)
    return bool(silence and ctypes.pythonapi.Py_AtExit(silence) == 0)


def shorten(preload: Preload) -> None:
    """The last atexit handler. Python goes on to clear every module in sys.modules."""
    ctypes = sys.modules.get("ctypes")
    if not ctypes or preload.own_files or _needs_finalising() or not _silence_leak_reports(ctypes):
        gc.unfreeze()
    else:
        spared = [sys.modules.pop(name, None) for name in preload.module_names]
        # A spared module may hold one of the script's functions, and so all its variables. Python
        # clears those regardless, provided that their module is still alive.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([preload, spared, *sys.modules.values()]))


def _disarm(function: str) -> list[Any]:
    registry = weakref.finalize._registry  # type: ignore[attr-defined]
    found = [
        finaliser
        for finaliser, entry in registry.items()
        if getattr(entry.func, "__qualname__", "") == function
    ]
    for finaliser in found:
        finaliser.atexit = False
    return found


def take_temporary_folders() -> list[Any]:
    """Returns the removers of those that packages made on import, which a task must not run."""
    return _disarm("TemporaryDirectory._cleanup")


def prepare() -> None:
    take_temporary_folders()
    _disarm("_del_library")  # by which PyTorch unregisters its operators
