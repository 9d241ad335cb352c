import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from parc_dash.threads import limit_blas_threads


def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_overlapping_users_leave_the_callers_setting_as_it_was():
    with threadpool_limits(2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        with pytest.raises(KeyError), limit_blas_threads():
            raise KeyError
        assert counts() == {2}


def test_help_loads_no_numpy_and_a_library_that_is_loaded_late_is_held_too():
    code = """
import sys
import parc_dash.cli
assert "numpy" not in sys.modules
from parc_dash.threads import one_blas_thread
with one_blas_thread():
    import scipy.linalg, threadpoolctl
    assert {each["num_threads"] for each in threadpoolctl.threadpool_info()} == {1}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
