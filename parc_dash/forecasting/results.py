"""The result of a forecast, with its text and JSON forms."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from parc_dash.display import Plottable, render_html
from parc_dash.dynamics.spectra import StackedSpectra
from parc_dash.forecasting.backtesting import Backtest
from parc_dash.inference.extrapolation import Measurements
from parc_dash.inference.outcomes import KIND_NAMES, DiagnosticCode, tabulate_transitions
from parc_dash.inference.results import Baseline, Result, Segment
from parc_dash.models.modal.modes import ModalModel, ModeTrack
from parc_dash.models.model import Model

_ADVISED_VALUE_COUNT = 5
_CAUSES_WITH_ADVICE = {
    DiagnosticCode.TWO_VALUES, DiagnosticCode.EMPTY_BAND, DiagnosticCode.BEFORE_RANGE,
    DiagnosticCode.OUT_OF_REACH, DiagnosticCode.BEHIND, DiagnosticCode.BREAKDOWN,
}  # fmt: skip
"""Causes that other recordings at the same values would not remove."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecast(Result, Plottable):
    """A `Result`, with the model and the measurements behind it."""

    dt: float
    """The time step after any resampling: that of the model and the backtests."""
    modal_model: ModalModel
    spectra: StackedSpectra
    frequency_band: tuple[float, float] | None = None
    model: Model | None = None
    """The primary nonlinear model, with the untruncated recordings. None if the recordings have too
    many modes for one, or if none passed validation."""
    backtests: tuple[Backtest, ...] = ()
    """Backtests at the lowest and the highest values of ε, each left out of the fit in turn."""
    notes: tuple[str, ...] = ()
    """The preprocessing steps that were applied, in words."""
    held_out: tuple[Backtest, ...] = ()
    """Backtests on the recordings that the caller held out."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """The version, the seed, the settings and a hash of the input."""

    def _repr_html_(self) -> str:
        rows = tabulate_transitions(self.transitions, self.labels)
        return render_html(f"{self.status}: {self.reason}", rows, [*self.advice, *self.notes])

    @property
    def reason(self) -> str:
        """The answer in words, or the diagnostics if the status is `unreliable`."""
        if self.transitions:
            phrases = (f"a {KIND_NAMES[t.kind]} near {t.value_text}" for t in self.transitions)
            caveat = " The rest of the range is uncertain." if self.doubts else ""
            return f"The recordings point to {' and '.join(phrases)}.{caveat}"
        if self.doubts:
            return super().reason
        range_text = self.labels.format_range(*self.bounds)
        if self.frequency_band:
            low, high = map(self.labels.format_frequency, self.frequency_band)
            range_text += f", at frequencies from {low} to {high}"
        return f"The recorded channels show no approach to a transition from {range_text}."

    @property
    def modes(self) -> tuple[ModeTrack, ...]:
        """Each mode's frequencies, decay rates and shapes, in ascending order of frequency."""
        return self.modal_model.modes

    @property
    def tones(self) -> tuple[ModeTrack, ...]:
        """The spectral lines with no measurable damping, such as hum or a limit cycle."""
        return self.modal_model.tones

    @property
    def classical(self) -> Baseline | None:
        """The extrapolation of one mode's margin or of an amplitude, `evidence.baseline`."""
        return self.evidence.baseline

    @property
    def classical_value(self) -> float | None:
        """The classical estimate of the critical value, if it lies in the range."""
        zero = self.classical.zero if self.classical else None
        return zero if zero is not None and self.bounds[0] <= zero <= self.bounds[1] else None

    @property
    def measured(self) -> Measurements | None:
        """The recovery rate at each recorded value, from its own recordings."""
        segment = self._critical_segment
        return segment.decay_rates[0] if segment and segment.decay_rates else None

    @property
    def learned(self) -> Measurements | None:
        """The recovery rate along the model's branch, from the data towards the transition."""
        segment = self._critical_segment
        return segment.decay_rates[1] if segment and segment.decay_rates else None

    @property
    def next_value(self) -> float | None:
        """The value of ε to record next: halfway from the data to the end of `safe`."""
        if not (self._critical_segment and self.safe and (self.transitions or self.guesses)):
            return None
        side = self._critical_segment.interval
        return (side.edge + self.safe[side.direction > 0]) / 2

    @property
    def _critical_segment(self) -> Segment | None:
        """The outer segment of the first transition or guess, or else of the lowest decay rate."""
        estimates = [event.parameter for event in (*self.transitions, *self.guesses)]

        def rank(segment: Segment) -> float:
            if estimates:
                return -segment.interval.get_distance(estimates[0])
            return float(segment.decay_rates[0].values[0]) if segment.decay_rates else np.inf

        return min((s for s in self.evidence.segments if not s.is_interior), key=rank, default=None)

    @property
    def advice(self) -> list[str]:
        """Sentences on the best guess, the safe range, and where to record next."""
        labels, sentences = self.labels, []
        low, high = self.bounds
        digits = 3 + max(1, int(np.ceil(np.log10(max(abs(low), abs(high)) / (high - low)))))
        if self.guesses and not self.transitions:
            guess = self.guesses[0]
            sentences.append(
                f"The best guess, not to be relied on, is a {KIND_NAMES[guess.kind]} near "
                f"{guess.value_text} ({guess.interval_text})."
            )
        if self.safe and self.status != "none":
            sentences.append(
                f"The recorded state lasts at least from {labels.format_range(*self.safe, digits)}."
            )
        if self.next_value is not None:
            is_recorded = self.next_value in self.evidence.branches.training
            action = "Record more" if is_recorded else "Record next"
            sentences.append(f"{action} at {labels.format_parameter(self.next_value, digits)}.")
        return [*sentences, *self._suggest_recordings()]

    def _suggest_recordings(self) -> Iterator[str]:
        """Yield what would resolve an unreliable result, apart from what was recorded already."""
        causes, modal = {doubt.cause for doubt in self.doubts}, self.modal_model
        if self.status != "unreliable" or causes <= _CAUSES_WITH_ADVICE:
            return
        if DiagnosticCode.ONLY_NOISE in causes:
            yield "Excite the system more strongly, or sample it faster."
        elif modal.has_ring_downs and DiagnosticCode.AMBIGUOUS_KIND in causes:
            yield "Larger disturbances, in both directions, would show the kind of transition."
        elif modal.has_ring_downs:
            yield "Repeat the ring-downs at each value, to average out their scatter."
        elif DiagnosticCode.STEADY_STATE in causes:
            yield "Ring-downs after a small disturbance at each value would show its stability."
        elif modal.is_linear and not modal.cycle:
            yield "Record for longer, or record ring-downs, which give more precise decay rates."
        if len(modal.parameters) < _ADVISED_VALUE_COUNT:
            name, count = self.labels.parameter, _ADVISED_VALUE_COUNT
            yield f"{count} or more values of {name} would show how the trend bends."
        if len(modal.modes) > 1 and modal.modes[0].shapes.shape[1] == 1:
            yield "A second sensor would help to separate the modes."

    def as_dict(self) -> dict[str, Any]:
        """Return the result in a JSON-serialisable form."""
        classical = self.classical
        return {
            "status": self.status,
            "reason": self.reason,
            "doubts": [doubt.cause.name.lower() for doubt in self.doubts],
            "range": self.bounds,
            "transitions": [transition.as_dict() for transition in self.transitions],
            "guesses": [guess.as_dict() for guess in self.guesses],
            "modes": [mode.as_dict() for mode in self.modes],
            "tones": [tone.as_dict() for tone in self.tones],
            "frequency_band": self.frequency_band,
            "advice": self.advice,
            "safe": self.safe,
            "next_value": self.next_value,
            "recovery": [
                dict(zip(("parameter", "rate", "error"), row, strict=True))
                for row in sorted(np.transpose(self.measured or []).tolist())
            ],
            "classical": classical
            and {"quantity": classical.indicator.quantity, "parameter": self.classical_value},
            "backtests": [{"parameter": b.parameter, "error": b.error} for b in self.backtests],
            "held_out": [{"parameter": b.parameter, "error": b.error} for b in self.held_out],
            "provenance": dict(self.provenance),
            "votes": [{"kind": v.kind, "parameter": v.parameter} for v in self.evidence.votes],
            "reservoir": self.model and self.model.settings.kind.name,
            "settings": self.model and dict(self.model.settings),
            "notes": self.notes,
            "labels": asdict(self.labels),
        }

    def __str__(self) -> str:
        lines = [f"{self.status}: {self.reason}", *map(str, self.transitions)]
        if self.classical and self.classical_value is not None:
            quantity = self.classical.indicator.quantity
            value = self.labels.format_parameter(self.classical_value)
            lines.append(f"Classical estimate, from the {quantity}: {value}")
        lines += [f"Mode at {mode.describe(self.labels)}" for mode in self.modes]
        lines += [f"Tone at {tone.describe(self.labels)}" for tone in self.tones]
        for backtest in self.held_out:
            value = self.labels.format_parameter(backtest.parameter)
            lines.append(
                f"Held out at {value}: error {backtest.error:.1%} of the standard deviation"
            )
        return "\n  ".join([*lines, *self.advice, *self.notes])
