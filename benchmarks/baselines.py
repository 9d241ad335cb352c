"""Baseline estimators of a critical value. Each returns a list of estimates for each variant.

Both receive the kind of transition, which parc-dash does not.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np
import scipy

from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.continuation import continue_branch, find_fixed_point
from parc_dash.dynamics.periodic_orbits import continue_cycle, find_cycle
from parc_dash.exceptions import ParcError
from parc_dash.recording import group_by_parameter
from parc_dash.systems.built_in import get_system
from parc_dash.systems.tape import Tape


def extrapolate_indicators(recordings, kind, protocol):
    """Extrapolate the squared amplitude, or an autoregression's stability margin, to zero.

    A variant is the autoregressive order, the number of thirds dropped from the start of each run,
    and the degree of the extrapolating polynomial.
    """
    channel_scales = np.concatenate([recording.values for recording in recordings]).std(axis=0)
    by_parameter = group_by_parameter(recordings)
    groups = [[run.values / channel_scales for run in runs] for runs in by_parameter.values()]
    parameters, estimates = np.array(list(by_parameter)), {}
    for order, dropped in [(0, 0)] if protocol == "settled" else product((1, 2, 4, 12), (0, 1)):
        if protocol == "settled":
            indicators = [runs[0].var(axis=0).mean() for runs in groups]
        else:
            trimmed = [[run[dropped * len(run) // 3 :] for run in runs] for runs in groups]
            if kind == "period-doubling":
                trimmed = [[_find_maxima(run) for run in runs] for runs in trimmed]
                order = min(order, 3)
            exponent = 2 if kind == "fold" else 1
            indicators = [_estimate_margin(runs, order, kind) ** exponent for runs in trimmed]
        for degree in (1, 2):
            estimates[order, dropped, degree] = [
                root.real
                for root in np.polynomial.Polynomial.fit(parameters, indicators, degree).roots()
                if not root.imag and not parameters[0] < root.real < parameters[-1]
            ]
    return estimates


def _find_maxima(series):
    """Return the first variable's maximum in each period, after Savitzky–Golay smoothing."""
    smoothed = scipy.signal.savgol_filter(series[:, 0], 7, 3)
    return smoothed[scipy.signal.find_peaks(smoothed, distance=18)[0], None]


def _estimate_margin(runs, order, kind):
    """Fit an autoregression, and return how far the root for `kind` lies inside the unit circle."""
    runs = [run for run in runs if len(run) > order] or [np.zeros((order + 1, 1))]
    lags = range(1, order + 1)
    lagged = np.vstack([np.hstack([run[order - lag : -lag] for lag in lags]) for run in runs])
    targets = np.vstack([run[order:] for run in runs])
    weights = np.linalg.lstsq(np.column_stack([lagged, np.ones(len(lagged))]), targets)[0][:-1].T
    roots = np.linalg.eigvals(np.vstack([weights, np.eye(lagged.shape[1])[: -len(weights)]]))
    if kind == "neimark-sacker":
        return 1 - np.abs(roots[roots.imag != 0]).max(initial=0)
    return 1 + roots.real.min() if kind in ("flip", "period-doubling") else 1 - roots.real.max()


def predict_with_sindy(recordings, kind, bounds, is_smooth):
    """Fit PySINDy's parameterised library, and apply parc-dash's continuation to the equations.

    A variant is the degree, the threshold and the smoothing window. Window 0 fits a one-step map.
    """
    import pysindy

    values = np.concatenate([recording.values for recording in recordings])
    runs = [(run.values - values.mean(axis=0)) / values.std(axis=0) for run in recordings]
    parameters = np.array([recording.parameter for recording in recordings])
    centre, span, estimates = parameters.mean(), np.ptp(parameters), {}
    parameters, bounds = (parameters - centre) / span, (np.array(bounds) - centre) / span
    inputs = [np.full((len(run), 1), eps) for run, eps in zip(runs, parameters, strict=True)]
    for degree, threshold, window in product((3, 5), (0, 0.002), (0, 7, 15) if is_smooth else (0,)):
        library = pysindy.ParameterizedLibrary(
            feature_library=pysindy.PolynomialLibrary(degree),
            parameter_library=pysindy.PolynomialLibrary(1),
            num_features=values.shape[1],
            num_parameters=1,
        )
        model = pysindy.SINDy(pysindy.STLSQ(threshold=threshold, alpha=1e-3), library)
        if window:
            states = [scipy.signal.savgol_filter(run, window, 4, axis=0) for run in runs]
            rates = [scipy.signal.savgol_filter(run, window, 4, deriv=1, axis=0) for run in runs]
        else:
            states, rates = [run[:-1] for run in runs], [np.diff(run, axis=0) for run in runs]
        rows = slice(None if window else -1)
        with warnings.catch_warnings(action="ignore"):
            model.fit(states, t=1, x_dot=rates, u=[column[rows] for column in inputs])
            system = _build_system(model.coefficients(), library, values.shape[1], bool(window))
            bifurcations = _locate_bifurcations(system, runs, parameters, kind, bounds)
        estimates[degree, threshold, window] = [
            centre + span * bifurcation.parameter for bifurcation in bifurcations
        ]
    return estimates


def _build_system(coefficients, library, variable_count, is_flow):
    """Return the fitted equations as a `System` with dt = 1."""
    powers = library.libraries[1].powers_[:, :variable_count]
    intercepts, slopes = np.split(coefficients, 2, axis=1)
    tape = Tape(variable_count + 1)
    *state, eps = tape.inputs
    add, multiply = partial(tape.apply, "add"), partial(tape.apply, "multiply")
    factor_lists = (
        [x for x, k in zip(state, row, strict=True) for _ in range(k)] for row in powers
    )
    monomials, outputs = [reduce(multiply, factors, 1.0) for factors in factor_lists], []
    for x, intercept, slope in zip(state, intercepts.tolist(), slopes.tolist(), strict=True):
        weights = (add(a, multiply(b, eps)) for a, b in zip(intercept, slope, strict=True))
        terms = map(multiply, weights, monomials, strict=True)
        outputs.append(reduce(add, terms, 0.0 if is_flow else x))
    rule = tape.build_program(outputs)
    return replace(get_system("lorenz"), rule=rule, is_flow=is_flow, dt=1, substep=1)


def _locate_bifurcations(system, runs, parameters, kind, bounds):
    index = int(np.abs(parameters - bounds.mean()).argmin())
    origin, bounds = float(parameters[index]), (float(bounds[0]) - 1e-9, float(bounds[1]) + 1e-9)
    with suppress(ParcError, ValueError):
        if kind != "period-doubling":
            fixed_point = find_fixed_point(system, runs[index].mean(axis=0), origin)
            return find_bifurcations(system, continue_branch(system, fixed_point, origin, bounds))
        orbit = system.compute_orbit(runs[index][-1], origin, 600)[300:]
        if np.isfinite(orbit).all() and (cycle := find_cycle(system, orbit, origin)):
            branch = continue_cycle(cycle, bounds, np.ptp(bounds))
            return find_bifurcations(cycle.return_map, branch)
    return []
