"""A map over threads. Decoders and hashes release the interpreter's lock, so threads are enough."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

MAX_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int = MAX_THREADS
) -> Generator[Result, None, None]:
    """Yield `function` of each item in order, with at most `ahead` results begun but not yet handed over."""
    pool = ThreadPoolExecutor(min(threads, usable_cores(), ahead), thread_name_prefix="cafeboost")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def usable_cores() -> int:
    """Count the cores that this process may use, within a container's quota and `OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, _quota() or cores, int(asked) if asked.isdecimal() and int(asked) else cores)


@cache
def _quota(root: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Return the cores that a control group allows, of version 2 or 1. Threads beyond them are only throttled."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # "max" is no number, and means no quota
            quota, period = map(int, " ".join((root / each).read_text() for each in files).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None
