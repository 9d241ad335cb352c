"""The stored form of a forecast, and the report sections that are rendered from it.

The fields of `Findings`, and of every class in it, are a file format: changing one requires a new
`version`, unless it is a new field with a default.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, TypedDict, cast

import numpy as np
import pydantic

from parc_dash.arrays import Matrix
from parc_dash.dynamics.diagrams import BifurcationDiagram
from parc_dash.forecasting.backtesting import Backtest
from parc_dash.forecasting.preprocessing import select_training_data
from parc_dash.forecasting.results import Forecast
from parc_dash.inference.branches import follow_branches
from parc_dash.inference.diagram import compute_model_diagram
from parc_dash.inference.extrapolation import Z_90, Measurements
from parc_dash.inference.outcomes import Transition, tabulate_transitions
from parc_dash.io.reading import Reading
from parc_dash.models.model import Model
from parc_dash.plotting import style
from parc_dash.plotting.bifurcations import plot_diagram
from parc_dash.plotting.modes import ModalPlotData, ModeCurve
from parc_dash.plotting.style import Figure, Range, Trace
from parc_dash.recording import Labels

SECTION_TITLES = {
    "recovery": "Recovery at each value",
    "classical": "The classical estimate",
    "modes": "Decay rate and frequency of each mode",
    "poles": "Poles in the complex plane",
    "spectra": "Spectra",
    "learned": "The learned diagram",
    "backtest": "Backtest on held-out recordings",
    "held_out": "The prediction beside your held-out truth",
}
_PLACEHOLDERS = {
    "recovery": "No model measured how fast the system recovers.",
    "classical": "This cross-check needs a steady oscillation, or decays to a fixed point.",
    "modes": "No mode or tone was identified.",
    "poles": "No mode was identified.",
    "learned": "There is no diagram, because no nonlinear model explains the recordings.",
    "backtest": "No backtest could be run.",
    "held_out": "Hold out a recorded value, and the prediction appears here beside it.",
}
"""The text of a section that has no data."""
_NOT_STORED = "This result was stored without it. Delete the result and run it again to see this."
_STATUS_LABELS = {"transition": "Transition", "none": "No transition", "unreliable": "Unreliable"}


class ReportSection(TypedDict, total=False):
    """The content of one section, or of the matching dashboard panel. `rows[0]` is the header."""

    figure: Figure
    text: str
    rows: list[list[str]]


class ExtrapolatedQuantity(NamedTuple):
    """A quantity measured at the recorded parameter values, its fitted curve and its root."""

    quantity: str
    measured: Measurements
    curve: Measurements
    zero: float | None = None


@dataclass(frozen=True, eq=False)
class LearnedSweep:
    """A model's bifurcation diagram, with the recorded extrema to compare it with."""

    diagram: BifurcationDiagram
    training: list[float]
    recorded: Matrix
    """The 1% and 99% quantiles of the first variable, a row for each training value."""
    votes: list[float]
    """Each ensemble member's critical value."""
    elsewhere: tuple[float, ...] = ()
    """Training values whose recordings lie off the path through two parameters."""

    @classmethod
    def from_model(cls, model: Model, bounds: Range, votes: list[float]) -> Self:
        """Compute the diagram over `bounds`, and measure the second half of each recording."""
        model = replace(model, recordings=select_training_data(model.recordings))
        diagram = compute_model_diagram(model, follow_branches(model, bounds))
        training, recorded = model.training_values.tolist(), []
        for parameter in training:
            halves = [r.values[len(r) // 2 :, 0] for r in model.get_recordings_at(parameter)]
            recorded.append(np.quantile(np.concatenate(halves), [0.01, 0.99]))
        off_path = tuple(value for value in training if not model.is_training_value(value))
        return cls(diagram, training, np.array(recorded), votes, off_path)


class Findings(pydantic.BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """A forecast's result and the data of its figures, without the model."""

    version: Literal[2] = 2
    numbers: dict[str, Any]
    """The public JSON."""
    summary: str
    labels: Labels
    bounds: Range
    dt: float
    transitions: tuple[Transition, ...]
    guesses: tuple[Transition, ...]
    recovery: ExtrapolatedQuantity | None
    classical: ExtrapolatedQuantity | None
    sweep: LearnedSweep | None
    backtests: tuple[Backtest, ...]
    read_rows: list[list[str]]
    read_text: str
    held_out: tuple[Backtest, ...] = ()
    modal: ModalPlotData | None = None

    @classmethod
    def from_forecast(cls, result: Forecast, reading: Reading | None = None) -> Self:
        """Collect the data of every section, including a reliable model's bifurcation diagram."""
        recovery = classical = sweep = None
        if result.measured and result.learned:
            recovery = ExtrapolatedQuantity("recovery rate", result.measured, result.learned)
        if result.classical:
            indicator = result.classical.indicator
            parameters = (*result.bounds, *indicator.parameters)
            grid = np.linspace(min(parameters), max(parameters), 60)
            curve = result.classical.trend.compute_band(grid)
            quantity, measured = indicator.quantity, indicator.measurements
            classical = ExtrapolatedQuantity(quantity, measured, curve, result.classical_value)
        if result.model and result.status != "unreliable":
            votes = [vote.parameter for vote in result.evidence.votes]
            sweep = LearnedSweep.from_model(result.model, result.bounds, votes)
        read_notes = []
        if reading:
            read_notes = [reading.describe_columns(), *reading.describe_files(), *reading.notes]
        status = f"{_STATUS_LABELS[result.status]}."
        modes, tones = (tuple(map(ModeCurve.from_track, t)) for t in (result.modes, result.tones))
        return cls(
            numbers=result.as_dict(),
            summary=" ".join([status, result.reason, *result.advice, *result.notes]),
            labels=result.labels,
            bounds=result.bounds,
            dt=result.dt,
            transitions=result.transitions,
            guesses=result.guesses,
            recovery=recovery,
            classical=classical,
            sweep=sweep,
            backtests=_keep_first_runs(result.backtests),
            held_out=_keep_first_runs(result.held_out),
            modal=ModalPlotData(modes, tones, result.spectra),
            read_rows=reading.summarize() if reading else [],
            read_text=" ".join(read_notes),
        )

    def render_section(self, name: str) -> ReportSection:
        """Render the section "answer", "read" or one of `SECTION_TITLES`."""
        labels = self.labels
        if name == "answer":
            return {"text": self.summary, "rows": tabulate_transitions(self.transitions, labels)}
        if name == "read":
            return {"text": self.read_text, "rows": self.read_rows}
        if name == "recovery" and self.recovery:
            title = f"recovery rate (per {labels.time_unit or 'unit time'})"
            candidates = (*self.transitions, *self.guesses)
            text = "The state changes where the rate is zero."
            if np.median(self.recovery.measured.values) < 0:
                text += " It is negative where the system oscillates about an unstable point."
            figure = self._plot_extrapolation(self.recovery, title, candidates)
            return {"figure": figure, "text": text}
        if name == "classical" and self.classical:
            quantity, location = self.classical.quantity, "nowhere in the range"
            if self.classical.zero is not None:
                location = f"at {labels.format_parameter(self.classical.zero, 4)}"
            figure = self._plot_extrapolation(self.classical, quantity, ())
            return {"figure": figure, "text": f"The {quantity} falls to zero {location}."}
        if name in ("modes", "poles", "spectra"):
            return self._render_modal_section(name)
        if name == "learned" and self.sweep:
            return {"figure": self._plot_sweep(self.sweep)}
        if backtests := {"backtest": self.backtests, "held_out": self.held_out}.get(name):
            errors = " and ".join(f"{backtest.error:.1%}" for backtest in backtests)
            subject = "The errors are" if len(backtests) > 1 else "The error is"
            text = f"{subject} {errors} of the data's standard deviation."
            return {"figure": self._plot_backtests(backtests), "text": text}
        return {"text": _PLACEHOLDERS[name]}

    def _render_modal_section(self, name: str) -> ReportSection:
        if not (modal := self.modal):
            return {"text": _NOT_STORED}
        if name == "spectra":
            return {"figure": modal.plot_spectra(self.labels)}
        if name == "poles" and modal.modes:
            text = "A mode is unstable to the right of the dotted line."
            return {"figure": modal.plot_poles(self.labels), "text": text}
        if name == "modes" and (modal.modes or modal.tones):
            intervals = [transition.limits for transition in self.transitions]
            figure = modal.plot_trends(self.labels, self.bounds, intervals)
            return {"figure": figure, "text": "The error bars are 90% intervals."}
        return {"text": _PLACEHOLDERS[name]}

    def _plot_extrapolation(
        self, data: ExtrapolatedQuantity, title: str, transitions: Sequence[Transition]
    ) -> Figure:
        """Plot measurements with 90% error bars, and the fitted curve with its 90% band."""
        (x, y, errors), (grid, fit, fit_errors) = data.measured, data.curve
        errors, margin = Z_90 * errors, Z_90 * fit_errors
        extremes = np.append(y + errors * np.sign(y), 0)
        roots = [] if data.zero is None else [data.zero]
        x_range = style.pad_range(min(*self.bounds, *x), max(*self.bounds, *x), 0.03)
        y_range = style.pad_range(extremes.min(), extremes.max(), 0.25)
        bars = {"array": errors.tolist(), "color": "$training", "thickness": 1.5}
        measured = style.make_markers("Measured", x, y, "$training", "triangle-up", 9, error_y=bars)
        exports = style.make_export(x, y), style.make_export(x, errors, ", 90% error")
        traces = [
            *_make_interval_bands(transitions, y_range),
            style.make_guide("Zero", x_range, (0, 0)),
            style.make_band("90% band", grid, fit - margin, fit + margin, "$predicted-wash"),
            style.make_line("Fitted curve", grid, fit, style.PREDICTED_LINE),
            style.with_exports(measured, *exports),
            style.make_markers("Estimate", roots, np.zeros(len(roots)), "$third", "circle", 9),
        ]
        return style.make_figure(
            traces,
            xaxis=style.make_axis(self.labels.parameter_axis, x_range),
            yaxis=style.make_axis(title, y_range),
            shapes=[style.make_training_shade(x.tolist())],
        )

    def _plot_sweep(self, sweep: LearnedSweep) -> Figure:
        """Plot the learned diagram with the recorded extrema, the intervals and the votes."""
        training, recorded = sweep.training, sweep.recorded
        x_range = min(*self.bounds, *training), max(*self.bounds, *training)
        y_range = style.pad_range(recorded.min(), recorded.max(), 0.4)
        figure = plot_diagram(None, sweep.diagram, self.labels, 0, training, x_range, y_range)
        top = 0.95 * y_range[1] + 0.05 * y_range[0]
        x = np.where(np.isin(training, sweep.elsewhere), np.nan, training).repeat(2)
        figure["data"] += [
            style.make_markers("Recorded", x, recorded.ravel(), "$actual", "circle-open", 8),
            style.make_rug("Each model's answer", sweep.votes, top, "$third", "line-ns", 12),
            *_make_interval_bands(self.transitions, y_range),
        ]
        return figure

    def _plot_backtests(self, backtests: Sequence[Backtest]) -> Figure:
        """Plot a free run over the recording, in one subplot for each held-out parameter value."""
        labels, width = self.labels, 1.04 / len(backtests)
        traces, layout = [], {"yaxis": style.make_axis(labels.format_variable(0))}
        for index, backtest in enumerate(backtests):
            suffix = str(index + 1) if index else ""
            subplot = {"xaxis": f"x{suffix}", "showlegend": not index}
            actual, predicted = backtest.actual[0, :, 0], backtest.predicted[0, :, 0]
            times = self.dt * np.arange(1, len(actual) + 1)
            traces += [
                style.make_line("Recorded", times, actual, style.ACTUAL_LINE, **subplot),
                style.make_line("Predicted", times, predicted, style.PREDICTED_LINE, **subplot),
            ]
            title = f"{labels.time_axis}, {labels.format_parameter(backtest.parameter, 5)}"
            domain = [index * width, min(1, (index + 1) * width - 0.04)]
            layout[f"xaxis{suffix}"] = style.make_axis(title, domain=domain, nticks=4)
        return style.make_figure(traces, **layout)


class FindingsV1(pydantic.BaseModel, frozen=True):
    """Version 1 of the format, which stores its sections already rendered."""

    numbers: dict[str, Any]
    panels: dict[str, Any]

    def render_section(self, name: str) -> ReportSection:
        """Return a stored section."""
        return cast(ReportSection, self.panels.get(name) or {"text": _NOT_STORED})


FINDINGS_ADAPTER = pydantic.TypeAdapter[Findings | FindingsV1](Findings | FindingsV1)


def _keep_first_runs(backtests: tuple[Backtest, ...]) -> tuple[Backtest, ...]:
    return tuple(replace(b, actual=b.actual[:1], predicted=b.predicted[:1]) for b in backtests)


def _make_interval_bands(transitions: Sequence[Transition], y_range: Range) -> list[Trace]:
    intervals = [transition.interval for transition in transitions if transition.interval]
    return [style.make_interval_band("Transition's interval", x, y_range) for x in intervals]
