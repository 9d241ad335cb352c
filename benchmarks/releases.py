"""Servers of this checkout or of an earlier commit, and their CPU and memory use."""

import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.tables import DOCS_DIRECTORY
from testbed.browser_harness import Server

FIRST_RELEASE = "598898c"


def export_commit(commit, parent_directory):
    """Extract the files of `commit` into a new subdirectory, and return its path."""
    (directory := parent_directory / "code").mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=DOCS_DIRECTORY.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return directory


@contextmanager
def run_server(commit=None, **settings):
    """Yield a server with an empty cache, running `commit` or by default this checkout."""
    with tempfile.TemporaryDirectory() as directory:
        server = Server(Path(directory), **{"workers": 4} | settings)
        if commit:
            server.environment["PYTHONPATH"] = str(export_commit(commit, Path(directory)))
        with server:
            yield server


def _measure_processes(roots, measure):
    """Return `measure(process)` by PID for `roots` and their descendants that still run."""
    values = {}
    for process in [member for root in roots for member in (root, *root.children(recursive=True))]:
        with suppress(psutil.Error):
            values[process.pid] = measure(process)
    return values


def measure_memory(*roots):
    """Return the proportional set size of processes and their descendants, in MB."""
    sizes = _measure_processes(roots, lambda process: process.memory_full_info().pss)
    return sum(sizes.values()) / 1e6


class CpuMeter:
    """Accumulates the CPU time of a server's processes, including those that have exited."""

    def __init__(self, server):
        self.root, self.seconds_by_pid = server.process, {}

    def read(self):
        """Return the total in seconds. An exited process contributes its last sampled time."""
        self.seconds_by_pid |= _measure_processes(
            [self.root], lambda process: sum(process.cpu_times()[:2])
        )
        return sum(self.seconds_by_pid.values())

    def wait_until_idle(self):
        """Block until the server uses at most 0.05 s of CPU time in two seconds."""
        previous = -1
        while (current := self.read()) - previous > 0.05:
            previous = current
            time.sleep(2)
