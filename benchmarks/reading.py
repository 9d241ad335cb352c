"""Reading large files and rejecting invalid ones, each in a new process."""

import json
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
from scipy import io

from benchmarks.tables import benchmark, format_duration

_MEASUREMENT_SCRIPT = """
import json, re, sys, time
import parc_dash as parc
start_time = time.perf_counter()
try:
    outcome = f"{sum(map(len, parc.read(sys.argv[1]))):,} samples"
except parc.ParcError:
    outcome = "refused"
peak_kilobytes = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([outcome, time.perf_counter() - start_time, peak_kilobytes // 1024]))
"""


def _format_seconds(index):
    return f"{0.01 * index:.2f}"


def _format_timestamp(index):
    return f"{datetime(2024, 5, 3) + timedelta(seconds=index):%d/%m/%Y %H:%M:%S}"


def _write_csv(row_count, path, format_time=_format_seconds, last_cell=""):
    run = "".join(f"P,{format_time(i)},{np.sin(0.1 * i):.5f}\n" for i in range(row_count // 4))
    text = "parameter,time,x\n" + "".join(run.replace("P", value) for value in "1234")
    path.write_text(text[: text.rindex(",") + 1] + last_cell if last_cell else text)


def _write_xlsx(row_count, path, extra_cell=None):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["parameter", "time", "x"])
    for index in range(row_count):
        sheet.append([1 + 4 * index // row_count, index % (row_count // 4), np.sin(0.1 * index)])
    if extra_cell:
        sheet[extra_cell] = "x"
    workbook.save(path)


def _write_zeros(path):
    io.savemat(path, {"x": np.zeros((125_000_000, 2))}, do_compression=True)


FILES = {
    "CSV, 10,000 rows": ("a.csv", partial(_write_csv, 10_000)),
    "CSV, 500,000 rows": ("a.csv", partial(_write_csv, 500_000)),
    "CSV, 500,000 rows with dates as 03/05/2024 14:07:00": (
        "a.csv",
        partial(_write_csv, 500_000, format_time=_format_timestamp),
    ),
    "CSV, 10,000,000 rows": ("a.csv", partial(_write_csv, 10_000_000)),
    "The same with text in its last cell": (
        "a.csv",
        partial(_write_csv, 10_000_000, last_cell="oops\n"),
    ),
    "xlsx, 100,000 rows": ("a.xlsx", partial(_write_xlsx, 100_000)),
    "xlsx with a stray cell at Z1048576": (
        "a.xlsx",
        partial(_write_xlsx, 1000, extra_cell="Z1048576"),
    ),
    "Compressed .mat of 2 GB of zeros": ("a.mat", _write_zeros),
}


@benchmark("reading")
def time_reading():
    """Time `read` with its imports, and measure the peak memory of the process (on Linux)."""
    yield "File", "Size", "Outcome", "Time", "Peak memory"
    with tempfile.TemporaryDirectory() as directory:
        for label, (file_name, write_file) in FILES.items():
            write_file(path := Path(directory) / file_name)
            command = [sys.executable, "-W", "ignore", "-c", _MEASUREMENT_SCRIPT, path]
            outcome, seconds, peak = json.loads(subprocess.check_output(command, cwd=directory))
            file_size = f"{path.stat().st_size / 1e6:.1f} MB"
            yield label, file_size, outcome, format_duration(seconds), f"{peak} MB"
