"""A worker process, which runs the jobs that its supervisor sends it."""
# MERGED DOCSTRING: The parent of the worker processes: it assigns jobs, and enforces timeouts and cancellation.
# MERGED DOCSTRING: It runs no job itself, so a job that is stuck in compiled code cannot delay it.

import logging
import math
import multiprocessing
import os
import pkgutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import psutil

from parc_dash.dashboard.server import cache, jobs
from parc_dash.dashboard.server.backends import CacheUnavailableError, get_backend
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.jobs import Job, JobSpec, ProgressReporter
from parc_dash.exceptions import ParcError, TransientError
from parc_dash.threads import limit_threads_permanently

JobHandler = Callable[[JobSpec, ProgressReporter], object]

PRELOADED_MODULES = ("scipy.integrate", "scipy.optimize", "scipy.sparse.csgraph")
"""Lazily imported modules that are loaded ahead, so that forks share them and no job waits."""


def run_worker(work_name: str, connection: Connection) -> NoReturn:
    """Run each job that arrives on `connection`, and send None whenever idle.

    `work_name` names the `Work` as `module:function`. The process exits when `connection` closes.
    """
    work: JobHandler = pkgutil.resolve_name(work_name)
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    _limit_resources()

    def run_job(key: str, ticket: Job) -> None:
        try:
            if sys.platform == "linux":  # niceness is per thread there, and can only be raised
                os.nice(ticket.queue_class.value)
            execute_job(work, key, ticket)
            get_backend().close()
        finally:
            connection.send(None)

    with suppress(EOFError, OSError, KeyboardInterrupt):  # Ctrl-C reaches workers on Windows
        connection.send(None)
        while True:
            threading.Thread(target=run_job, args=connection.recv(), daemon=True).start()
    os._exit(0)  # interpreter shutdown is unsafe while a job's thread is inside BLAS


def execute_job(work: JobHandler, key: str, ticket: Job) -> None:
    """Compute a ticket's result and store it, or else why there is none."""

    def report(share: float, so_far: object) -> None:
        with suppress(CacheUnavailableError):
            cache.write_mutable(f"{key}:{ticket.attempt_id}", (share, so_far))

    fail = partial(jobs.record_failure, key, queue_class=ticket.queue_class)
    try:
        if cache.get_value(key, skip_memory=True) is None and not cache.set_value(
            key, work(ticket.spec, report)
        ):
            fail("The server's cache has no room for the result.")
    except TransientError as error:
        fail(str(error))
    except ParcError as error:
        cache.set_value(key, error.with_traceback(None))
    except MemoryError:
        fail(f"The computation needed more than {get_config().job_memory_mb} MB.")
    except Exception:
        logging.getLogger(__name__).exception("A job failed.")
        fail("The computation failed unexpectedly. The server's log has the details.")


def _limit_resources() -> None:
    limit_threads_permanently()
    if sys.platform == "linux":
        import resource

        # BLAS has reserved room for every core by now, and that counts although it is not used.
        limit = psutil.Process().memory_info().data + get_config().job_memory_mb * 2**20
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    elif sys.platform != "win32":
        os.nice(max(0, jobs.QueueClass.LONG.value - os.nice(0)))


_POLL_SECONDS = 1.0
"""The interval between heartbeats, and between checks for timeouts and cancellation."""
_MIN_RUN_SECONDS = 1.0
"""A cancelled job may run this long, since most finish sooner than a worker is replaced."""
_IDLE_TIMEOUT_SECONDS = 60
"""A worker is stopped this long after its last job, which frees its in-memory cache."""


@dataclass
class _Assignment:
    key: str
    job: Job
    start_time: float
    failure_message: str = ""


class _WorkerHandle:
    """The supervisor's handle on one worker process."""

    def __init__(self, work_name: str) -> None:
        self.connection, child_connection = multiprocessing.Pipe()
        self.process = multiprocessing.Process(
            target=run_worker, args=(work_name, child_connection), daemon=True
        )
        self.process.start()
        child_connection.close()
        self.is_ready = False
        self.assignment: _Assignment | None = None
        self.last_job_end_time = -math.inf


class Supervisor:
    """A pool of worker processes that grows with the queue and always has a spare one."""

    def __init__(self, work_name: str) -> None:
        self._work_name = work_name
        self._workers: list[_WorkerHandle] = []
        self._unreleased_jobs: deque[_Assignment] = deque()
        """Jobs that have ended. They stay here while the shared cache is unavailable."""

    def run(self, wakeups: Connection) -> None:
        """Run queued jobs until the other end of `wakeups` is closed."""
        next_poll_time = 0.0
        try:
            while True:
                if time.monotonic() >= next_poll_time:
                    self._poll_workers()
                    next_poll_time = time.monotonic() + _POLL_SECONDS
                self._start_spare_workers(self._dispatch_jobs())
                connections = [wakeups, *(handle.connection for handle in self._workers)]
                readable = wait(connections, max(0, next_poll_time - time.monotonic()))
                for handle in [handle for handle in self._workers if handle.connection in readable]:
                    self._receive_status(handle)
                try:
                    while wakeups.poll():
                        wakeups.recv_bytes()
                except EOFError, BrokenPipeError:
                    return
        finally:
            for handle in self._workers:
                handle.process.kill()

    def _dispatch_jobs(self) -> int:
        """Release ended jobs and assign queued ones. Return how many still lack a worker."""
        with suppress(CacheUnavailableError):
            while self._unreleased_jobs:
                job = self._unreleased_jobs[0]
                if job.failure_message:
                    jobs.record_failure(job.key, job.failure_message, job.job.queue_class)
                jobs.release_job(job.key, job.job.attempt_id)
                self._unreleased_jobs.popleft()
            idle = [handle for handle in self._workers if handle.is_ready and not handle.assignment]
            # The most recently used worker is the likeliest to have the model in memory.
            for handle in sorted(idle, key=lambda handle: -handle.last_job_end_time):
                if not (claimed := jobs.claim_job()):
                    return 0
                handle.assignment = _Assignment(*claimed, start_time=time.monotonic())
                with suppress(OSError):  # `_receive_status` handles a dead worker
                    handle.connection.send(claimed)
            return len(jobs.list_startable(jobs.read_queue()))
        return 0

    def _start_spare_workers(self, waiting_job_count: int) -> None:
        spare_count = sum(not handle.assignment for handle in self._workers)
        for _ in range((2 if waiting_job_count else 1) - spare_count):
            self._workers.append(_WorkerHandle(self._work_name))

    def _receive_status(self, handle: _WorkerHandle) -> None:
        """Handle a worker's message that it is idle, or its death."""
        try:
            handle.connection.recv()
        except EOFError, OSError:
            self._kill_worker(handle)
            if handle.assignment:
                jobs.expire_heartbeat(handle.assignment.job.attempt_id)
            elif not handle.is_ready:  # it cannot start, so do not respawn it in a busy loop
                time.sleep(_POLL_SECONDS)
            return
        if handle.assignment:
            self._unreleased_jobs.append(handle.assignment)
            handle.last_job_end_time = time.monotonic()
        handle.is_ready, handle.assignment = True, None

    def _poll_workers(self) -> None:
        """Send heartbeats, and kill workers that are idle or have a timed-out or cancelled job."""
        for handle in list(self._workers):
            if job := handle.assignment:
                run_seconds = time.monotonic() - job.start_time
                if run_seconds > (timeout := get_config().job_seconds):
                    job.failure_message = f"The computation was stopped after {timeout} s."
                elif jobs.renew_claim(job.key, job.job) or run_seconds < _MIN_RUN_SECONDS:
                    continue
                self._kill_worker(handle)
                self._unreleased_jobs.append(job)
            elif _IDLE_TIMEOUT_SECONDS < time.monotonic() - handle.last_job_end_time < math.inf:
                self._kill_worker(handle)

    def _kill_worker(self, handle: _WorkerHandle) -> None:
        self._workers.remove(handle)
        handle.connection.close()
        handle.process.kill()
        handle.process.join()
        assert handle.process.pid
        with suppress(CacheUnavailableError):
            get_backend().release_locks(handle.process.pid)


def main(work_name: str) -> None:
    """Supervise jobs until stdin closes. Each byte on stdin is a wake-up."""
    # On Windows, a child that inherits a pipe hangs at startup while a thread is reading that pipe.
    stdin_descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Windows cannot wait on an anonymous pipe, so a thread forwards it to a `Connection`.
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def forward_wakeups() -> None:
        with sender, suppress(OSError):
            while os.read(stdin_descriptor, 4096):
                sender.send_bytes(b"!")

    threading.Thread(target=forward_wakeups, daemon=True).start()
    # This has an effect only where Python's default start method is the fork server.
    multiprocessing.set_forkserver_preload([work_name.partition(":")[0], *PRELOADED_MODULES])
    Supervisor(work_name).run(receiver)
