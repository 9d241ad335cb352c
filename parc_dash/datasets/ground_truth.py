"""A system's true transitions, by the analysis that a trained model gets."""
# MERGED DOCSTRING: How well the models that are trained at a row of spectral radii predict a preset.

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from parc_dash.arrays import Matrix
from parc_dash.datasets.comparison import measure_forecast_horizon
from parc_dash.datasets.exact_model import build_exact_model
from parc_dash.datasets.presets import Preset
from parc_dash.exceptions import ParcError
from parc_dash.inference import crises
from parc_dash.inference.branches import SearchInterval, follow_branches
from parc_dash.inference.robustness import analyze_seed
from parc_dash.models.echo_state.radius_scan import fold_gain
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.scan_results import ForecastSkill
from parc_dash.models.training import train
from parc_dash.recording import Recording
from parc_dash.systems.built_in import COMPUTED_SOURCE, KnownTransition

_RESOLUTION = 1e-10
"""The error of the equations as a map, as the shift of ε in training ranges that would match it."""
_CRISIS_SEARCH_STEPS = (4000, 9000)
"""Steps of the searches for a flow's crisis. A map's steps are so cheap that it gets ten times."""


@np.errstate(all="ignore")
def add_true_bifurcations(preset: Preset) -> Preset:
    """Add where the true fixed point and cycles change, and whether the system is chaotic."""
    if seconds := preset.system.definition.second_train:  # `true_boundary` gives the whole curve
        middle = seconds[len(seconds) // 2]
        where = f"at {preset.system.labels.second} = {middle:g}"
        row = add_true_bifurcations(preset.bind_second_parameter(middle)).known
        return replace(preset, known=tuple(k._replace(source=f"{k.source}, {where}") for k in row))
    model = build_exact_model(preset.system, preset.recordings())
    found = follow_branches(model, preset.bounds, _RESOLUTION, max_extrapolation=np.inf)
    span = np.ptp(model.training_values)
    known = (
        KnownTransition(
            each.kind,
            _round_to_uncertainty(each.parameter, min(1e-6 * float(span), 1e-6)),
            each.frequency,
            COMPUTED_SOURCE,
        )
        for each in found.list_transitions(_RESOLUTION)
    )
    return replace(preset, known=tuple(known), is_chaotic=bool(found.chaotic_sides))


def iter_true_boundary(preset: Preset, seconds: Sequence[float]) -> Iterator[list[Matrix]]:
    """Yield the true curves so far, as rows (first, second), after each value of the second."""
    middle, (low, high) = preset.training_values[len(preset.training_values) // 2], preset.bounds
    wider = replace(preset, runs=1, bounds=(1.2 * low - 0.2 * high, 1.2 * high - 0.2 * low))
    curves: list[tuple[str, list[tuple[float, float]]]] = []
    for before, second in pairwise([np.nan, *seconds]):
        known: tuple[KnownTransition, ...] = ()
        with suppress(ParcError):
            known = add_true_bifurcations(wider.bind_second_parameter(second)).known
        for sign in (-1, 1):
            if not (ahead := [k for k in known if sign * (k.parameter - middle) > 0]):
                continue
            kind, at, *_ = min(ahead, key=lambda each: abs(each.parameter - middle))
            ends = [rows for own, rows in curves if own == kind and rows[-1][1] == before]
            if not ends:
                curves.append((kind, []))
            min(ends, key=lambda rows: abs(rows[-1][0] - at), default=curves[-1][1]).append(
                (at, second)
            )
        yield [np.array(rows) for _, rows in curves]


def add_true_crises(preset: Preset) -> Preset:
    """Add where the true chaos collapses, to the digits that a short and a long search agree on."""
    if not preset.is_chaotic:
        return preset
    model, bounds = build_exact_model(preset.system, preset.recordings()), preset.bounds
    first, last = model.training_values[[0, -1]].tolist()
    found, length = [], 1 if preset.system.is_flow else 10
    for side in (
        SearchInterval(first, min(first, bounds[0])),
        SearchInterval(last, max(last, bounds[1])),
    ):
        values: list[float] = []
        for watch in _CRISIS_SEARCH_STEPS * (side.edge != side.end):
            if (value := crises.find_model_collapse(model, side, length * watch).parameter) is None:
                break
            values.append(value)
        if len(values) == len(_CRISIS_SEARCH_STEPS):
            doubt = max(np.ptp(values), 1e-4 * (last - first))
            value = _round_to_uncertainty(values[-1], doubt)
            found.append(KnownTransition("crisis", value, None, "found by running the equations"))
    return replace(preset, known=(*preset.known, *found))


def _round_to_uncertainty(value: float, doubt: float) -> float:
    return round(value, -math.floor(math.log10(doubt))) + 0.0


def measure_skill(
    radius: float, gain: float, settings: Hyperparameters, preset: Preset,
    data: Sequence[Recording], bounds: tuple[float, float],
) -> ForecastSkill:  # fmt: skip
    """Train at one ρ. Score a forecast at the middle training value, and the critical value."""
    horizon = error = np.nan
    with suppress(ParcError):
        model = train(data, fold_gain(settings, radius, gain))
        middle = float(model.training_values[len(model.training_values) // 2])
        horizon = measure_forecast_horizon(model, preset.system, middle)
        for each in analyze_seed(data, model.settings, bounds).transitions:
            if known := preset.match_known_transition(each):
                error = np.fmax(error, abs(each.parameter - known.parameter))
    return ForecastSkill(radius, horizon, error)
