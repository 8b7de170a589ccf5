"""Setting up the processor for one of our runs."""

import ctypes
import os
import platform

import psutil
import torch

from rafpn.errors import InputError
from rafpn.media.threads import usable_cpus

MOST_THREADS = 8
FREE_GROWTH = 4 * 10**9  # bytes that a run may add before its heap is trimmed at all
GROWTH_BETWEEN_TRIMS = 10**9
# From malloc.h
M_MXFAST = 1
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def thread_count() -> int:
    """Every core, of which Ultralytics leaves one idle, unless `RAFPN_THREADS` says otherwise."""
    if given := os.environ.get("RAFPN_THREADS", "").strip():
        if not given.isdecimal() or not int(given):
            raise InputError(f"RAFPN_THREADS={given} is invalid: it must be a whole number from 1")
        return int(given)
    allowed = usable_cpus()
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed, MOST_THREADS)
    return max(cores, min(torch.get_num_threads(), allowed))


def tune_cpu(threads: int) -> None:
    """Set the threads, and reuse memory for the rest of the process."""
    torch.set_num_threads(threads)
    if _has_glibc():
        # glibc hands each large feature map back to the system, and the next layer pays to have its pages zeroed.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**28)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_ARENA_MAX, 1)  # or each new thread would pay that again, for a heap of its own
        mallopt(M_MXFAST, 0)  # small freed blocks would keep the large ones beside them from joining


def release_freed_memory() -> None:
    """Hand back what `tune_cpu` has kept."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


class HeapWatch:
    """Trims a heap that keeps growing. A large model's maps leave gaps in it that later maps do not fit."""

    def __init__(self) -> None:
        self._floor = self._limit = _resident_bytes() + FREE_GROWTH

    def check(self) -> None:
        if _resident_bytes() > self._limit:
            release_freed_memory()
            self._limit = max(self._floor, _resident_bytes() + GROWTH_BETWEEN_TRIMS)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
