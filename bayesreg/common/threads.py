"""Sharing rows among the cores. On small blocks, that beats the threads inside BLAS."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np

from bayesreg.common.arrays import slices

CELLS = 2**16  # The numbers in a block, so that its arrays stay in the processor's cache.
_CORES = min(getattr(os, "process_cpu_count", os.cpu_count)() or 1, 8)


def guard_forks(lock: Any) -> None:
    """A child process must not inherit a lock that another thread holds."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


_blas_setting = Lock()  # Held while the setting is read and changed, and never during the work.
guard_forks(_blas_setting)


def shares(count: int, least: int) -> list[range]:
    """Split range(count) into a run for each core, none shorter than `least`."""
    parts = max(min(_CORES, count // least), 1)
    return [range(*ends) for ends in pairwise(count * k // parts for k in range(parts + 1))]


def by_blocks(work: Callable[[slice], Any], count: int, width: int) -> Any:
    """Join work(rows) along its last axis, over blocks sized for `width` numbers a row."""
    blocks = list(slices(count or 1, max(CELLS // max(width, 1), 64)))
    return np.concatenate(in_parallel(work, blocks), axis=-1)


def in_parallel[T, U](work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    if len(items) < 2:
        return [work(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(_CORES) as pool:
        # The context carries NumPy's error settings into the threads.
        futures = [pool.submit(copy_context().run, work, item) for item in items]
        try:
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)


def suited_to(columns: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for matrices of a middling size.

    NumPy and SciPy each bring their own, and the idle threads of one slow the other's down.
    """
    return one_blas_thread() if 100 < columns < 1_000 else nullcontext()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the whole process's, so only the caller that changed it may restore it."""
    with ExitStack() as restore:
        with _blas_setting:
            if any(library["num_threads"] != 1 for library in _blas().info()):
                restore.enter_context(_blas().limit(limits=1))
        yield


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
