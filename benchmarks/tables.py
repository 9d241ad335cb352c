"""The registry of benchmarks, their tables in the docs, and timing and formatting functions."""

import multiprocessing
import re
import time
from pathlib import Path

from parc_dash.threads import limit_threads_permanently

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
BENCHMARKS = {}


def benchmark(name):
    """Return a decorator that registers a generator of rows, the first of which is the header.

    `name` is the command-line argument and the table's marker in the docs.
    """

    def register(function):
        BENCHMARKS[name] = function
        return function

    return register


def publish_table(name):
    """Run a benchmark, print its table, and write it between its markers in the docs."""
    lines = []
    for row in BENCHMARKS[name]():
        lines.append("| " + " | ".join(map(str, row)) + " |")
        print(lines[-1], flush=True)
        if len(lines) == 1:
            lines.append("|" + "---|" * len(row))
    if not lines:
        return
    block = "\n".join([f"<!-- {name} -->", *lines, "<!-- end -->"])
    pattern = re.compile(f"<!-- {name} -->.*?<!-- end -->", re.S)
    for path in (*DOCS_DIRECTORY.glob("*.md"), DOCS_DIRECTORY.parent / "README.md"):
        path.write_text(pattern.sub(lambda _: block, path.read_text()))


def read_table(name):
    """Return the rows of a benchmark's table in the docs, without the header."""
    text = "".join(path.read_text() for path in DOCS_DIRECTORY.glob("*.md"))
    lines = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.S)[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def time_functions(*functions, repeats=5):
    """Return each function's minimum time in seconds. Calls alternate, to equalise the load."""
    minima = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start_time = time.perf_counter()
            function()
            minima[index] = min(minima[index], time.perf_counter() - start_time)
    return minima


def map_parallel(function, jobs):
    """Return `function(*job)` for each job, using every core."""
    with multiprocessing.Pool(initializer=limit_threads_permanently) as pool:
        return pool.starmap(function, jobs, chunksize=1)


def format_duration(seconds):
    """Format a duration in seconds, or in milliseconds below 1 s."""
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def format_error(error):
    """Format an error in scientific notation. Infinity means that no transition was found."""
    return f"{error:.1e}".replace("e-0", "e-") if error < float("inf") else "none found"
