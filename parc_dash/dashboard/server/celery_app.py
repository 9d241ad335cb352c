"""The entry point of a worker: `celery -A parc_dash.dashboard.server.celery_app worker`."""

from celery.signals import worker_process_init

from parc_dash.dashboard.server import dispatch
from parc_dash.dashboard.server.broker import CELERY_TASK_NAME, app


@worker_process_init.connect  # type: ignore[untyped-decorator]
def start_supervisor(**_: object) -> None:
    """Start the supervisor that runs this machine's jobs."""
    dispatch.get_launcher()


@app.task(name=CELERY_TASK_NAME)  # type: ignore[untyped-decorator]
def wake_supervisor() -> None:
    """Make this machine's supervisor check the queue."""
    dispatch.get_launcher().wake_supervisor()
