"""The page's figures as Plotly's own objects, for `.plot()`."""

import base64
import re
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import plotly.graph_objects as go

from parc_dash.api import find_boundary, find_transitions
from parc_dash.datasets.comparison import Comparison, compare_runs
from parc_dash.datasets.exact_model import compute_true_diagram
from parc_dash.early_warning.results import Watch
from parc_dash.exceptions import ParcError, check_number
from parc_dash.forecasting.model_selection import ScoreMap
from parc_dash.forecasting.results import Forecast
from parc_dash.inference.boundary import Boundary
from parc_dash.inference.results import Transitions
from parc_dash.inference.signals import DataScales
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel
from parc_dash.models.scan_results import RadiusScan
from parc_dash.plotting import drift, eigenvalues, ensembles, lyapunov, trajectories
from parc_dash.plotting.bifurcations import plot_boundary, plot_diagram
from parc_dash.plotting.ensembles import plot_score_map
from parc_dash.plotting.findings import SECTION_TITLES, Findings
from parc_dash.plotting.markup import ASSETS_DIRECTORY
from parc_dash.plotting.style import COLUMN_SIZES, PRINT_SCALE, Figure
from parc_dash.plotting.trajectories import compute_axis_range, plot_series, plot_spectrum
from parc_dash.systems.system import System

_LEGEND_ENTRY_WIDTH = 160
"""Pixels for one entry of a legend in print, so that a single column has two in a row."""


def plot_result(
    result: object, panel: str | None, column: str | None = None, **options: Any
) -> go.Figure:
    """Return a result's figure of that name, or its first."""
    if column is not None and column not in COLUMN_SIZES:
        raise ParcError(f"column must be {' or '.join(COLUMN_SIZES)}, not {column!r}.")
    if isinstance(result, Forecast):
        return _to_plotly_figure(_plot_forecast(result, panel, **options), column)
    figures: dict[str, Callable[[], Figure]]
    if isinstance(result, Model | Transitions):
        figures = _ModelFigures(result, **options).by_name()
    elif isinstance(result, Boundary | PlaneModel):
        figures = {"plane": partial(_plot_plane, result, **options)}
    elif isinstance(result, Watch):
        figures = _list_watch_figures(result, **options)
    elif isinstance(result, RadiusScan):
        figures = {"curve": lambda: lyapunov.plot_exponent_scan([result], None, 100, np.nan, None)}
    else:
        assert isinstance(result, ScoreMap)
        figures = {"scores": lambda: plot_score_map(result)}
    return _to_plotly_figure(
        figures[_check_figure_name(panel or next(iter(figures)), list(figures))](), column
    )


def _check_figure_name(panel: str, names: list[str]) -> str:
    if panel not in names:
        raise ParcError(f"There is no figure {panel!r}; choose from {', '.join(names)}.")
    return panel


def _plot_forecast(result: Forecast, panel: str | None) -> Figure:
    findings = Findings.from_forecast(result)
    sections = [
        findings.render_section(k)
        for k in ([_check_figure_name(panel, list(SECTION_TITLES))] if panel else SECTION_TITLES)
    ]
    if figure := next((each["figure"] for each in sections if "figure" in each), None):
        return figure
    raise ParcError(sections[0]["text"] if panel else f"There is nothing to draw. {result.reason}")


def _plot_plane(result: Boundary | PlaneModel) -> Figure:
    if isinstance(result, PlaneModel):
        result = find_boundary(result, *result.region.extended_bounds)
    return plot_boundary(result.model.region.points, result.ranges, result.labels, result)


def _list_watch_figures(
    result: Watch, time: float | None = None
) -> dict[str, Callable[[], Figure]]:
    chart = drift.DriftPlotData.from_watch(result)
    share = 1 if time is None else min(1, check_number(time, "time") / chart.timeline.duration)
    figures = list(drift.PLOT_FUNCTIONS.items())[: None if chart.track else 1]
    return {name: partial(draw, chart, share) for name, draw in figures}


class _ModelFigures:
    """The main page's panels. Each computes only what it shows."""

    def __init__(
        self,
        result: Model | Transitions,
        parameter: float | None = None,
        bounds: tuple[float, float] | None = None,
        variable: int | str = 0,
        truth: System | None = None,
    ) -> None:
        self.model = model = result if isinstance(result, Model) else result.model
        self.frame, self.truth = DataScales.from_recordings(model.recordings), truth
        first, last = model.training_values[[0, -1]].tolist()
        wide = truth.definition.range if truth else (2 * first - last, 2 * last - first)
        self.bounds, self.parameter = (
            bounds or wide,
            check_number(last if parameter is None else parameter, "parameter"),
        )
        if isinstance(result, Transitions) and not bounds:
            self.answer = result
        count = len(model.channel_scales)
        names: list[object] = [model.labels.get_quantity(each).name for each in range(count)]
        if variable not in (*names, *range(count)):
            raise ParcError(f"variable must be one of {names}, or its index.")
        self.variable = names.index(variable) if isinstance(variable, str) else variable
        self.names = tuple(map(model.labels.format_variable, range(count)))
        if truth and (len(truth.variables), truth.dt) != (count, model.dt):
            raise ParcError("truth must have the variables and the time step of the recordings.")

    def by_name(self) -> dict[str, Callable[[], Figure]]:
        frame, variable = self.frame, self.variable
        return {
            "diagram": self.diagram,
            "series": lambda: plot_series(self.runs, frame, variable, self.names[variable]),
            "eigenvalues": self.eigenvalues,
            "spectrum": lambda: plot_spectrum(self.runs, frame, variable),
            "phase": lambda: trajectories.plot_phase_portrait(
                self.runs, frame, variable, self.names
            ),
            "modulus": lambda: eigenvalues.plot_moduli(self.answer.result, self.parameter, []),
            "survival": self.survival,
        }

    @cached_property
    def answer(self) -> Transitions:
        return find_transitions(self.model, self.bounds)

    @cached_property
    def runs(self) -> Comparison:
        return compare_runs(self.model, self.truth, self.parameter, self.frame.run_steps)

    def diagram(self) -> Figure:
        model, bounds, variable = self.model, self.answer.result.bounds, self.variable
        learned = self.answer.diagram
        true = compute_true_diagram(self.truth, bounds, model.recordings) if self.truth else None
        return plot_diagram(
            true, learned, (), variable=variable, labels=model.labels, bounds=bounds,
            training=model.training_values.tolist(),
            span=compute_axis_range(self.frame, variable, true.extrema[..., variable] if true else ()),
            crises=[each.parameter for each in self.answer if each.kind == "crisis"],
        )  # fmt: skip

    def eigenvalues(self) -> Figure:
        everything, none = self.model.eigenvalues(self.parameter), np.empty(0, complex)
        leading = self.runs.eigenvalues
        return eigenvalues.plot_eigenvalues(self.answer.result, everything, leading, none, "")

    def survival(self) -> Figure:
        if not (verdicts := self.answer.result.evidence.crisis_searches):
            raise ParcError("This model is not chaotic at its training values.")
        return ensembles.plot_survival(verdicts, [], self.model.dt, self.model.labels)


def _to_plotly_figure(figure: Figure, column: str | None) -> go.Figure:
    scale = PRINT_SCALE if column else 1
    traces = [_resolve_values(each, scale) for each in figure["data"]]
    shown = [each for each in traces if np.isfinite(each["x"]).any()]
    result = go.Figure(shown, _resolve_values(figure["layout"], 1))
    result.update_layout(
        template="simple_white",
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        margin={side: size * scale for side, size in {"l": 56, "r": 16, "t": 16, "b": 44}.items()},
        font_size=13 * scale,
    )
    if column:
        result.update_layout(width=COLUMN_SIZES[column][0], height=COLUMN_SIZES[column][1])
        result.update_legends(
            entrywidth=_LEGEND_ENTRY_WIDTH / COLUMN_SIZES[column][0], entrywidthmode="fraction"
        )
    return result


def _resolve_values(value: Any, scale: float, key: str = "") -> Any:
    """Copy part of a figure with its arrays decoded, its colours looked up and its lines scaled."""
    if isinstance(value, str) and value.startswith("$") and "color" in key:
        return _load_palette()[value[1:]]
    if isinstance(value, list | tuple):
        return [_resolve_values(each, scale, key) for each in value]
    if not isinstance(value, dict):
        return value * scale if key in ("width", "size") else value
    if "bdata" in value:
        return np.frombuffer(base64.b64decode(value["bdata"]), f"<{value['dtype']}").astype(float)
    return {k: _resolve_values(each, scale, k) for k, each in value.items() if k != "meta"}


@cache
def _load_palette() -> dict[str, str]:
    light = (ASSETS_DIRECTORY / "palette.css").read_text("utf-8").partition("}")[0]
    return dict(re.findall(r"--([\w-]+): ([^;]+);", light))
