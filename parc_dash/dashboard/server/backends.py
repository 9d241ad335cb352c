"""Where the shared cache lives: on local disk, or in Redis."""

import os
import secrets
import shutil
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import diskcache
from filelock import FileLock
from flask_caching.backends import RedisCache
from flask_caching.backends.base import BaseCache

from parc_dash.dashboard.server.config import get_config
from parc_dash.exceptions import ParcError, TransientError

DEFAULT_TTL_SECONDS = 7 * 24 * 3600
_VALUES_DIRECTORY, _NO_OWNER = "values", "shared"
_DISK_ERROR_MESSAGE = "The server cannot use its cache. Its disk may be full."


class CacheUnavailableError(TransientError):
    """The shared cache cannot be reached, or cannot be written to."""


class CacheBackend(Protocol):
    """Bytes by key, and locks by name, shared between processes.

    A key of the form `owner/rest` belongs to that owner.
    """

    def get(self, key: str) -> bytes | None:
        """Return what is stored, if anything."""

    def set(self, key: str, value: bytes, timeout: int = DEFAULT_TTL_SECONDS) -> object:
        """Store a value for so many seconds. It may be evicted at any time."""

    def delete(self, key: str) -> object:
        """Remove a value."""

    def list_owners(self) -> list[str]:
        """Return those that own any key."""

    def evict_owner(self, owner: str) -> None:
        """Remove all of an owner's values."""

    def clear(self) -> object:
        """Remove all values."""

    def lock(self, name: str) -> AbstractContextManager[Any]:
        """Return a lock that is released even if its holder is killed. Do not nest them."""

    def close(self) -> None:
        """Give up what a fork of this process must not inherit. It is opened again when needed."""

    def release_locks(self, pid: int) -> None:
        """Release the locks of the dead process `pid` on this machine."""


class _PerOwnerDisk(diskcache.Disk):  # type: ignore[misc]
    """Stores each value in a directory that is named after its owner.

    A file can outlive its row in the index, if the index is lost or the writer is killed. Its
    path then still identifies the owner, so it is deleted with the owner's other values.
    """

    def filename(self, key: str, value: object = None) -> tuple[str, str]:
        """Return a new file's path, both relative to the cache's directory and in full."""
        owner = key.rpartition("/")[0] or _NO_OWNER
        path = Path(_VALUES_DIRECTORY, owner, f"{secrets.token_hex(16)}.val")
        return str(path), str(self._directory / path)


class DiskBackend(BaseCache):
    """A Flask-Caching backend on DiskCache, which bounds it in bytes and drops the oldest."""

    def __init__(self, folder: Path, limit: int) -> None:
        super().__init__(default_timeout=DEFAULT_TTL_SECONDS)
        self._folder, self._limit = folder, limit
        self._index = folder / "entries" / diskcache.core.DBNAME
        self._values_directory = self._index.with_name(_VALUES_DIRECTORY)
        self._opened: tuple[int, diskcache.Cache] | None = None

    def get(self, key: str) -> bytes | None:
        """Return what is stored, if anything."""
        with self._connect() as store:
            value = store.get(key)
        return value if isinstance(value, bytes) else None

    def set(self, key: str, value: bytes, timeout: Any = DEFAULT_TTL_SECONDS) -> bool:
        """Store a value."""
        with self._connect() as store:
            store.set(key, value, timeout, tag=key.rpartition("/")[0])
            if len(value) > self._limit // 100:  # each write makes room for only ten small ones
                store.cull()
        return True

    def delete(self, key: str) -> bool:
        """Remove a value."""
        with self._connect() as store:
            return bool(store.delete(key))

    def list_owners(self) -> list[str]:
        """Return those that own any key."""
        return sorted({path.name for path in self._values_directory.glob("*")} - {_NO_OWNER})

    def evict_owner(self, owner: str) -> None:
        """Remove all of an owner's values."""
        shutil.rmtree(self._values_directory / owner, ignore_errors=True)
        with self._connect() as store:
            store.evict(owner)

    def clear(self) -> bool:
        """Remove all values."""
        shutil.rmtree(self._values_directory, ignore_errors=True)
        with self._connect() as store:
            store.clear()
        return True

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold one of a bounded set of file locks."""
        path = self._folder / "locks" / (name if len(name) < 16 else name[-3:])
        with ExitStack() as stack:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(FileLock(path).acquire(poll_interval=0.004))
            except OSError as error:
                raise CacheUnavailableError(_DISK_ERROR_MESSAGE) from error
            yield

    def close(self) -> None:
        """Close this thread's connection to the index."""
        if opened := self._opened:
            opened[1].close()

    def release_locks(self, pid: int) -> None:
        """Do nothing, since the operating system releases file locks."""

    @contextmanager
    def _connect(self) -> Iterator[diskcache.Cache]:
        """Yield the store, which is made anew if it has been deleted or damaged."""
        try:
            if not (opened := self._opened) or opened[0] != self._get_index_id():
                self.close()
                opened = self._opened = self._open_store()
            yield opened[1]
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self.close()
            self._opened = None
            if type(error) is sqlite3.DatabaseError:  # its subclasses mean no damage
                shutil.rmtree(self._index.parent, ignore_errors=True)
            raise CacheUnavailableError(_DISK_ERROR_MESSAGE) from error

    def _get_index_id(self) -> int:
        """Tell this index from one that was made in its place, which may reuse its inode."""
        marker = self._index.with_name("made")
        with suppress(FileNotFoundError):
            return int(marker.stat().st_mtime_ns + self._index.stat().st_ino)
        with suppress(FileExistsError, FileNotFoundError):
            marker.touch(exist_ok=False)
        return time.time_ns()

    def _open_store(self) -> tuple[int, diskcache.Cache]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        identity = self._get_index_id()  # before, so that a deletion meanwhile is noticed next time
        self._remove_foreign_files()
        store = diskcache.Cache(
            self._index.parent,
            timeout=10,
            disk=_PerOwnerDisk,
            size_limit=int(0.9 * self._limit),
            tag_index=True,
            disk_min_file_size=0,  # a value in the index would linger there after its deletion
            sqlite_journal_mode="truncate",  # WAL's side files must not be deleted while in use
            sqlite_synchronous=0,
            sqlite_mmap_size=0,
        )
        return identity, store

    def _remove_foreign_files(self) -> None:
        """Remove what is neither index nor value, since `forget` could never find its owner."""
        for path in self._index.parent.glob("*"):
            if not path.name.startswith((self._index.name, "made", _VALUES_DIRECTORY)):
                shutil.rmtree(path, ignore_errors=True)
                with suppress(OSError):
                    path.unlink()


class RedisBackend:
    """Flask-Caching's Redis cache. Redis's own `maxmemory` bounds it."""

    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise ParcError('PARC_REDIS_URL needs the extra: pip install ".[redis]"') from None
        self._error, self._timeout = redis.RedisError, redis.TimeoutError
        self._client = redis.Redis.from_url(url, socket_timeout=2, socket_connect_timeout=1)
        self._cache = RedisCache(
            self._client, key_prefix="parc:", default_timeout=DEFAULT_TTL_SECONDS
        )
        self._silent_until = 0.0

    def get(self, key: str) -> bytes | None:
        """Return what is stored, if anything."""
        with self._translate_errors():
            value = self._cache.get(key)
        return value if isinstance(value, bytes) else None

    def set(self, key: str, value: bytes, timeout: int = DEFAULT_TTL_SECONDS) -> None:
        """Store a value."""
        with self._translate_errors():
            self._cache.set(key, value, timeout)

    def delete(self, key: str) -> None:
        """Remove a value."""
        with self._translate_errors():
            self._cache.delete(key)

    def list_owners(self) -> list[str]:
        """Return those that own any key."""
        return sorted({owner for key in self._scan_keys("*/*") if (owner := key.partition("/")[0])})

    def evict_owner(self, owner: str) -> None:
        """Remove all of an owner's values."""
        for key in self._scan_keys(f"{owner}/*"):
            self.delete(key)

    def clear(self) -> None:
        """Remove all values."""
        for key in self._scan_keys("*"):
            self.delete(key)

    def _scan_keys(self, pattern: str) -> list[str]:
        with self._translate_errors():
            keys = self._client.scan_iter(f"parc:{pattern}", count=1000)
            names = [key.decode().removeprefix("parc:") for key in keys]
        return [each for each in names if not each.startswith("lock:")]

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold a lock that lapses by itself, so a killed holder costs a wait and no more."""
        lapse = 5 if len(name) < 16 else 20
        lock = self._client.lock(f"parc:lock:{name}", lapse, sleep=0.005, thread_local=False)
        with self._translate_errors():
            lock.acquire(token=_get_token_prefix(os.getpid()) + secrets.token_hex(8))
        try:
            yield
        finally:
            with suppress(CacheUnavailableError), self._translate_errors():
                lock.release()

    def close(self) -> None:
        """Do nothing, since the client notices a fork by itself."""

    def release_locks(self, pid: int) -> None:
        """Release the locks of the dead process `pid`, so that nobody waits for them to expire."""
        with self._translate_errors():
            for name in self._client.scan_iter("parc:lock:*", count=1000):
                token: Any = self._client.get(name)
                if token and token.decode().startswith(_get_token_prefix(pid)):
                    self._client.lock(name).do_release(token)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Report a failure. After a timeout, fail at once for a while, to keep sliders quick."""
        message = "The server cannot reach Redis, so longer computations are paused."
        if time.monotonic() < self._silent_until:
            raise CacheUnavailableError(message)
        try:
            yield
        except self._error as error:
            if isinstance(error, self._timeout):
                self._silent_until = time.monotonic() + 10
            raise CacheUnavailableError(message) from error


def _get_token_prefix(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}:"


@cache
def get_backend() -> CacheBackend:
    """Return this process's connection to the shared cache."""
    settings = get_config()
    if settings.redis_url:
        return RedisBackend(settings.redis_url)
    return DiskBackend(settings.cache_directory, settings.cache_mb * 2**20)
