"""Results over many reservoirs: critical values, crossing angles and survival."""
# MERGED DOCSTRING: The validation score over two settings.

from collections.abc import Sequence

import numpy as np

from parc_dash.arrays import Array
from parc_dash.dynamics.crises import EscapeTimes
from parc_dash.forecasting.model_selection import ScoreMap
from parc_dash.inference.results import CrisisSearch
from parc_dash.inference.robustness import SeedResult
from parc_dash.plotting import style
from parc_dash.plotting.style import Figure
from parc_dash.recording import Labels
from parc_dash.systems.built_in import KnownTransition

_MAX_SURVIVAL_FOR_LIFETIME = 0.9
"""Where more orbits than this survive, the few others give no lifetime worth showing."""


def plot_ensemble(
    members: Sequence[SeedResult], known: Sequence[KnownTransition], dt: float, labels: Labels
) -> Figure:
    """Draw each reservoir's critical values and crossing angles against its seed."""
    found = [(each.seed, transition) for each in members for transition in each.transitions]
    seeds = [seed for seed, _ in found]
    angles = [(transition.frequency or np.nan) * dt for _, transition in found]
    span = (min(each.seed for each in members) - 1, max(each.seed for each in members) + 1)
    true_angles = [each.frequency * dt for each in known if each.frequency]
    values = [transition.parameter for _, transition in found]
    traces = [
        style.make_vlines("True", [each.parameter for each in known], span, style.ACTUAL_LINE),
        style.make_markers("One reservoir", values, seeds, "$predicted", "circle", 7),
        *style.move_to_subplot(
            [
                style.make_vlines("True angle", true_angles, span, style.ACTUAL_LINE),
                style.make_markers("Crossing angle", angles, seeds, "$predicted", "circle", 7),
            ],
            own_y=False,
        ),
    ]
    widest = np.nanmax([*angles, *true_angles, 1e-3])
    return style.make_figure(
        traces,
        xaxis=style.make_axis(
            f"critical value of {style.escape_label(labels.parameter_axis)}",
            domain=[0, 0.6],
            nticks=4,
        ),
        xaxis2=style.make_axis("θ/2π per step", (0, 1.3 * widest), domain=[0.66, 1], nticks=4),
        yaxis=style.make_axis("seed", span),
    )


def describe_ensemble(members: Sequence[SeedResult], dt: float) -> str:
    """Say how many reservoirs failed and how closely the others agree."""
    failures = [each.failure for each in members if each.failure]
    text = f"{len(failures)} of {len(members)} reservoirs give no critical value"
    reasons = ", ".join(f"{failures.count(each)} {each}" for each in sorted(set(failures)))
    text += f" ({reasons})."
    if not failures:
        text = f"{len(members)} of {len(members)} reservoirs give a critical value."
    nearest = [each.transitions[0] for each in members if each.transitions]
    if nearest:
        low, median, high = np.quantile([each.parameter for each in nearest], [0, 0.5, 1])
        text += f" Median {median:.7g}, from {low:.7g} to {high:.7g}."
        angles = [
            min(t.frequency or np.inf for t in each.transitions)
            for each in members
            if each.transitions
        ]
        if np.isfinite(angles).all():
            ends = dict.fromkeys(f"{end(angles) * dt:.5f}" for end in (min, max))
            text += f" The angle θ/2π is {' to '.join(ends)} per step."
    return text


def plot_survival(
    searches: Sequence[CrisisSearch], known: Sequence[float], dt: float, labels: Labels
) -> Figure:
    """Draw the share of orbits that stay chaotic, and the mean lifetime of those that do not."""
    fates = EscapeTimes.concatenate([search.escapes for search in searches])
    values = [value for search in searches for value in search.critical_values if value is not None]
    searched = np.concatenate([fates.parameters, known, values])
    bounds = style.pad_range(searched.min(), searched.max(), 0.02)
    # One edge lies on the crisis, so that no bin mixes its two sides.
    edges = np.median(values or searched) + np.ptp(bounds) * np.arange(-16, 17) / 16
    middles = (edges[1:] + edges[:-1]) / 2
    survival, lifetime = fates.compute_binned_statistics(edges)
    lifetime[survival > _MAX_SURVIVAL_FOR_LIFETIME] = np.nan
    seen, span = np.isfinite(survival), (-0.1, 1.1)
    traces = [
        style.make_vlines("True crisis", known, span, style.ACTUAL_LINE),
        style.make_line("Survival", middles[seen], survival[seen], style.PREDICTED_LINE),
        style.make_rug("Each reservoir's crisis", values, -0.05, "$predicted", "line-ns", 10),
        style.make_markers(
            "Estimated lifetime", middles, lifetime * dt, "$third", "diamond", 7, yaxis="y2"
        ),
    ]
    return style.make_figure(
        traces,
        xaxis=style.make_axis(style.escape_label(labels.parameter_axis), bounds),
        yaxis=style.make_axis("share still chaotic", span),
        yaxis2=style.make_axis(
            f"lifetime ({style.escape_label(labels.time_unit) or 'time'})",
            log=True,
            overlaying="y",
            side="right",
            showgrid=False,
            dtick="D2",
            minorloglabels="complete",
        ),
        margin={"r": 60},
    )


def plot_score_map(result: ScoreMap) -> Figure:
    """Draw a cell for each pair of values, and mark the best and the current ones."""
    knobs, scores = result.settings.get_field_specs(), result.scores
    x, y = _compute_cell_edges(result.x), _compute_cell_edges(result.y)
    cells = {
        "type": "heatmap",
        "name": "Score",
        "x": x.tolist(),
        "y": y.tolist(),
        "z": [[None if np.isnan(z) else z for z in row] for row in scores.round(3).tolist()],
        "colorscale": [[0, "$cold"], [1, "$neutral"]],
        "colorbar": {
            "title": {"text": "score (lower is better)", "side": "right"},
            "thickness": 10,
        },
        "hovertemplate": "%{z}<extra></extra>",
    }
    rows, columns = np.nonzero(scores == np.fmin.reduce(scores, axis=None))
    here = ([getattr(result.settings, name) or np.nan] for name in result.names)
    across, up = (
        style.make_axis(knobs[name].label, edges[[0, -1]], log=True, exponentformat="power")
        for name, edges in zip(result.names, (x, y), strict=True)
    )
    best = style.make_markers("Best", result.x[columns], result.y[rows], "$predicted", "star", 12)
    current = style.make_markers("Current", next(here), next(here), "$text", "circle-open", 12)
    return style.make_figure([cells, best, current], xaxis=across, yaxis=up)


def _compute_cell_edges(centres: Array) -> Array:
    padded = np.pad(np.log(centres), 1, "reflect", reflect_type="odd")
    return np.array(np.exp((padded[1:] + padded[:-1]) / 2))
