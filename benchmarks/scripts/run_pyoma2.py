"""Run pyOMA2's covariance-driven SSI, in an environment of its own, since it needs Python 3.14.

Each line of input is the JSON list [path of a .npy file, largest order, block rows, whether to
compute errors]. Each line of output holds the seconds taken, and the two parts of the poles.
"""

import json
import logging
import sys
import time

import numpy as np
from pyoma2.algorithms.ssi import SSI
from pyoma2.setup.single import SingleSetup

# Its limits on the complexity of a shape would reject the modes of random sensors.
HARD_CRITERIA = {"xi_max": 0.3, "mpc_lim": None, "mpd_lim": None, "CoV_max": None}


def identify_poles(samples, max_order, block_rows, has_errors):
    """Return the seconds taken, and the complex poles: (poles, orders)."""
    start_time, setup = time.perf_counter(), SingleSetup(samples - samples.mean(axis=0), fs=1)
    algorithm = SSI(name="ssi", method="cov", br=block_rows, ordmax=max_order, calc_unc=has_errors)
    algorithm.run_params.hc = HARD_CRITERIA
    setup.add_algorithms(algorithm)
    setup.run_by_name("ssi")
    return time.perf_counter() - start_time, algorithm.result.Lambds


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    for line in sys.stdin:
        path, max_order, block_rows, has_errors = json.loads(line)
        samples = np.load(path)
        seconds, poles = identify_poles(samples / samples.std(0), max_order, block_rows, has_errors)
        print(json.dumps([seconds, poles.real.tolist(), poles.imag.tolist()]), flush=True)
