"""What a trained map does all along a range of ε."""

import numpy as np

from parc_dash.arrays import Series, State
from parc_dash.dynamics.diagrams import (
    ORBIT_DIAGRAM_COLUMNS,
    BifurcationDiagram,
    build_curve,
    compute_orbit_diagram,
    continue_hopf_cycles,
)
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.periodic_orbits import MIN_FLOW_PERIOD
from parc_dash.dynamics.regimes import Regime, RegimeName, classify_regime, classify_regimes
from parc_dash.dynamics.spectra import estimate_period
from parc_dash.inference.branches import Branches
from parc_dash.models.model import Model

_REGIME_COUNT = 24
_MAX_CHAOTIC_EXCURSION = 0.25
"""Chaos that leaves its data by this share of their extent does not come back."""


def compute_model_diagram(model: Model, branches: Branches) -> BifurcationDiagram:
    """Compute the diagram of the trained map over the analysed range."""
    curves = [
        c
        for each in branches.crossings
        for c in continue_hopf_cycles(model.map, each, branches.bounds)
    ]
    if not curves:
        curves = [
            build_curve(model.map, each.branch, each.start.return_map, each.ends)
            for each in branches.cycles
            # Two lines cannot show a cycle with more than two extremes; its simulation does.
            if each.start.return_map.return_count <= (1 if each.start.return_map.section else 2)
        ]
    if branches.fixed_points:
        curves.append(build_curve(model.map, branches.fixed_points, None, branches.crossings))
    parameters = np.linspace(*branches.bounds, ORBIT_DIAGRAM_COLUMNS)
    smooth = estimate_period(model.recordings[0].values) >= MIN_FLOW_PERIOD
    starts = model.initialise_states(parameters)
    extrema = compute_orbit_diagram(model.map, starts, parameters, model.envelope, is_flow=smooth)
    return BifurcationDiagram(tuple(curves), parameters, extrema)


def classify_model_regime(
    model: Model, branches: Branches, parameter: float, start: State | None
) -> Regime:
    """Name what the model settles into."""
    if start is None:
        start = model.initialise_states(np.array([parameter]))[:, 0]
    return classify_regime(
        model.map,
        start,
        parameter,
        model.envelope,
        max_excess=_get_max_excursion(branches, parameter),
    )


def _get_max_excursion(branches: Branches, parameter: float) -> float:
    """Chaos has collapsed as soon as it leaves its data. Other motion may grow for a while."""
    return (
        _MAX_CHAOTIC_EXCURSION
        if any(side.contains(parameter) for side in branches.chaotic_sides)
        else 3
    )


def truncate_at_collapse(series: Series, envelope: Envelope) -> Series:
    """Return a chaotic run up to where it leaves its data, past which the model knows nothing."""
    return series[
        : 1
        + np.logical_and.accumulate(envelope.compute_excess(series) <= _MAX_CHAOTIC_EXCURSION).sum()
    ]


def scan_regimes(model: Model, branches: Branches) -> tuple[tuple[float, RegimeName], ...]:
    """Return the regime at a row of values across the range."""
    edges = np.linspace(*branches.bounds, _REGIME_COUNT + 1)
    values = (edges[1:] + edges[:-1]) / 2
    reaches = np.array([_get_max_excursion(branches, each) for each in values.tolist()])
    found = classify_regimes(
        model.map, model.initialise_states(values), values, model.envelope, 1500, reaches
    )
    return tuple(zip(values.tolist(), (each.name for each in found), strict=True))
