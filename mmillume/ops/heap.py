"""Keeping freed memory for the next step. It changes the process, so only our tools do it."""

import ctypes
import functools
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@functools.cache
def keep_freed_memory() -> bool:
    """Let this process's heap hold on to 1 GiB of free memory; return whether it can.

    glibc hands the memory of each pass's feature maps back to the system, so that the next pass
    takes a page fault for every 4 KiB of them.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, 2**30))
