"""This process's memory as the system counts it. ExecuTorch does not expose MLX's own count."""

import ctypes
import os
import re
import sys
from pathlib import Path

# macOS's `rusage_info_v4`, as 64-bit words.
FLAVOUR, WORDS, FOOTPRINT, PEAK_FOOTPRINT = 4, 37, 9, 30


def now_and_peak() -> tuple[int, int]:
    """In bytes. On macOS it is the footprint, which has Metal's buffers and which iOS limits."""
    if sys.platform == "darwin":
        usage = (ctypes.c_uint64 * WORDS)()
        if ctypes.CDLL(None, use_errno=True).proc_pid_rusage(os.getpid(), FLAVOUR, usage):
            raise OSError(ctypes.get_errno(), "proc_pid_rusage failed")
        return usage[FOOTPRINT], usage[PEAK_FOOTPRINT]
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return int(sizes["VmRSS"]) * 1024, int(sizes["VmHWM"]) * 1024
