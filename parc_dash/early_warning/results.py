"""The result of `watch`, and the decision on it from the evidence of each variable."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Literal

import numpy as np

from parc_dash.arrays import Array
from parc_dash.display import Plottable, render_html
from parc_dash.early_warning.detrending import (
    MIN_PAIR_COUNT,
    MIN_SEASON_CYCLES,
    can_detrend,
)
from parc_dash.early_warning.surrogates import SlowingEvidence, WatchKind, analyze_variable
from parc_dash.early_warning.tracking import (
    EigenvalueSnapshot,
    RollingIndicators,
    compute_rolling_indicators,
    track_eigenvalues,
)
from parc_dash.inference.outcomes import KIND_NAMES
from parc_dash.io.timeline import Timeline
from parc_dash.threads import limit_blas_threads

_FALSE_ALARM_RATE = 0.02
"""The fraction of series with constant eigenvalues that get a warning."""
_MIN_SAMPLES = 60
_MIN_MARGIN_LOSS = 0.15
"""The fraction of its distance from the unit circle that an eigenvalue must lose for a warning."""
_MAX_RELATIVE_ERROR = 0.65
"""The relative error of that loss at which a loss of 80% is missed half the time."""
_MIN_DECAY_TIMES = 8
"""A series of fewer decay times cannot show whether a disturbance decays at all."""
_WINDOW_FRACTION = 0.25
"""The window of the classical indicators, as a fraction of the series."""
_KIND_DESCRIPTIONS: dict[WatchKind, str] = {
    "fold": "+1, the way to a fold: a jump to another level",
    "flip": "−1, the way to a flip: high and low values in alternation",
    "neimark-sacker": "the unit circle with its conjugate, the way to a Hopf bifurcation: an "
    "oscillation with a period of about {period}",
}


class WatchOutcome(Enum):
    """The verdict on a series. Each value is a message template."""

    SLOWING = "Warning: recovery is slowing. An eigenvalue heads for {description}."
    STEADY = "Calm: recovery does not measurably slow."
    SLIGHT = "Calm: recovery slows a little, but too little to point to a transition."
    TOO_SHORT = (
        "Unreliable: {samples:,} samples are too few to tell whether recovery slows. At this time "
        "step it takes about {needed:,}."
    )
    NO_RECOVERY = (
        "Unreliable: in these {samples:,} samples a disturbance is not seen to fade, as in a "
        "random walk or a lasting oscillation. If it fades at all, that takes over "
        "{needed:,} to see."
    )
    NO_NOISE = "Unreliable: the series has no fluctuations about its trend to measure recovery by."
    NO_NEIGHBOURS = "Unreliable: too few samples follow one another without a gap between."


@dataclass(frozen=True, eq=False)
class Watch(Plottable):
    """Whether one series drifts towards a transition. Print it to read the answer."""

    outcome: WatchOutcome
    timeline: Timeline = field(repr=False)
    variable: int = 0
    """The index of the variable that slows most significantly. The other fields describe it."""
    evidence: SlowingEvidence | None = field(default=None, repr=False)
    p_value: float = 1
    """The fraction of the surrogates, whose eigenvalues are constant, that appear to slow as
    much."""
    needed: int | None = None
    """The number of samples required, if there are too few."""
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def status(self) -> Literal["warning", "calm", "unreliable"]:
        """The answer in a word."""
        if self.outcome is WatchOutcome.SLOWING:
            return "warning"
        is_calm = self.outcome in (WatchOutcome.STEADY, WatchOutcome.SLIGHT)
        return "calm" if is_calm else "unreliable"

    @property
    def score(self) -> float:
        """From 0 to 1, for ranking series. Higher is more alarming."""
        return self.evidence.score if self.evidence else 0.0

    @property
    def kind(self) -> WatchKind:
        """The likeliest kind of transition, whether or not one is coming."""
        return self.evidence.kind if self.evidence else "fold"

    @property
    def time(self) -> float | None:
        """When the eigenvalue reaches the circle, counted from the first sample."""
        return self._transition_times[0] if self._transition_times else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 90% interval of `time`. Both hold only if the drift goes on as it has."""
        times = self._transition_times
        return (times[1], times[2]) if times else None

    @property
    def frequency(self) -> float | None:
        """The frequency of the oscillation that would start, in cycles per unit of time."""
        if not self.evidence or self.kind == "fold":
            return None
        return float(abs(np.angle(self.evidence.eigenvalue)) / (2 * np.pi * self.step))

    @property
    def step(self) -> float:
        """The time step of the eigenvalues: dt, or a multiple of it if blocks were averaged."""
        return self.timeline.dt * (self.evidence.stride if self.evidence else 1)

    @cached_property
    def track(self) -> list[EigenvalueSnapshot]:
        """The eigenvalues at up to 20 times, each from earlier samples alone."""
        if not self.evidence:
            return []
        start = self.evidence.start * self.timeline.dt
        # Until a season has repeated a few times, it would be shown as a slow mode.
        seasons, half = self.evidence.detrended.terms.seasons, len(self.times) // 2
        lengths = (min(int(MIN_SEASON_CYCLES / frequency) + 1, half) for frequency in seasons)
        min_samples = max([_MIN_SAMPLES // 2, *lengths])
        return track_eigenvalues(self.evidence.values, self.step, start, min_samples)

    @property
    def times(self) -> Array:
        """The time of each value that was fitted."""
        if not self.evidence:
            return np.empty(0)
        indices = np.arange(len(self.evidence.values))
        return self.evidence.start * self.timeline.dt + self.step * indices

    @cached_property
    def indicators(self) -> RollingIndicators:
        """Variance and lag-1 autocorrelation at `times`, over the last quarter of the series."""
        if not self.evidence:
            return RollingIndicators(np.empty(0), np.empty(0))
        series = self.evidence.detrended.series
        window = max(3, int(_WINDOW_FRACTION * len(series.known)))
        return compute_rolling_indicators(np.where(series.known, series.values, np.nan), window)

    @property
    def summary(self) -> str:
        """The answer in a sentence or two."""
        period = self.timeline.labels.format_duration(float(f"{1 / (self.frequency or 1):.3g}"))
        samples = int(np.isfinite(self.timeline.values[:, self.variable]).sum())
        description = _KIND_DESCRIPTIONS[self.kind].format(period=period)
        text = self.outcome.value.format(
            description=description, samples=samples, needed=self.needed
        )
        if self.status != "warning":
            return text
        if not self._transition_times:
            return (
                f"{text} The drift is too uneven or too faint to date, so it could come any time."
            )
        median, earliest, latest = map(self.timeline.format_time, self._transition_times)
        return (
            f"{text} It could come as early as {earliest}. If the drift goes on as it has, it is "
            f"likeliest near {median}, and comes by {latest} (90% interval)."
        )

    @property
    def notes(self) -> list[str]:
        """The basis of the answer, and the preprocessing that was applied."""
        if not (evidence := self.evidence):
            return list(self.timeline.notes)
        labels, terms, notes = self.timeline.labels, evidence.detrended.terms, []
        if self.status != "unreliable":
            count = len(evidence.surrogate_z_scores)
            notes.append(
                f"Of {count} surrogates with the same trend and noise level but no slowing, "
                f"{round(self.p_value * (count + 1)) - 1} seem to slow as much. The test is "
                f"set to warn falsely in {_FALSE_ALARM_RATE:.0%} of such series."
            )
        if self.status == "calm" and evidence.log_variance_growth > np.log(2):
            growth = np.exp(evidence.log_variance_growth)
            notes.append(
                f"The variance grows {growth:.1f}-fold, which stronger forcing alone can cause."
            )
        if self.timeline.values.shape[1] > 1:
            name = labels.format_variable(self.variable)
            notes.append(f"The variable that slows most is {name}.")
        periods = (labels.format_duration(self.step / season, 3) for season in terms.seasons)
        shifts = (self.timeline.format_time(self.times[row]) for row in sorted(terms.shifts))
        removed = [
            "a smooth trend",
            *(f"a cycle with a period of {period}" for period in periods),
            *(f"a shift of level at {time}" for time in shifts),
        ]
        if spike_count := evidence.detrended.spike_count:
            removed.append(f"{spike_count:,} spike{'s' * (spike_count > 1)}")
        notes.append(f"Removed first: {'; '.join(removed)}.")
        if evidence.stride > 1:
            notes.append(
                f"The series is oversampled, and was averaged in blocks of {evidence.stride}."
            )
        return [*notes, *self.timeline.notes]

    @property
    def table(self) -> list[list[str]]:
        """A header and one row of values."""
        name = KIND_NAMES[self.kind]
        return [["Status", "Score", "Likeliest kind"], [self.status, f"{self.score:.2f}", name]]

    def as_dict(self) -> dict[str, Any]:
        """Return the result in a JSON-serialisable form."""
        names = ("status", "score", "kind", "time", "interval", "frequency", "p_value", "needed")
        return {name: getattr(self, name) for name in names} | {
            "false_alarm_rate": _FALSE_ALARM_RATE,
            "variable": self.timeline.labels.get_quantity(self.variable).name,
            "dt": self.timeline.dt,
            "time_unit": self.timeline.labels.time_unit,
            "summary": self.summary,
            "notes": self.notes,
            "provenance": self.provenance,
        }

    @property
    def _transition_times(self) -> list[float]:
        estimate = (
            self.evidence.transition_time if self.evidence and self.status == "warning" else None
        )
        return [time * self.timeline.dt for time in estimate or ()]

    def _repr_html_(self) -> str:
        return render_html(self.summary, self.table, self.notes)

    def __str__(self) -> str:
        return "\n".join([self.summary, f"Score: {self.score:.2f} of 1.", *self.notes])


@limit_blas_threads()
def detect_slowing(timeline: Timeline, seed: int, progress: Callable[[float], None]) -> Watch:
    """Analyse each variable, and report on the one that slows most significantly.

    The surrogates of all variables use the same signs, and each contributes its maximum over the
    variables. So the false alarm rate does not grow with their number.
    """
    evidence, is_finite = {}, np.isfinite(timeline.values)
    for index, column in enumerate(timeline.values.T):
        if can_detrend(column):
            evidence[index] = analyze_variable(column, seed)
        progress((index + 1) / is_finite.shape[1])
    sample_count = int(is_finite.sum(axis=0).max())
    if not evidence:
        if sample_count < _MIN_SAMPLES:
            return Watch(WatchOutcome.TOO_SHORT, timeline, needed=_MIN_SAMPLES)
        has_pairs = (is_finite[1:] & is_finite[:-1]).sum(axis=0).max() >= MIN_PAIR_COUNT
        return Watch(WatchOutcome.NO_NOISE if has_pairs else WatchOutcome.NO_NEIGHBOURS, timeline)
    variable = max(evidence, key=lambda index: evidence[index].z_score)
    null_scores = np.max([entry.surrogate_z_scores for entry in evidence.values()], axis=0)
    p_value = float(1 + (null_scores >= evidence[variable].z_score).sum()) / (1 + len(null_scores))
    outcome, needed = _decide_outcome(
        evidence[variable], p_value, int(is_finite[:, variable].sum())
    )
    return Watch(outcome, timeline, variable, evidence[variable], p_value, needed)


def _decide_outcome(
    evidence: SlowingEvidence, p_value: float, samples: int
) -> tuple[WatchOutcome, int | None]:
    """Return the outcome, and the required number of samples if there are too few."""
    first, last = (1 - modulus for modulus in evidence.moduli)
    margin = max((first + last) / 2, 1e-12)
    decay_times = margin * evidence.detrended.series.known.sum()
    shortfall = max(_MIN_SAMPLES / samples, (evidence.error / margin / _MAX_RELATIVE_ERROR) ** 2)
    if decay_times < _MIN_DECAY_TIMES and samples >= _MIN_SAMPLES:
        return WatchOutcome.NO_RECOVERY, _round_up(_MIN_DECAY_TIMES * samples)
    if p_value <= _FALSE_ALARM_RATE and samples >= _MIN_SAMPLES:
        is_large = last < (1 - _MIN_MARGIN_LOSS) * first
        return WatchOutcome.SLOWING if is_large else WatchOutcome.SLIGHT, None
    if shortfall > 1:
        return WatchOutcome.TOO_SHORT, _round_up(min(shortfall, 100) * samples)
    return WatchOutcome.STEADY, None


def _round_up(count: float) -> int:
    """Round `count` up to two significant digits."""
    unit = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return int(math.ceil(round(count, 6) / unit) * unit)
