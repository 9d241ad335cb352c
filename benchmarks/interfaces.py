"""The time of each feature through the Python API and the command line, at several sizes."""

import itertools
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import parc_dash as parc
from benchmarks.releases import FIRST_RELEASE, CpuMeter, export_commit, run_server
from benchmarks.tables import benchmark, format_duration, time_functions
from parc_dash.datasets.samples import make_sample_csv
from parc_dash.threads import count_cores
from testbed.browser_harness import VIEWPORT, launch_chromium, scroll_to_panel, wait_until_ready

RESERVOIR_SIZES = (30, 300, 1000, 2000)
_CLI_COMMAND = [sys.executable, "-c", "from parc_dash.cli import main; main()"]
"""Valid at `FIRST_RELEASE` too. It imports a `parc_dash` in the working directory first."""


def _build_api_calls(size, directory):
    preset, seeds = parc.preset("cycle"), itertools.count(1)
    recordings = preset.recordings()
    settings = preset.settings.replace(size=size, density=max(0.03, 6 / size))
    model, path = parc.train(recordings, settings), directory / "model.npz"
    return {
        "`train`, 6,000 rows": lambda: parc.train(recordings, settings.replace(seed=next(seeds))),
        "`predict`, 4,000 steps": lambda: model.predict(3.6, 4000),
        "`eigenvalues`": lambda: model.eigenvalues(3.6),
        "`find_transitions`": lambda: parc.find_transitions(model, preset.bounds),
        "`lyapunov`, 10 radii": lambda: parc.lyapunov(np.geomspace(0.5, 5, 10), "free", settings),
        "`save`, then `load`": lambda: (parc.save(model, path), parc.load(path)),
    }


@benchmark("python")
def time_api():
    """Time the library with BLAS on every core, which is the default in a user's script."""
    yield "Call", *(f"m = {size:,}" for size in RESERVOIR_SIZES)
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(count_cores()):
        columns = [_build_api_calls(size, Path(directory)) for size in RESERVOIR_SIZES]
        for label in columns[0]:
            times = [time_functions(calls[label], repeats=3)[0] for calls in columns]
            yield label, *map(format_duration, times)


def _run_cli(arguments, directory):
    subprocess.check_output([*_CLI_COMMAND, *arguments.split()], cwd=directory)


@benchmark("commands")
def time_commands():
    """Time whole commands, including start-up."""
    presets = ("paper-cycle", "logistic", "rossler", "lorenz", "ikeda", "food-chain")
    command_lines = (
        "--help",
        *(f"analyze {name}" for name in presets),
        "analyze paper-cycle --size 2000",
        "analyze paper-cycle --density 1 --spectral-radius 1.2",
        "analyze paper-cycle --leak-rate 0.1",
        "lyapunov --radii 0.5 1 2 5",
        "lyapunov --radii 0.5 1 2 5 --mode closed-loop",
        "forecast example.csv --range 3.4 3.8",
        "forecast example.csv --range 3.4 3.8 --report report.html",
    )
    yield "`parc-dash` with", "Time"
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "example.csv").write_text(make_sample_csv())
        for arguments in command_lines:
            (seconds,) = time_functions(partial(_run_cli, arguments, directory), repeats=1)
            yield f"`{arguments}`", format_duration(seconds)


def _time_torus_diagram(commit):
    with launch_chromium() as browser, run_server(commit) as server:
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(server.url + "?preset=torus")
        wait_until_ready(page)
        CpuMeter(server).wait_until_idle()
        return time_functions(lambda: scroll_to_panel(page, "diagram"), repeats=1)[0]


def _format_comparison(times):
    return *map(format_duration, times), f"{times[0] / times[1]:.1f}×"


@benchmark("against_first")
def compare_first_release():
    """Time whole commands alternately at the first release and at this checkout."""
    yield "Work", "First release", "Now", "Faster"
    with tempfile.TemporaryDirectory() as directory:
        roots = export_commit(FIRST_RELEASE, Path(directory)), Path(parc.__file__).parent.parent
        for arguments in ("--help", "analyze lorenz", "analyze ikeda", "analyze food-chain"):
            calls = (partial(_run_cli, arguments, root) for root in roots)
            yield f"`parc-dash {arguments}`", *_format_comparison(time_functions(*calls, repeats=2))
    times = [_time_torus_diagram(commit) for commit in (FIRST_RELEASE, None)]
    yield "The torus's diagram on the page", *_format_comparison(times)
