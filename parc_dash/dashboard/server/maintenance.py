"""Removing every copy of a visitor's data: when they ask, and on time when they do not."""
# MERGED DOCSTRING: Background maintenance: restoring the queue, retrying dead jobs, and deleting expired items.

import logging
import os
import threading
import time
from contextlib import suppress
from functools import cache as once

from parc_dash.dashboard.server import cache, dispatch, jobs, storage
from parc_dash.dashboard.server.backends import CacheUnavailableError, get_backend
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.storage import StoredItem


def delete_item(item: StoredItem) -> list[StoredItem]:
    """Delete an item with its results, their jobs and their share of the cache."""
    removed = item.remove()
    for owner in (removed_item.owner for removed_item in removed):
        with suppress(
            CacheUnavailableError
        ):  # the job then finds its item gone, and stores nothing
            jobs.cancel_owner_jobs(owner)
        with suppress(CacheUnavailableError):  # the next sweep then finds what is left
            cache.evict_owner(owner)
    return removed


def purge_expired() -> float:
    """Delete what has expired, and what was computed from it. Return when more is due."""
    due = storage.remove_expired()
    with suppress(CacheUnavailableError):
        for owner in get_backend().list_owners():
            if not StoredItem.from_owner(owner).exists:
                cache.evict_owner(owner)
    return due


_POLL_SECONDS, _MAX_PURGE_INTERVAL_SECONDS = 1.0, 60.0


class Maintainer:
    """The maintenance tasks, and the state that they keep between runs."""

    def __init__(self) -> None:
        self._next_sweep_time = 0.0
        self._is_cache_current = False
        self._queue_snapshot: jobs.JobQueue = {}

    def maintain_queue(self) -> None:
        """Restore the queue if the cache has lost it, and requeue jobs whose worker has died."""
        with suppress(CacheUnavailableError):
            if not self._is_cache_current:
                cache.clear_if_stale()
                self._is_cache_current = True
            self._queue_snapshot = jobs.restore_if_lost(self._queue_snapshot)
            dispatch.notify_supervisor(jobs.requeue_dead_jobs())

    def purge_if_due(self) -> None:
        """Delete expired items, and the cache entries of deleted ones."""
        if time.time() >= self._next_sweep_time:
            # An item that is created meanwhile cannot expire within `retention_seconds`.
            interval = min(get_config().retention_seconds, _MAX_PURGE_INTERVAL_SECONDS)
            self._next_sweep_time = time.time() + interval
            self._next_sweep_time = min(self._next_sweep_time, purge_expired())


@once
def start_maintenance() -> None:
    """Run the maintenance tasks in a thread for as long as this process lives."""
    housekeeper, fork_lock = Maintainer(), threading.Lock()
    if hasattr(os, "register_at_fork"):  # a fork must inherit no lock and no open database
        os.register_at_fork(
            before=fork_lock.acquire,
            after_in_parent=fork_lock.release,
            after_in_child=fork_lock.release,
        )

    def run_tasks() -> None:
        while True:
            with fork_lock:
                for task in (housekeeper.maintain_queue, housekeeper.purge_if_due):
                    try:
                        task()
                    except Exception:
                        logging.getLogger(__name__).exception("%s failed.", task.__name__)
                get_backend().close()
            time.sleep(_POLL_SECONDS)

    threading.Thread(target=run_tasks, daemon=True, name="housekeeping").start()
