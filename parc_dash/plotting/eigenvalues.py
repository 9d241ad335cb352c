"""Eigenvalues and Floquet multipliers: in the complex plane, and their moduli against ε."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from parc_dash.arrays import Array, Complex
from parc_dash.dynamics.continuation import Branch
from parc_dash.inference.results import Result
from parc_dash.plotting import style
from parc_dash.plotting.style import Attributes, Figure, Trace

_Projection = Callable[[Complex], tuple[Array, Array]]

_EIGENVALUE_LINE = {"color": "$predicted", "width": 1.5}
_EIGENVALUE_MARKER = ("$predicted", "circle", 9)
_FLOQUET_LINE = {"color": "$third", "width": 1.5}
_FLOQUET_MARKER = ("$third", "diamond-open", 9)
_ANGLES = np.linspace(0, 2 * np.pi, 91)
UNIT_CIRCLE = style.make_guide("Unit circle", np.cos(_ANGLES), np.sin(_ANGLES))
_AT_UNIT_CIRCLE = {"xref": "x2", "x": 1, "y": 0, "yanchor": "bottom"}
_ZOOM_ANNOTATIONS = [
    style.make_subplot_title("zoom"),
    style.make_subplot_title("in ") | _AT_UNIT_CIRCLE | {"xanchor": "right"},
    style.make_subplot_title(" out") | _AT_UNIT_CIRCLE | {"xanchor": "left"},
]


def plot_eigenvalues(
    analysis: Result | None,
    eigenvalues: Complex,
    leading: Complex,
    multipliers: Complex | None = None,
    stale_label: str = "",
) -> Figure:
    """Plot eigenvalues in the complex plane, and a zoom on the crossing in polar coordinates.

    If `eigenvalues` were computed at a different ε than the `leading` ones, `stale_label` names
    that ε, and they are drawn faintly.
    """
    max_modulus = np.abs(leading).max(initial=0)
    leading = leading[np.abs(leading) > 0.9 * min(1, max_modulus)]
    floquet = leading[:0] if multipliers is None else multipliers[np.abs(multipliers) > 0.01]
    tracks, zoom_tracks, zoom_axes = _make_track_traces(analysis)

    def make_markers(project: _Projection) -> list[Trace]:
        (x, y), (floquet_x, floquet_y) = project(leading), project(floquet)
        return [
            style.make_markers("Leading", x, y, *_EIGENVALUE_MARKER),
            style.make_markers("Floquet multipliers", floquet_x, floquet_y, *_FLOQUET_MARKER),
        ]

    name, color = "All", "$muted"
    if stale_label:
        name, color = f"Others, at {style.escape_label(stale_label)}", "$faint"
        eigenvalues = eigenvalues[len(leading) :]
    bulk = style.make_markers(name, *_to_cartesian(eigenvalues), color, "circle", 3.5)
    zoom = zoom_tracks + style.move_to_subplot(*make_markers(_to_polar))
    return style.make_figure(
        [UNIT_CIRCLE, bulk, *tracks, *make_markers(_to_cartesian), *zoom],
        **make_complex_axes(1.15 * max(1, np.ceil(2 * max_modulus - 0.2) / 2), 0.56),
        **(zoom_axes or _make_zoom_axes(leading)),
        annotations=_ZOOM_ANNOTATIONS,
        margin={"r": 66},
        meta={"provisional": analysis is None},
    )


def make_complex_axes(limit: float, width: float = 1) -> Attributes:
    """Return equally scaled axes to ±`limit`, in the left fraction `width` of the figure."""
    options: Attributes = {"constrain": "domain", "dtick": float(np.floor(limit)), "tickangle": 0}
    return {
        "xaxis": style.make_axis("Re μ", (-limit, limit), domain=[0, width], **options),
        "yaxis": style.make_axis("Im μ", (-limit, limit), scaleanchor="x", **options),
    }


@lru_cache(maxsize=2)  # every frame of a precomputed sweep has the same tracks
def _make_track_traces(analysis: Result | None) -> tuple[list[Trace], list[Trace], Attributes]:
    """Return the eigenvalue tracks over ε in the plane and in the zoom, and the zoom's axes."""
    tracks, floquet_tracks, crossing_tracks = [], [], []
    if analysis:
        branches = analysis.branches
        tracks = _select_tracks(branches.fixed_points, include_largest=True)
        if branches.crossings:
            critical = np.array([crossing.eigenvalue for crossing in branches.crossings])
            crossing_tracks = [t for t in tracks if np.nanmin(np.abs(t[:, None] - critical)) < 0.1]
        else:
            floquet_tracks = [t for cycle in branches.cycles for t in _select_tracks(cycle.branch)]

    def make_lines(project: _Projection) -> list[Trace]:
        x, y = project(_join_tracks(floquet_tracks))
        return [
            style.make_line("Trail", *project(_join_tracks(tracks)), _EIGENVALUE_LINE),
            style.make_line("Trail of the cycle", x, y, _FLOQUET_LINE, showlegend=False),
        ]

    unit_circle = style.make_guide("Unit circle", (1, 1), (-1, 1))
    zoomed = crossing_tracks or floquet_tracks or tracks
    axes = _make_zoom_axes(_join_tracks(zoomed)) if zoomed else {}
    zoom_traces = style.move_to_subplot(unit_circle, *make_lines(_to_polar))
    return make_lines(_to_cartesian), zoom_traces, axes


def _make_zoom_axes(values: Complex) -> Attributes:
    """Return polar axes that include `values`, with limits rounded so that they rarely change."""
    values = values[np.isfinite(values)]
    moduli, angles = _to_polar(values if len(values) else np.ones(1, complex))
    half_width = _round_up(1.1 * max(np.abs(moduli - 1).max(), 1e-4))
    step = _round_up(max(float(np.ptp(angles)) / 5, 0.002))
    x_range = max(0, 1 - half_width), 1 + half_width
    y_range = step * (np.floor(angles.min() / step) - 1), step * (np.ceil(angles.max() / step) + 1)
    tick_values = (1 + min(half_width, 1) * np.array([-0.8, 0.8])).round(9).tolist()
    ticks: Attributes = {"tickvals": tick_values, "tickformat": "~g", "tickangle": 0}
    return {
        "xaxis2": style.make_axis("|μ|", x_range, domain=[0.64, 1], anchor="y2", **ticks),
        "yaxis2": style.make_axis("angle θ/2π", y_range, anchor="x2", side="right", nticks=5),
    }


def plot_moduli(analysis: Result, parameter: float, true_values: list[float]) -> Figure:
    """Plot |μ| against ε for the largest eigenvalues and multipliers, and those closest to 1."""
    branches, x_title = analysis.branches, f"{analysis.labels.parameter_axis} (shaded: trained)"
    fixed_point = _compute_moduli([branches.fixed_points])
    cycles = _compute_moduli([] if branches.crossings else [c.branch for c in branches.cycles])
    moduli = np.append(fixed_point[1], cycles[1])
    y_range = style.pad_range(np.nanmin(moduli, initial=1), np.nanmax(moduli, initial=1))
    crossings = [t.parameter for t in analysis.transitions if t.kind != "crisis"]
    traces = [
        style.make_guide("|μ| = 1", analysis.bounds, (1, 1)),
        style.make_vlines("True transition", true_values, y_range, style.ACTUAL_LINE),
        style.make_line("Fixed point", *fixed_point, style.PREDICTED_LINE),
        style.make_line("Cycle", *cycles, _FLOQUET_LINE),
        style.make_markers("Crossing", crossings, np.ones(len(crossings)), *_EIGENVALUE_MARKER),
        style.make_cursor("ε", parameter, y_range),
    ]
    return style.make_figure(
        traces,
        xaxis=style.make_axis(x_title, analysis.bounds),
        yaxis=style.make_axis("|μ|", y_range),
        shapes=[style.make_training_shade(branches.training)],
    )


def _compute_moduli(branches: list[Branch | None]) -> tuple[Array, Array]:
    """Return ε and |μ| along the selected tracks of `branches`, separated by NaN."""
    parameters, moduli = [], []
    for branch in filter(None, branches):
        for track in _select_tracks(branch, include_largest=True):
            parameters.append(branch.parameters)
            moduli.append(np.abs(track))
    return style.join_with_gaps(parameters), style.join_with_gaps(moduli)


def _select_tracks(branch: Branch | None, *, include_largest: bool = False) -> list[Complex]:
    """Return up to six tracks closest to the unit circle, and optionally the largest at each ε."""
    if branch is None:
        return []
    moduli = np.abs(branch.eigenvalue_tracks)
    distances = np.nanmin(np.abs(moduli - 1), axis=0)
    indices = {int(i) for i in np.argsort(distances)[:6] if distances[i] <= distances.min() + 0.05}
    if include_largest:
        indices.update(np.nanargmax(moduli, axis=1).tolist())
    return [branch.eigenvalue_tracks[:, index] for index in sorted(indices)]


def _join_tracks(tracks: list[Complex]) -> Complex:
    gap = complex(np.nan, np.nan)
    return np.concatenate([np.empty(0, complex), *(np.append(track, gap) for track in tracks)])


def _round_up(value: float) -> float:
    """Round up to the series 1, 2, 5, 10, 20, ..."""
    steps = 10 ** np.floor(np.log10(value)) * np.array([1, 2, 5, 10])
    return float(steps[steps >= value][0])


def _to_cartesian(values: Complex) -> tuple[Array, Array]:
    return values.real, values.imag


def _to_polar(values: Complex) -> tuple[Array, Array]:
    return np.abs(values), np.abs(np.angle(values)) / (2 * np.pi)
