"""A real supervisor and its worker processes, running the jobs of fake_handler.py."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from parc_dash.dashboard.server import cache, dispatch, jobs
from parc_dash.dashboard.server.backends import CacheUnavailableError, get_backend
from parc_dash.dashboard.server.jobs import Job, JobSpec, QueueClass
from parc_dash.dashboard.server.maintenance import Maintainer
from testbed.browser_harness import find_free_port, kill_tree, run_redis, wait_until

SUPERVISOR_SCRIPT = """
from parc_dash.dashboard.server import supervisor
supervisor._POLL_SECONDS, supervisor._MIN_RUN_SECONDS, supervisor.PRELOADED_MODULES = 0.05, 0, ()
supervisor.main("tests.dashboard.fake_handler:run_job")
"""


@pytest.fixture
def start_supervisor(serve, tmp_path, monkeypatch):
    processes = []

    def start_supervisor(**settings):
        serve(cache_dir=tmp_path / "cache", **settings)
        command, root = [sys.executable, "-c", SUPERVISOR_SCRIPT], Path(__file__).parents[2]
        processes.append(psutil.Popen(command, stdin=subprocess.PIPE, cwd=root))
        return processes[-1]

    monkeypatch.setattr(dispatch, "notify_supervisor", lambda _: None)
    yield start_supervisor
    for process in processes:
        kill_tree(process)
        process.stdin.close()


@pytest.fixture
def submit_job(tmp_path):
    def submit_job(name, task_name="wait_for_file", **fields):
        spec = JobSpec(task_name, (), {"pid_path": str(tmp_path / name)}, "visitor")
        jobs.update_queue({name: Job(spec, QueueClass.MANUAL, {"visitor"}, **fields)}, {})

    return submit_job


def wait_for_worker(pid_path):
    wait_until(lambda: pid_path.exists() and pid_path.read_text().endswith("\n"))
    return psutil.Process(int(pid_path.read_text()))


def test_the_timeout_stops_a_job_inside_a_c_call(start_supervisor, submit_job, tmp_path):
    start_supervisor(job_seconds=1)
    submit_job("blocked", "block_in_c")
    worker = wait_for_worker(tmp_path / "blocked")
    wait_until(lambda: not jobs.read_queue())
    assert jobs.get_failure("blocked") == "The computation was stopped after 1 s."
    assert not worker.is_running()


@pytest.mark.parametrize("action", ["cancel", "shutdown"])
def test_a_job_inside_a_c_call_can_be_stopped(start_supervisor, submit_job, tmp_path, action):
    supervisor = start_supervisor()
    submit_job("blocked", "block_in_c")
    worker = wait_for_worker(tmp_path / "blocked")
    if action == "cancel":
        jobs.update_queue({}, {"blocked": ["visitor"]})
        wait_until(lambda: not jobs.read_queue())
    else:
        supervisor.stdin.close()
        assert supervisor.wait(60) == 0
    assert not worker.is_running()
    assert jobs.get_failure("blocked") is None


def test_running_and_waiting_jobs_survive_a_redis_restart(start_supervisor, submit_job, tmp_path):
    def is_queue_empty():
        with suppress(CacheUnavailableError):
            return not jobs.read_queue()

    port, maintainer = find_free_port(), Maintainer()
    with run_redis(tmp_path, port) as (url, _):
        start_supervisor(redis_url=url)
        submit_job("running")
        submit_job("waiting", prerequisite_key="running")
        worker = wait_for_worker(tmp_path / "running")
        maintainer.maintain_queue()
    with run_redis(tmp_path, port):
        with pytest.raises(CacheUnavailableError, match="restoring its job queue"):
            jobs.read_queue()
        # This heartbeat shows that the supervisor has polled a Redis that has no queue.
        wait_until(lambda: get_backend()._scan_keys("alive:*"))
        maintainer.maintain_queue()
        for name in ("running", "waiting"):
            (tmp_path / f"{name}.finish").touch()
        wait_until(is_queue_empty)
        assert [cache.read_mutable(name) for name in ("running", "waiting")] == ["result", "result"]
    assert (tmp_path / "running").read_text() == f"{worker.pid}\n"
