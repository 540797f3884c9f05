"""Finds what the preloaded modules have left in this process that a fork would break or share."""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import sys
from pathlib import Path

from . import Cold

GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random")
FORK_SAFE_THREADS = ("jemalloc_bg_thd",)
CUDA_SUCCESS = 0
MADV_COLLAPSE = 25


def open_descriptors() -> dict[int, str]:
    links = (Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd"))
    return {int(link.name): os.readlink(link) for link in links if link.is_symlink()}


def memory_map() -> str:
    return Path("/proc/self/maps").read_text(errors="replace")


def gather_into_huge_pages() -> None:
    """A fork then copies a 512th of the page table entries. Linux before 6.1 declines."""
    if not (ctypes := sys.modules.get("ctypes")):  # every large package has it
        return
    madvise = ctypes.CDLL(None).madvise
    for addresses, access, _, _, _, *name in map(str.split, memory_map().splitlines()):
        if access == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in addresses.split("-"))
            madvise(*map(ctypes.c_size_t, (start, end - start, MADV_COLLAPSE)))


def _driver_is_initialised() -> bool:
    """Loading the driver is harmless. Until cuInit, it refuses to count devices."""
    if "/libcuda.so" not in memory_map():
        return False
    import ctypes

    count = ctypes.c_int()
    return bool(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count)) == CUDA_SUCCESS)


def _check_gpu(descriptors: dict[int, str]) -> None:
    torch_says = getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)
    opened = any(path.startswith(GPU_DEVICES) for path in descriptors.values())
    if opened or torch_says() or _driver_is_initialised():
        raise Cold("the preloaded modules initialise the GPU, which does not survive a fork")


def reap_children() -> bool:
    """Returns whether any is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _check_threads() -> None:
    """Pools that can survive a fork, such as OpenBLAS's, stop their threads when one happens."""
    pid = os.fork()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    for thread in Path("/proc/self/task").iterdir():
        name = (thread / "comm").read_text().strip()
        if int(thread.name) != os.getpid() and name not in FORK_SAFE_THREADS:
            raise Cold("the preloaded modules leave threads running, which a fork would lose")


def _check_shared_memory() -> None:
    for line in memory_map().splitlines():
        # LLVM's OpenMP keeps such a page only to notice a second copy of itself.
        if line.split()[1] == "rw-s" and "__KMP_REGISTERED_LIB" not in line:
            raise Cold("the preloaded modules map shared memory, which every task would share")


def _needs_reopening(fd: int, path: str) -> bool:
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    if path in HARMLESS_DEVICES:
        return False
    if stat.S_ISREG(os.fstat(fd).st_mode) and flags & os.O_ACCMODE == os.O_RDONLY:
        return True
    raise Cold(f"the preloaded modules keep {path} open, which every task would share")


def check(before: dict[int, str]) -> list[int]:
    """Raises Cold, or returns the open files for which each task needs a position of its own."""
    descriptors = {fd: path for fd, path in open_descriptors().items() if before.get(fd) != path}
    _check_gpu(descriptors)
    if reap_children():
        raise Cold("the preloaded modules leave a child process running")
    _check_threads()
    _check_shared_memory()
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        raise Cold("the preloaded modules set an alarm, which a fork would lose")
    return [fd for fd, path in descriptors.items() if _needs_reopening(fd, path)]


def reopen(fd: int) -> None:
    own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, fd, inheritable=os.get_inheritable(fd))
    os.close(own)
