"""The queue of work that is too slow for a request.

It lives in the shared cache. Pages add tickets and unsubscribe from them, and supervisors claim
them for their workers. A ticket stays until its job is done or has no subscriber, whether or not
a page is still polling.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.backends import CacheUnavailableError, get_backend
from parc_dash.dashboard.server.config import get_config

HEARTBEAT_TIMEOUT_SECONDS = 8
"""Seconds without a heartbeat after which a running job is taken for dead."""
_FAILURE_TTL_SECONDS, _MANUAL_FAILURE_TTL_SECONDS = 8, 24 * 3600
_MAX_JOBS, _MAX_JOBS_PER_VISITOR = 2000, 64
"""In all, and for one visitor."""


class QueueClass(Enum):
    """Work of one kind, which never waits for another kind. The value is its niceness."""

    INTERACTIVE = 1
    """The first picture of a model that is too large to train in a request."""
    SHORT = 2
    LONG = 10
    MANUAL = 11
    """What a user has started with a Run button."""
    PREFETCH = 17
    """What only makes a drag smoother."""
    WARM_UP = 19
    """What nobody has asked for yet."""

    @property
    def slot_count(self) -> int:
        """How many of its jobs run at once."""
        return 1 if self is QueueClass.WARM_UP else get_config().job_slots


class JobSpec(NamedTuple):
    """What a job is to compute."""

    task_name: str
    args: tuple[str, ...]
    query: Mapping[str, str]
    visitor: str


@dataclass
class Job:
    """A job's place in the queue."""

    spec: JobSpec
    queue_class: QueueClass
    subscribers: set[str] = field(default_factory=set)
    """The tabs that want it, or the visitors who ordered it."""
    prerequisite_key: str = ""
    """The key of a job whose result it uses."""
    is_short_lived: bool = False
    """Whether the next move of ε outdates it. It then yields to work that will last."""
    sequence_number: int = 0
    """Lower ones have waited longer."""
    attempt_id: str = ""
    """Names the run that has claimed it; empty while it waits."""
    failure_count: int = 0


JobQueue = dict[str, Job]
"""By the key of the result."""


@dataclass(frozen=True)
class JobProgress:
    """Where a job stands."""

    status: Literal["waiting", "queued", "running", "done", "failed", "offered", "cancelled"]
    value: Any = None
    """The result, or as much of it as there is."""
    fraction: float = 0.0
    queue_position: int = 0
    """How many jobs must end before it starts."""
    message: str = ""
    is_final: bool = False
    """Whether it failed for a reason that another try would meet again."""


def read_queue() -> JobQueue:
    """Return the queue as it stands."""
    queue: JobQueue | None = cache.read_mutable(cache.make_key("queue"))
    if queue is None:  # an unlocked read can miss a value that is being replaced
        with get_backend().lock("queue"):
            return _require_queue()
    return queue


@contextmanager
def edit_queue() -> Iterator[JobQueue]:
    """Lock the queue and yield it for changing."""
    with get_backend().lock("queue"):
        queue = _require_queue()
        yield queue
        cache.write_mutable(cache.make_key("queue"), queue)


def restore_if_lost(snapshot: JobQueue) -> JobQueue:
    """Return the queue, after storing `snapshot` as the queue if the cache has none.

    Only this function creates the queue. Until it has, all others raise `UnavailableError`, so
    that neither a page nor a supervisor mistakes a lost queue for cancelled jobs.
    """
    with get_backend().lock("queue"):
        queue: JobQueue | None = cache.read_mutable(cache.make_key("queue"))
        if queue is not None:
            return queue
        for ticket in snapshot.values():
            if ticket.attempt_id:
                send_heartbeat(ticket.attempt_id)
        cache.write_mutable(cache.make_key("queue"), snapshot)
        return snapshot


def update_queue(wanted: JobQueue, unwanted: Mapping[str, Collection[str]]) -> int:
    """Add tickets, and take wishers off others. Return how many jobs can now start.

    A ticket takes the place of one for the same study that it replaces, so that moving a slider
    costs nobody their turn.
    """
    with edit_queue() as queue:
        vacated: dict[str, int] = {}
        for key in unwanted.keys() & queue.keys():
            queue[key].subscribers.difference_update(unwanted[key])
            if not queue[key].subscribers and not queue[key].attempt_id:
                dropped = queue.pop(key)
                vacated[dropped.spec.task_name] = dropped.sequence_number
        for key, ticket in wanted.items():
            own = sum(each.spec.visitor == ticket.spec.visitor for each in queue.values())
            if key in queue:
                queue[key].subscribers |= ticket.subscribers
            elif len(queue) < _MAX_JOBS and own < _MAX_JOBS_PER_VISITOR:
                queue[key] = replace(
                    ticket,
                    sequence_number=vacated.get(
                        ticket.spec.task_name, _get_next_sequence_number(queue)
                    ),
                )
            else:
                record_failure(key, "Too much work is waiting. Try again shortly.")
        return len(list_startable(queue))


def get_progress(queue: JobQueue, key: str, ticket: Job) -> JobProgress:
    """Return where a ticket stands, or would if it were added."""
    ticket = queue.get(key) or replace(ticket, sequence_number=_get_next_sequence_number(queue))
    if ticket.attempt_id:
        share, value = cache.read_mutable(f"{key}:{ticket.attempt_id}") or (0.0, None)
        return JobProgress("running", value, share)
    line = _list_waiting({**queue, key: ticket}, ticket.queue_class)
    running = sum(
        bool(each.attempt_id) and each.queue_class is ticket.queue_class for each in queue.values()
    )
    return JobProgress(
        "queued",
        queue_position=max(0, running + line.index(key) + 1 - ticket.queue_class.slot_count),
    )


def list_startable(queue: JobQueue) -> list[str]:
    """Return the keys of the jobs whose turn it is, most urgent first.

    A visitor with nothing running in a lane may overfill it, unless it is shared out already.
    So nobody waits for somebody else's second job.
    """
    keys = []
    for lane in QueueClass:
        running = _count_running(queue, lane)
        for key in _list_waiting(queue, lane):
            visitor = queue[key].spec.visitor
            room = running.total() if running[visitor] else len(running)
            if room < lane.slot_count and queue[key].prerequisite_key not in queue:
                keys.append(key)
                running[visitor] += 1
    return keys


def measure_backlog(queue: JobQueue) -> float:
    """Return how many visitors are waiting with short work, for each slot. One alone is none."""
    waiting = {
        t.spec.visitor
        for t in queue.values()
        if t.queue_class is QueueClass.SHORT and not t.attempt_id
    }
    return max(0, len(waiting) - 1) / get_config().job_slots


def list_manual_jobs(visitor: str) -> list[JobSpec]:
    """Return what a visitor has started with a Run button, and that has not ended."""
    with suppress(CacheUnavailableError):
        return [each.spec for each in read_queue().values() if visitor in each.subscribers]
    return []


def claim_job() -> tuple[str, Job] | None:
    """Take the job whose turn it is, if there is one."""
    with suppress(CacheUnavailableError):
        if list_startable(read_queue()):
            with edit_queue() as queue:
                for key in list_startable(queue):
                    queue[key].attempt_id = secrets.token_hex(8)
                    send_heartbeat(queue[key].attempt_id)
                    return key, queue[key]
    return None


def send_heartbeat(attempt: str) -> None:
    """Show that an attempt is alive."""
    cache.write_mutable(f"alive:{attempt}", True, HEARTBEAT_TIMEOUT_SECONDS)


def renew_claim(key: str, ticket: Job) -> bool:
    """Send a heartbeat for `ticket.attempt`, and return whether the job should continue.

    It continues while the shared cache is unavailable.
    """
    try:
        send_heartbeat(ticket.attempt_id)
        current = read_queue().get(key)
    except CacheUnavailableError:
        return True
    return bool(current and current.attempt_id == ticket.attempt_id and current.subscribers)


def expire_heartbeat(attempt: str) -> None:
    """Mark `attempt` as dead, so that `revive` need not wait for its heartbeat to expire."""
    with suppress(CacheUnavailableError):
        cache.delete_value(f"alive:{attempt}")


def release_job(key: str, attempt: str) -> None:
    """Remove the ticket of an attempt that has ended."""
    with edit_queue() as queue:
        if key in queue and queue[key].attempt_id == attempt:
            del queue[key]
        cache.delete_value(f"{key}:{attempt}")


def requeue_dead_jobs() -> int:
    """Give each job that has died one more try. Return how many jobs can now start."""

    def dead(queue: JobQueue) -> list[str]:
        return [
            k
            for k, t in queue.items()
            if t.attempt_id and not cache.read_mutable(f"alive:{t.attempt_id}")
        ]

    if dead(queue := read_queue()):
        with edit_queue() as queue:
            for key in dead(queue):
                ticket = queue[key]
                ticket.attempt_id, ticket.failure_count = "", ticket.failure_count + 1
                if ticket.failure_count > 1:
                    record_failure(key, "The computation stopped twice.", ticket.queue_class)
                if ticket.failure_count > 1 or not ticket.subscribers:
                    del queue[key]
    return len(list_startable(queue))


def cancel_owner_jobs(owner: str) -> None:
    """Drop the jobs on one of a visitor's items."""
    with edit_queue() as queue:
        for key in [each for each in queue if each.startswith(f"{owner}/")]:
            del queue[key]


def record_failure(key: str, message: str, queue_class: QueueClass = QueueClass.SHORT) -> None:
    """Record a failure for long enough that it is seen, but not for good."""
    with suppress(CacheUnavailableError):  # the page is then told that the cache is unavailable
        cache.write_mutable(
            f"{key}:failure",
            message,
            _MANUAL_FAILURE_TTL_SECONDS
            if queue_class is QueueClass.MANUAL
            else _FAILURE_TTL_SECONDS,
        )


def get_failure(key: str) -> str | None:
    """Return why a job has lately failed, if it has."""
    message: str | None = cache.read_mutable(f"{key}:failure")
    return message


def clear_failure(key: str) -> None:
    """Forget a job's last failure."""
    cache.delete_value(f"{key}:failure")


def _require_queue() -> JobQueue:
    queue: JobQueue | None = cache.read_mutable(cache.make_key("queue"))
    if queue is None:
        raise CacheUnavailableError(
            "The server is restoring its job queue. If this persists, its disk may be full."
        )
    return queue


def _get_next_sequence_number(queue: JobQueue) -> int:
    return max((each.sequence_number for each in queue.values()), default=0) + 1


def _count_running(queue: JobQueue, lane: QueueClass) -> Counter[str]:
    return Counter(t.spec.visitor for t in queue.values() if t.attempt_id and t.queue_class is lane)


def _list_waiting(queue: JobQueue, lane: QueueClass) -> list[str]:
    """Return a lane's waiting jobs in turns: every visitor's first, then every second one."""
    counts, turns = _count_running(queue, lane), {}
    for key, ticket in sorted(
        queue.items(), key=lambda each: (each[1].is_short_lived, each[1].sequence_number)
    ):
        if ticket.queue_class is lane and not ticket.attempt_id:
            counts[ticket.spec.visitor] += 1
            turns[key] = ticket.is_short_lived, counts[ticket.spec.visitor]
    return sorted(turns, key=turns.__getitem__)


ProgressReporter = Callable[[float, object], None]
"""Takes the share that is done and the result so far, or None."""
