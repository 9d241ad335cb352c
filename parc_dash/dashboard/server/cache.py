"""Memoization in two tiers: this process's memory, then the backend that all processes share.

Results are immutable and live in both tiers. Mutable values, such as the job queue and heartbeats,
live only in the backend.
"""

import hashlib
import os
import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import cachetools
import numpy
lazy import scipy

import parc_dash
from parc_dash.dashboard.server.backends import TTL_SECONDS, CacheUnavailableError, get_backend
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.storage import StoredItem
from parc_dash.exceptions import ParcError, TransientError

_MAX_MEMORY_BYTES = 24 * 2**20
_MEMORY_TTL_SECONDS = 600
"""Bounds how long a value that another process has deleted stays in this one's memory."""
_memory_cache: cachetools.TTLCache[str, tuple[Any, int]] = cachetools.TTLCache(
    _MAX_MEMORY_BYTES, _MEMORY_TTL_SECONDS, getsizeof=lambda entry: entry[1]
)
_memory_lock = threading.Lock()
_holds_key_lock = ContextVar("holds_key_lock", default=False)


def hold_across_fork(lock: threading.Lock) -> None:
    """Make `os.fork` wait for `lock`, so that no child inherits it from another thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


hold_across_fork(_memory_lock)


@dataclass(frozen=True)
class Memoized[Value]:
    """A decorator that caches a pure function by its arguments, under the rules of `make_key`.

    The function must not return None. A `ParcError` is cached too, unless it is transient.
    """

    function: Callable[..., Value]
    is_locked: ClassVar[bool] = True
    """Whether concurrent callers wait for the first one's result."""

    def __call__(self, *args: object) -> Value:
        """Return the cached result for `args`, computing it on a miss."""
        if (value := get_value(key := self.make_key(*args))) is None:
            with ExitStack() as stack:
                # Nested locks could deadlock, since keys share a bounded set of them.
                if self.is_locked and not _holds_key_lock.get():
                    with suppress(CacheUnavailableError):
                        stack.enter_context(_lock_key(key))
                    value = get_value(key)
                if value is None:
                    try:
                        value = self.function(*args)
                    except TransientError:
                        raise
                    except ParcError as error:
                        value = error.with_traceback(None)
                    set_value(key, value)
        if isinstance(value, ParcError):
            raise ParcError(str(value))
        result: Value = value
        return result

    def make_key(self, *args: object) -> str:
        """Return the cache key of the result for `args`."""
        return make_key(self.function.__module__, self.function.__name__, *args)

    def peek(self, *args: object) -> Any:
        """Return the cached result or `ParcError` for `args`, or None on a miss."""
        return get_value(self.make_key(*args))


def make_key(*parts: object) -> str:
    """Hash the code version and the `repr` of `parts`, which must determine their content.

    A part that comes from a `StoredItem` must have that item's `owner` attribute. The first such
    owner prefixes the key, so that deleting the item evicts the value.
    """
    digest = hashlib.sha256(repr((_get_code_version(), parts)).encode()).hexdigest()[:40]
    owner = next(filter(None, (getattr(part, "owner", "") for part in parts)), "")
    return f"{owner}/{digest}" if owner else digest


def get_value(key: str, *, skip_memory: bool = False) -> Any:
    """Return the immutable value of `key`, or None. With `skip_memory`, ask only the backend."""
    with _memory_lock:
        if key in _memory_cache and not skip_memory:
            return _memory_cache[key][0]
    with suppress(CacheUnavailableError):
        if (data := _load_from_backend(key)) is not None:
            return _store_in_memory(key, pickle.loads(data), len(data))
    return None


def set_value(key: str, value: object) -> bool:
    """Store an immutable value in both tiers, and return whether the backend has taken it."""
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    _store_in_memory(key, value, len(data))
    if len(data) <= get_config().cache_mb * 2**20 // 4:
        with suppress(CacheUnavailableError):
            _store_in_backend(key, data)
            return True
    return False


def read_mutable(key: str) -> Any:
    """Return the current value of a mutable entry, or None."""
    data = _load_from_backend(key)
    return None if data is None else pickle.loads(data)


def write_mutable(key: str, value: object, ttl_seconds: int = TTL_SECONDS) -> None:
    """Replace the value of a mutable entry."""
    _store_in_backend(key, pickle.dumps(value, pickle.HIGHEST_PROTOCOL), ttl_seconds)


def delete_value(key: str) -> None:
    """Remove `key` from both tiers."""
    with _memory_lock:
        _memory_cache.pop(key, None)
    get_backend().delete(key)


def evict_owner(owner: str) -> None:
    """Remove every value that was computed from the stored item with this `owner`."""
    with _memory_lock:
        for key in list(_memory_cache):
            if key.startswith(f"{owner}/"):
                _memory_cache.pop(key, None)
    get_backend().evict_owner(owner)


def clear_if_stale() -> None:
    """Clear the backend unless this version of the code wrote it."""
    if read_mutable("version") != _get_code_version():
        get_backend().clear()
        write_mutable("version", _get_code_version())


@contextmanager
def _lock_key(key: str) -> Iterator[None]:
    with get_backend().lock(key), _holds_key_lock.set(True):
        yield


def _store_in_memory[Value](key: str, value: Value, size: int) -> Value:
    with _memory_lock:
        _memory_cache[key] = (value, min(size, _MAX_MEMORY_BYTES // 3))
    return value


def _store_in_backend(key: str, data: bytes, ttl_seconds: int = TTL_SECONDS) -> None:
    """Store `data` with a CRC-32, since a pickle with a corrupt array would still load."""
    get_backend().set(key, zlib.crc32(data).to_bytes(4) + data, ttl_seconds)
    # Checking the owner after the write leaves no moment at which a deletion misses the value.
    if (owner := key.rpartition("/")[0]) and not StoredItem.from_owner(owner).exists:
        evict_owner(owner)


def _load_from_backend(key: str) -> bytes | None:
    stored = get_backend().get(key)
    return stored[4:] if stored and zlib.crc32(stored[4:]).to_bytes(4) == stored[:4] else None


@cache
def _get_code_version() -> str:
    digest = hashlib.sha256(f"{numpy.__version__} {scipy.__version__}".encode())
    for path in sorted(Path(parc_dash.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
