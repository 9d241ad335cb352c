"""A `JobHandler` for supervisors under test. Each job first writes its pid to a file."""

import os
import time
from pathlib import Path


def run_job(spec, _):
    pid_path = Path(spec.query["pid_path"])
    with pid_path.open("a") as file:
        file.write(f"{os.getpid()}\n")
    if spec.task_name == "block_in_c":
        sum(range(10**15))  # never releases the GIL
    while not pid_path.with_suffix(".finish").exists():
        time.sleep(0.02)
    return "result"
