"""Studies of one network over many spectral radii."""

from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array
from parc_dash.dashboard.server.cache import get_or_compute, make_key
from parc_dash.dashboard.server.jobs import ProgressReporter, QueueClass
from parc_dash.dashboard.state import State
from parc_dash.dashboard.tasks import predictions
from parc_dash.dashboard.tasks.base import register_task
from parc_dash.datasets.ground_truth import measure_skill
from parc_dash.dynamics.lyapunov import Separation, measure_separation
from parc_dash.exceptions import ParcError
from parc_dash.models.echo_state import radius_scan
from parc_dash.models.echo_state.adjacency import draw_graph
from parc_dash.models.echo_state.radius_scan import fold_gain, lyapunov, start_orbits
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.scan_results import DEFAULT_RADII, ExponentGrid, ForecastSkill, RadiusScan
from parc_dash.recording import Recording

SEED_COUNT = 4


def _get_radius(state: State) -> float:
    """Return ρ, or the network's own spectral radius if its weights are left raw."""
    raw = state.view.scaling == "raw"
    return (
        min(draw_graph(state.network_settings).radius, 1000)
        if raw
        else state.network_settings.spectral_radius
    )


def _select_network(state: State) -> object:
    return state.source.identity, state.network_settings.replace(spectral_radius=0)


def _select_curve(state: State) -> object:
    return _select_network(state), state.view.mode, state.view.gain


def _select_point(state: State) -> object:
    return _select_curve(state), state.view.scaling, state.network_settings.spectral_radius


def _run_scan(
    state: State, radii: Array, gain: Array | float, settings: Hyperparameters, **options: int
) -> RadiusScan:
    return radius_scan.scan_with_gaps(
        radii, gain, state.view.mode, settings, _get_drive(state), **options
    )


def _get_drive(state: State) -> tuple[Recording, ...] | None:
    return None if state.view.mode == "free" else predictions.get_recordings(state)


def _get_max_radius(state: State) -> float:
    return float(3 * np.ceil(max(state.network_settings.spectral_radius, 1) / 3))


@register_task(
    "Scanning ρ", lambda state: (_select_network(state), _get_max_radius(state)), QueueClass.SHORT
)
def scan_slider_range(state: State, _: ProgressReporter) -> tuple[Array, Array, Array]:
    """Return radii over the slider's range, with the free and the driven exponent at each."""
    radii = min(_get_max_radius(state), 1000) * np.linspace(0.06, 1, 24) ** 2
    data, own = predictions.get_recordings(state), state.network_settings
    wiring = own.size, own.density, own.weights, own.leak_rate, own.seed  # the rest is for input
    free = get_or_compute(
        make_key("free", wiring, radii[-1]),
        lambda: lyapunov(radii, "free", own, steps=400).exponents,
    )
    return radii, free, lyapunov(radii, "driven", own, data, steps=400).exponents


@register_task("Scanning ρ", _select_curve)
def scan_seeds(state: State, report: ProgressReporter) -> tuple[RadiusScan, ...]:
    """Scan this network, then a few others for the spread over seeds."""
    radii = DEFAULT_RADII[::2] if state.view.mode == "closed-loop" else DEFAULT_RADII
    scans: list[RadiusScan] = []
    for offset in range(SEED_COUNT):
        settings = state.network_settings.replace(
            seed=(state.network_settings.seed + offset) % 2**32
        )
        scans.append(
            _run_scan(state, radii, state.view.gain, settings, steps=2000 if not offset else 800)
        )
        report(len(scans) / SEED_COUNT, tuple(scans))
    return tuple(scans)


class RadiusMeasurement(NamedTuple):
    """One network at the chosen ρ."""

    scan: RadiusScan
    separation: Separation
    unit_gain_settings: Hyperparameters
    """The settings that give the same network with neurons of gain 1."""


@register_task("Measuring this ρ", _select_point, QueueClass.SHORT)
def measure_at_radius(state: State, _: ProgressReporter) -> RadiusMeasurement:
    """Measure the exponent at the chosen ρ, by the tangent map and by two trajectories."""
    radii, gain = np.full(2, _get_radius(state)), state.view.gain
    orbits = start_orbits(
        radii, np.full(2, gain), state.view.mode, state.network_settings, _get_drive(state)
    )
    scan = _run_scan(state, radii[:1], gain, state.network_settings, steps=2000)
    apart = measure_separation(orbits.advance, orbits.states, steps=150)
    return RadiusMeasurement(
        scan, apart, fold_gain(state.network_settings, min(radii[0], 1000 / gain), gain)
    )


@register_task(
    "Finding the leading exponents", lambda state: (_select_point(state), state.view.exponent_count)
)
def measure_leading_exponents(state: State, _: ProgressReporter) -> RadiusScan:
    """Measure the leading exponents at the chosen ρ."""
    radii, count = (
        np.array([_get_radius(state)]),
        min(state.view.exponent_count, state.network_settings.size),
    )
    return _run_scan(state, radii, state.view.gain, state.network_settings, count=count, steps=800)


@register_task("Refining the map", lambda state: (_select_network(state), state.view.mode))
def scan_gain_and_radius(state: State, report: ProgressReporter) -> ExponentGrid:
    """Scan gain and ρ on finer and finer grids."""
    mode = state.view.mode
    for done, result in enumerate(
        radius_scan.generate_exponent_grids(mode, state.network_settings, _get_drive(state)), 1
    ):
        report(done / len(radius_scan.POINTS_PER_OCTAVE[mode]), result)
    return result


@register_task("Training at each ρ", lambda state: (_select_network(state), state.view.gain))
def scan_forecast_skill(state: State, report: ProgressReporter) -> tuple[ForecastSkill, ...]:
    """Train a model at each of a row of radii, and score its forecasts."""
    preset, data = state.source.preset, predictions.get_recordings(state)
    if preset is None or state.source.plane:
        raise ParcError("Scoring forecasts needs a preset of one parameter, whose answer is known.")
    radii, bounds = DEFAULT_RADII[::3].tolist(), state.source.bounds
    results: list[ForecastSkill] = []
    for radius in radii:
        results.append(
            measure_skill(radius, state.view.gain, state.network_settings, preset, data, bounds)
        )
        report(len(results) / len(radii), tuple(results))
    return tuple(results)
