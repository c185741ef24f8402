"""Tuning of glibc's malloc. These calls do nothing with another C library."""

import contextlib
import ctypes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def configure_allocator() -> None:
    """Make malloc reuse freed memory instead of returning it to the operating system.

    Otherwise each pass of a segmenter allocates its feature maps anew, and takes a third longer.
    """
    with contextlib.suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(M_ARENA_MAX, 1)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 300 * 2**20)


def trim_heap() -> None:
    """Return freed heap memory to the operating system."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
