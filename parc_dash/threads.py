"""Parallelism: Python threads split large batches, while BLAS is limited to one thread."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

_lock, _active_limit = threading.Lock(), ExitStack()
_holder_count = 0


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items`, with up to one thread per core if there are several."""
    if len(items) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(min(len(items), count_cores())) as pool:
        return list(pool.map(function, items))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, and restore the previous limit when the last holder exits.

    NumPy and SciPy each bundle a thread pool that busy-waits. On matrices of a few hundred rows
    the two pools starve each other, and a forecast takes twice as long.
    """
    global _holder_count
    with _lock:
        if not _holder_count:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _active_limit.close()


def limit_threads_permanently() -> None:
    """Limit every native thread pool, including BLAS, to one thread until the process exits."""
    _get_controller().limit(limits=1)


@cache
def _get_controller() -> Any:
    import_module("scipy.linalg")  # the controller sees only libraries that are already loaded
    return ThreadpoolController()  # finding the libraries takes a millisecond or more
