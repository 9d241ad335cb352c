"""Checks for the external programs that tests and benchmarks need."""

import os
import shutil

import pytest


def skip_missing(dependency):
    """Skip a test whose dependency is missing. In CI, which installs everything, fail instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{dependency} is not installed")


def require_program(*names):
    """Return the path of the first of `names` that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or skip_missing(names[0])
