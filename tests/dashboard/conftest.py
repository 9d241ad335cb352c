from unittest.mock import Mock

import pytest

from parc_dash.dashboard.app import create_app
from parc_dash.dashboard.background import run_job
from parc_dash.dashboard.rendering import render_panels
from parc_dash.dashboard.server import auth, dispatch, jobs, maintenance, supervisor
from parc_dash.dashboard.server.backends import get_backend
from parc_dash.dashboard.server.config import get_config


def work_off(_=None):
    """Run all that can start, in this process."""
    while claimed := jobs.claim_job():
        supervisor.execute_job(run_job, *claimed)
        jobs.release_job(claimed[0], claimed[1].attempt_id)


@pytest.fixture(autouse=True)
def create_queue():
    jobs.restore_if_lost({})


@pytest.fixture
def queue():
    """Start and end with no tickets."""
    with jobs.edit_queue() as tickets:
        tickets.clear()
    yield
    with jobs.edit_queue() as tickets:
        tickets.clear()


@pytest.fixture
def draw(monkeypatch):
    """Return the final contents of panels, with their jobs run in this process."""
    monkeypatch.setattr(dispatch, "notify_supervisor", work_off)

    def draw(panels, visitor="", asking=None, **query):
        request = {"serial": 1, "tab": "test", "panels": list(panels)}
        request |= asking or {}
        for _ in range(6):
            answer = render_panels(
                request | {"query": {k: str(v) for k, v in query.items()}}, visitor
            )
            if not any(each["pending"] for each in answer["panels"].values()):
                return {name: each["content"] for name, each in answer["panels"].items()} | {
                    "notices": answer["notices"]
                }
        raise AssertionError("The panels never finished.")

    return draw


@pytest.fixture
def serve(monkeypatch, tmp_path):
    def serve(**settings):
        for name, value in ({"data_dir": tmp_path, "warm_up": False} | settings).items():
            monkeypatch.setenv(f"PARC_{name.upper()}", str(value))
        forget()
        return create_app().server

    def forget():
        get_config.cache_clear()
        get_backend.cache_clear()
        auth.get_access_key.cache_clear()

    monkeypatch.setattr(dispatch, "get_launcher", Mock())
    monkeypatch.setattr(maintenance, "start_maintenance", lambda: None)
    yield serve
    monkeypatch.undo()
    forget()
