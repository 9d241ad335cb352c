"""Bifurcation diagrams, true and learned."""
# MERGED DOCSTRING: The plane of two parameters, with the boundary of the safe region.
# MERGED DOCSTRING: Runs on a ramp of ε, and the chance that they have tipped.

from collections.abc import Sequence

import numpy as np

from parc_dash.arrays import Array, Matrix
from parc_dash.dynamics.diagrams import BifurcationDiagram
from parc_dash.inference.boundary import Boundary
from parc_dash.inference.outcomes import KIND_NAMES
from parc_dash.plotting import style
from parc_dash.plotting.style import Figure, Trace
from parc_dash.plotting.trajectories import PERIODS_PER_BLOCK
from parc_dash.recording import Labels

_REGIME_MARKERS = {
    "fixed point": ("$muted", "line-ew"),
    "cycle": ("$third", "circle-open"),
    "torus": ("$fourth", "circle-open-dot"),
    "chaos": ("$fourth", "asterisk-open"),
    "collapse": ("$text", "x-thin"),
}


def plot_diagram(
    true: BifurcationDiagram | None,
    learned: BifurcationDiagram | None,
    regimes: Sequence[tuple[float, str]],
    *,
    variable: int,
    labels: Labels,
    bounds: tuple[float, float],
    training: Sequence[float],
    span: tuple[float, float],
    parameter: float | None = None,
    crises: Sequence[float] = (),
) -> Figure:
    """Lay the learned diagram over the true one. Stable branches are solid, unstable dotted."""
    traces = []
    if true:
        traces += _make_diagram_traces(true, "True", variable, style.ACTUAL_LINE, 4)
    if learned:
        traces += _make_diagram_traces(learned, "Learned", variable, style.PREDICTED_LINE, 2.2)
    height = span[1] - span[0]
    for regime, (colour, symbol) in _REGIME_MARKERS.items():
        if at := [value for value, found in regimes if found == regime]:
            row = span[1] - 0.035 * height
            traces.append(style.make_rug(regime.capitalize(), at, row, colour, symbol, 8))
    foot = span[0] + 0.03 * height
    traces.append(style.make_rug("Trained", training, foot, "$training", "triangle-up", 11))
    traces.append(style.make_vlines("Predicted crisis", crises, span, style.PREDICTED_LINE))
    if parameter is not None:
        traces.append(style.make_cursor("ε", parameter, span))
    return style.make_figure(
        traces,
        xaxis=style.make_axis(
            f"{style.escape_label(labels.parameter_axis)} (shaded: trained; the rest is extrapolated)",
            bounds,
        ),
        yaxis=style.make_axis(
            f"extremes of {style.escape_label(labels.format_variable(variable))}", span
        ),
        shapes=[make_training_shade(training)],
    )


def make_training_shade(training: Sequence[float]) -> Trace:
    """Return the shape that shades the range of the training values."""
    extent = {"x0": min(training), "x1": max(training), "yref": "paper", "y0": 0, "y1": 1}
    return {
        "type": "rect",
        "fillcolor": "$training-wash",
        "line": {"width": 0},
        "layer": "below",
    } | extent


def _make_diagram_traces(
    diagram: BifurcationDiagram, role: str, variable: int, look: Trace, size: float
) -> list[Trace]:
    solid, dotted = [np.empty((2, 0))], [np.empty((2, 0))]
    drawn = np.zeros(len(diagram.parameters), bool)
    for curve in diagram.curves:
        # An unstable stretch is drawn up to the stable points on either side of it.
        padded = np.pad(curve.stable, 1, mode="edge")
        unstable = ~(padded[:-2] & padded[1:-1] & padded[2:])
        for edge in (curve.low, curve.high)[: 1 + curve.is_cycle]:
            points = np.pad(
                [curve.parameters, edge[:, variable]], ((0, 0), (0, 1)), constant_values=np.nan
            )
            solid.append(np.where(np.append(curve.stable, True), points, np.nan))
            dotted.append(np.where(np.append(unstable, True), points, np.nan))
        # Where a stable branch is drawn, the simulated extremes add only their slow transients.
        if curve.stable.any() and not _has_dense_extrema(diagram, variable):
            stable = curve.parameters[curve.stable]
            margin = 0.02 * np.ptp(diagram.parameters) * curve.is_cycle
            drawn |= (diagram.parameters >= stable.min() - margin) & (
                diagram.parameters <= stable.max()
            )
    extrema = diagram.extrema[~drawn, :, variable]
    cloud = np.column_stack(
        [np.repeat(diagram.parameters[~drawn], extrema.shape[1]), extrema.ravel()]
    )
    cloud = cloud[np.isfinite(cloud[:, 1])]
    firm, shaky = (style.split_xy(np.hstack(each).T) for each in (solid, dotted))

    thin = look | {"dash": "dot", "width": look["width"] * 0.5}
    simulated = style.make_markers(
        f"{role}, simulated",
        *style.split_xy(cloud),
        look["color"],
        "circle",
        size,
        hoverinfo="skip",
    )
    return [
        style.make_line(role, *firm, look),
        style.make_line(f"{role}, unstable", *shaky, thin, opacity=0.5),
        simulated,
    ]


def _has_dense_extrema(diagram: BifurcationDiagram, variable: int) -> bool:
    """Tell whether the extremes mostly fill a band, as chaos beside a stable point does."""
    extrema = np.sort(diagram.extrema[:, :, variable], axis=1)
    gaps = np.nan_to_num(np.diff(extrema, axis=1))
    filled = gaps.max(axis=1) < 0.6 * gaps.sum(axis=1)
    return bool((filled & (gaps.sum(axis=1) > 0.3 * gaps.sum(axis=1).max())).mean() > 0.7)


def plot_boundary(
    points: Matrix, ranges: Matrix, labels: Labels, boundary: Boundary | None,
    truth: Sequence[Matrix] = (), chosen: tuple[float, float] | None = None,
) -> Figure:  # fmt: skip
    """Draw the training points, and over the true curves the learned ones with their bands."""
    curves = list(boundary or ())
    rings = [np.vstack([each.inner, each.outer[::-1], each.inner[:1]]) for each in curves]
    shade: Trace = {"fill": "toself", "fillcolor": "$predicted-wash", "hoverinfo": "skip"}
    traces = [
        style.make_line("True", *_join_curves(truth), style.ACTUAL_LINE),
        style.make_line("90% band", *_join_curves(rings), {"width": 0}, **shade),
        style.make_markers("Trained", *style.split_xy(points), "$training", "triangle-up", 9),
    ]
    for kind in dict.fromkeys(each.kind for each in curves):
        own = _join_curves([each.points for each in curves if each.kind == kind])
        look = style.PREDICTED_LINE | {"dash": "6px,3px" if kind == curves[0].kind else "solid"}
        traces.append(style.make_line(f"Learned {KIND_NAMES[kind]}", *own, look))
    if boundary is not None and boundary.learned:
        reach = boundary.reach
        if ((reach > ranges[:, 0]) & (reach < ranges[:, 1])).all(axis=1).any():
            traces.append(
                style.make_line("Limit of trust", *style.split_xy(reach), style.GUIDE_LINE)
            )
    if chosen:
        traces += _make_crosshair(chosen, ranges)
    first, second = (style.escape_label(str(each)) for each in labels.parameters)
    return style.make_figure(
        traces,
        xaxis=style.make_axis(first, ranges[0]),
        yaxis=style.make_axis(second, ranges[1]),
        **({"dragmode": False} if chosen else {}),
    )


def _make_crosshair(chosen: tuple[float, float], ranges: Matrix) -> list[Trace]:
    first, second = chosen
    upright = style.make_cursor("ε", first, ranges[1])
    level = style.make_guide("Chosen", ranges[0], (second, second)) | {"line": upright["line"]}
    dot = style.make_markers(
        "Chosen", [first], [second], "$text", "circle", 12, meta={"resting": True}
    )
    return [upright, level, dot]


def _join_curves(parts: Sequence[Matrix]) -> tuple[Array, Array]:
    gap = np.full((1, 2), np.nan)
    return style.split_xy(np.vstack([gap, *(row for each in parts for row in (each, gap))]))


_MAX_ENVELOPE_BLOCKS = 80
_RAMP_STYLES = {"Actual": style.ACTUAL_LINE, "Predicted": style.PREDICTED_LINE}
_TRANSITION_LINE = {"color": "$third", "width": 1.5, "dash": "dot"}


def plot_ramp(
    parameters: Array, runs: dict[str, Array], critical: Sequence[float], name: str,
    span: tuple[float, float], labels: Labels, turn: float,
) -> Figure:  # fmt: skip
    """Draw the highest and lowest values of each run, (2, steps), on the way there and back."""
    traces: list[Trace] = []
    for leg, path in enumerate((parameters, parameters[::-1])):
        count = int(np.clip(len(path) / (PERIODS_PER_BLOCK * turn + 1), 4, _MAX_ENVELOPE_BLOCKS))
        starts = np.arange(count) * len(path) // count
        middles = np.add.reduceat(path, starts) / np.diff(starts, append=len(path))
        own = [_make_transition_lines(critical, span)]
        for role, values in runs.items():
            edges = [edge.reduceat(values[leg], starts) for edge in (np.maximum, np.minimum)]
            x, y = (
                np.insert(np.ravel(each), len(starts), np.nan) for each in ([middles] * 2, edges)
            )
            own.append(style.make_line(role + ", back" * leg, x, y, _RAMP_STYLES[role]))
        traces += style.move_to_subplot(own, own_y=False) if leg else own
    title, ends = style.escape_label(labels.parameter_axis), parameters[[0, -1]]
    return style.make_figure(
        traces,
        xaxis=style.make_axis(f"{title}: there →", ends, domain=[0, 0.45], nticks=5),
        xaxis2=style.make_axis(f"{title}: and back →", ends[::-1], domain=[0.55, 1], nticks=5),
        yaxis=style.make_axis(style.escape_label(name), span),
    )


def plot_tipping_probability(
    parameters: Array, chances: dict[str, Array], critical: Sequence[float], labels: Labels
) -> Figure:
    """Draw the share of runs that have tipped against ε, in the order of time."""
    rows, span = slice(None, None, 1 + len(parameters) // 400), (-0.03, 1.03)
    traces = [
        style.make_line(k, parameters[rows], each[rows], _RAMP_STYLES[k])
        for k, each in chances.items()
    ]
    return style.make_figure(
        [_make_transition_lines(critical, span), *traces],
        xaxis=style.make_axis(
            f"{style.escape_label(labels.parameter_axis)} →", parameters[[0, -1]]
        ),
        yaxis=style.make_axis("share that has tipped", span),
    )


def _make_transition_lines(critical: Sequence[float], span: tuple[float, float]) -> Trace:
    return style.make_vlines("Transition", critical, span, _TRANSITION_LINE)
