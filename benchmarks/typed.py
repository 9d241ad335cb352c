"""Systems from the literature, entered as text. Each critical value has a closed form."""

import time
import warnings
from math import cos, sqrt, tan
from urllib.parse import urlencode

import numpy as np
from scipy.optimize import brentq

import parc_dash as parc
from benchmarks.releases import run_server
from benchmarks.tables import benchmark, format_duration, format_error, map_parallel
from parc_dash.dashboard.sources import parse_definition
from testbed.browser_harness import VIEWPORT, launch_chromium

_FLIP_STATE = brentq(lambda x: x * tan(x) - 1, 0.5, 1.2)
"""The fixed point of the cosine map at its flip bifurcation."""
HOPF = "neimark-sacker"
# The name, the equations in a parameter p, the initial state, the training values, the range, the
# kind and the critical value.
# fmt: off
SYSTEMS = [
    ("Chen", "x' = 35*(y - x); y' = (p - 35)*x - x*z + p*y; z' = x*y - 3*z", "x = 3, y = 3, z = 3",
     "19, 19.3, 19.6", "18.7, 20.6", HOPF, sqrt(5051) - 51),
    ("Rucklidge", "x' = p*y - 2*x - y*z; y' = x; z' = y^2 - z", "x = 0, y = 1.5, z = 2.4",
     "2.2, 2.4, 2.6", "2, 3.4", HOPF, 3),
    ("Wien bridge", "x' = v; v' = p*tanh(v) - 2*v - x", "x = 0.5, v = 0", "2.1, 2.15, 2.2",
     "1.8, 2.3", HOPF, 2),
    ("Lorenz-96", "a' = (b - c)*d - a + p; b' = (c - d)*a - b + p; c' = (d - a)*b - c + p; "
     "d' = (a - b)*c - d + p", "a = 1, b = 0.5, c = 0.5, d = 0.5", "0.6, 0.7, 0.8", "0.5, 1.3",
     HOPF, 1),
    ("Ring oscillator", "x' = -x - p*tanh(z); y' = -y - p*tanh(x); z' = -z - p*tanh(y)",
     "x = 0.5, y = 0, z = 0", "2.2, 2.3, 2.4", "1.7, 2.5", HOPF, 2),
    ("Maynard Smith's map", "x[n+1] = p*x*(1 - x) - x*y; y[n+1] = x*y/0.31", "x = 0.3, y = 0.6",
     "2.3, 2.4, 2.5", "2.2, 2.9", HOPF, 1 / 0.38),
    ("Pendulum with torque", "φ' = v; v' = p - sin(φ) - 1.5*v", "φ = 0.8, v = 0", "0.8, 0.85, 0.9",
     "0.7, 1.1", "fold", 1),
    ("Schlögl", "x' = p - 9*x + 6*x^2 - x^3", "x = 0.4", "3, 3.25, 3.5", "2.7, 4.5", "fold", 4),
    ("Schaefer's fishery", "x' = x*(1 - x) - p", "x = 0.9", "0.18, 0.2, 0.22", "0.15, 0.3", "fold",
     0.25),
    ("Griffith's switch", "x' = y - p*x; y' = x^2/(1 + x^2) - y/2", "x = 2, y = 1.6",
     "0.8, 0.85, 0.9", "0.75, 1.1", "fold", 1),
    ("Cosine map", "x[n+1] = p*cos(x)", "x = 0.7", "1, 1.1, 1.2", "0.9, 1.5", "flip",
     _FLIP_STATE / cos(_FLIP_STATE)),
    ("Aihara's neuron", "x[n+1] = x/2 - p*tanh(x)", "x = 0.3", "1.2, 1.3, 1.4", "1.1, 1.8", "flip",
     1.5),
    ("Verhulst map", "x[n+1] = x + p*x*(1 - x)", "x = 0.5", "2.25, 2.3, 2.35", "2.2, 2.52",
     "period-doubling", sqrt(6)),
    ("Ross's malaria", "x' = p*y*(1 - x) - x; y' = 2*x*(1 - y) - y", "x = 0.2, y = 0.3",
     "0.6, 0.7, 0.8", "0.35, 0.9", "transcritical", 0.5),
    ("Hinged strut", "θ' = v; v' = p*sin(θ) - θ - v", "θ = 0.3, v = 0", "0.7, 0.8, 0.9", "0.6, 1.3",
     "pitchfork", 1),
]
# The equations, the initial state, the kind and the spacing of the training values. Each is
# non-smooth at its fixed point, and has a Hopf point at p = 0 or a flip at p = 1.
NON_SMOOTH_SYSTEMS = [
    ("x' = v; v' = p*v - x - v*abs(v)", "x = 0.5, v = 0", HOPF, 0.05),
    ("x' = v; v' = p*v - x - v*sqrt(x^2 + v^2)", "x = 0.5, v = 0", HOPF, 0.05),
    ("x' = v; v' = (p - abs(x))*v - x", "x = 0.5, v = 0", HOPF, 0.03),
    ("x' = v; v' = p*v - sin(x) - 3*v*max(v, 0)", "x = 0.5, v = 0", HOPF, 0.02),
    ("x' = v; v' = p*v - 4*x - v*abs(v)^0.5", "x = 0.5, v = 0", HOPF, 0.1),
    ("x[n+1] = -p*x/(1 + abs(x))", "x = 0.3", "flip", 0.05),
    ("x[n+1] = x*abs(x) - p*x", "x = 0.1", "flip", 0.04),
]
# fmt: on


def _build_query(name, equations, start, training_values, bounds, *_):
    query = {"name": name, "parameter": "p", "equations": equations.replace("; ", "\n")}
    return query | {"start": start, "train": training_values, "range": bounds}


def _score_system(*system):
    """Return the continuation's error, and the model's relative errors and coverage by seed."""
    kind, critical_value = system[-2:]
    preset = parc.preset(parc.equations(parse_definition(_build_query(*system)).toml_text))
    distance = np.abs(np.subtract(preset.training_values, critical_value)).min()
    errors, covers = [], []
    for seed in range(5):
        model = parc.train(preset.recordings(), preset.settings.replace(seed=seed))
        with warnings.catch_warnings(action="ignore"):
            transitions = parc.find_transitions(model, preset.bounds, parameter_error=0)
        if matches := [transition for transition in transitions if transition.kind == kind]:
            low, high = matches[0].interval
            errors.append(abs(matches[0].parameter - critical_value) / distance)
            covers.append(low <= critical_value <= high)
        else:
            errors.append(np.inf)
    continuation_errors = [
        abs(known.parameter - critical_value) for known in preset.known if known.kind == kind
    ]
    return min(continuation_errors, default=np.inf), errors, covers


def _format_relative_error(error):
    return f"{error:.2%}" if error < np.inf else "no answer"


@benchmark("typed_systems")
def score_typed_systems():
    """Compare the computed and the learned transition of each system with the closed form."""
    yield "System", "Kind", "Error of the truth", "Learned", "Worst of 5 seeds", "Cover", "Picture"
    results = map_parallel(_score_system, SYSTEMS)
    with launch_chromium() as browser, run_server() as server:
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(server.url + "equations")
        for system, (continuation_error, errors, covers) in zip(SYSTEMS, results, strict=True):
            start_time = time.perf_counter()
            page.goto(f"{server.url}?{urlencode(_build_query(*system))}")
            page.wait_for_selector("#panel-series .trace", state="attached")
            seconds = time.perf_counter() - start_time
            yield (
                system[0],
                system[-2],
                format_error(continuation_error),
                *map(_format_relative_error, (errors[0], max(errors))),
                f"{sum(covers)} of {len(covers)}",
                format_duration(seconds),
            )


def _score_non_smooth_system(equations, start, kind, spacing):
    critical_value = float(kind == "flip")
    training_values = ", ".join(f"{critical_value + k * spacing:.6g}" for k in (2, 3, 4))
    bounds = f"{critical_value - 6 * spacing:.6g}, {critical_value + 6 * spacing:.6g}"
    return _score_system("Corner", equations, start, training_values, bounds, kind, critical_value)


@benchmark("corners")
def score_non_smooth_systems():
    """Train on each side of the bifurcation of a non-smooth fixed point."""
    yield "Equation", "Trained", "Answers", "Median error", "Cover"
    jobs = [
        (*system, sign * spacing) for *system, spacing in NON_SMOOTH_SYSTEMS for sign in (-1, 1)
    ]
    results = map_parallel(_score_non_smooth_system, jobs)
    for (equations, *_, spacing), (_, errors, covers) in zip(jobs, results, strict=True):
        yield (
            f"`{equations.split('; ')[-1]}`",
            "at rest" if spacing < 0 else "swinging",
            f"{len(covers)} of {len(errors)}",
            f"{np.median(errors):.0%}" if np.median(errors) < np.inf else "",
            f"{sum(covers)} of {len(covers)}",
        )
