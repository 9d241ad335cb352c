"""Starting the job supervisor as a subprocess, and waking it."""
# MERGED DOCSTRING: Telling a supervisor that jobs are waiting: directly, or through Celery.

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache

from parc_dash.dashboard.server.backends import get_backend
from parc_dash.dashboard.server.config import get_config
lazy from parc_dash.dashboard.server import broker

_RESTART_DELAY_SECONDS = 1.0
# Ctrl-C reaches the whole process group. The supervisor exits when its stdin closes instead.
_BOOTSTRAP = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
from parc_dash.dashboard.server.supervisor import main
main(sys.argv[1])
"""


class SupervisorLauncher:
    """Keeps a supervisor running for as long as this process or one of its forks lives.

    The supervisor is a new interpreter, so the server holds no `multiprocessing` state for
    gunicorn's forks to inherit. They inherit only the write end of the supervisor's stdin.

    Parameters
    ----------
    work_name
        The function that computes a job's result, as `module:function`.
    """

    def __init__(self, work_name: str) -> None:
        self._command = [sys.executable, "-P", "-c", _BOOTSTRAP, work_name]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "OPENBLAS_NUM_THREADS": "1",
        }
        self._read_descriptor, self._write_descriptor = os.pipe()
        os.set_blocking(self._write_descriptor, False)
        threading.Thread(
            target=self._restart_on_exit, args=(self._start_supervisor(),), daemon=True
        ).start()

    def wake_supervisor(self) -> None:
        """Make the supervisor check the queue now, and not at its next poll."""
        with suppress(OSError):  # a full pipe already holds a wake-up
            os.write(self._write_descriptor, b"!")

    def _start_supervisor(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=self._read_descriptor, env=self._environment)

    def _restart_on_exit(self, process: subprocess.Popen[bytes]) -> None:
        while True:
            process.wait()
            time.sleep(_RESTART_DELAY_SECONDS)
            with suppress(OSError):  # no memory or no free pid: retry after the delay
                process = self._start_supervisor()


_WORK_NAME = "parc_dash.dashboard.background:run_job"


@cache
def get_launcher() -> SupervisorLauncher:
    """Return this process's launcher. The first call starts the supervisor."""
    get_backend()  # report an unusable cache directory here, and not in the supervisor's log
    return SupervisorLauncher(_WORK_NAME)


def start_local_supervisor() -> None:
    """Start a supervisor, unless jobs go to Celery workers. Call it before the server forks."""
    if not get_config().redis_url:
        get_launcher()


def notify_supervisor(startable_count: int) -> None:
    """Wake a supervisor if `startable_count` jobs can start and that is not zero."""
    if not startable_count:
        return
    if get_config().redis_url:
        broker.wake_celery_worker()
    else:
        get_launcher().wake_supervisor()
