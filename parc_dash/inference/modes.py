"""The candidate transitions of a modal model, from the trend of each way to lose stability.

| Margin                          | It vanishes when                                            |
| A mode's decay rate             | its damping fades, as before a Hopf point, a flip or a fold |
| The squared modulus of a pole   | its frequency falls to zero, as in buckling                 |
| The flutter margin of two modes | their frequencies merge (Zimmerman and Weissenburger, 1964) |

In the last two, the damping may stay constant until just before the transition.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix
from parc_dash.dynamics.bifurcations import Onset
from parc_dash.inference.branches import Branches, SearchInterval
from parc_dash.inference.candidates import (
    BRANCH_POINTS,
    Hypothesis,
    compute_probabilities,
    measure_stable_distance,
    select_hypothesis,
)
from parc_dash.inference.critical_mode import POSITION_RESOLUTION, ModeGeometry
from parc_dash.inference.extrapolation import (
    MIN_VALUE_COUNT,
    SYSTEMATIC_ERROR,
    Z_90,
    Estimate,
    Indicator,
    Measurements,
    Trend,
)
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode, Transition
from parc_dash.inference.results import Baseline, Candidate, Segment
from parc_dash.inference.validation import Z_THRESHOLD
from parc_dash.models.modal.modes import ModalModel, ModeTrack
from parc_dash.models.modal.refinement import Pole
from parc_dash.recording import Labels

_MIN_ONSET_PROBABILITY, _MIN_ONSET_EFFECT = 0.99, 0.05
"""The onset is reported if the amplitude surely changes a decay rate, by at least this fraction."""
_MIN_MERGING_PROBABILITY = 0.8
"""Two poles that are less likely to merge give no candidate, but may leave a range unclear."""
_FOLD_ODDS = 4
"""The prior odds of a fold, which needs no symmetry, against each side of a branch point."""
_SHAPE_LOG_ODDS = 2
"""The evidence for merging if the shapes of both modes turn, and against it if they do not."""


class _Approach(NamedTuple):
    """The evidence that one margin gives on one side of the data."""

    baseline: Baseline
    stable_distance: float
    mode: ModeTrack
    is_relevant: bool
    """Whether the zero of the margin would probably be an instability."""


def propose_modal_segments(
    model: ModalModel, ranges: Branches, labels: Labels, parameter_error: float | None
) -> tuple[tuple[Segment, ...], Baseline | None]:
    """Return the segments on each side and between the data, and the margin that falls most."""
    segments, baselines = [], []
    for side in ranges.sides:
        segment, baseline = _ModalProposer(model, side, parameter_error).propose_segment()
        segments.append(segment)
        baselines += [baseline] if baseline else []
    recorded = SearchInterval(*ranges.training)
    obstacles = (_find_sustained_line(mode, labels) for mode in model.modes)
    obstacle, distance = next(filter(None, obstacles), None), recorded.get_distance(recorded.end)
    segments.append(Segment(recorded, (), distance, obstacle=obstacle, is_interior=True))
    return tuple(segments), min(baselines, key=_rank_baseline, default=None)


def _rank_baseline(baseline: Baseline) -> tuple[float, float]:
    """Order margins by the distance to their zero, and then by how significantly they fall."""
    indicator = baseline.indicator
    distance = np.inf if baseline.zero is None else abs(baseline.zero - indicator.parameters[0])
    return distance, -indicator.robust_significance


def _find_sustained_line(mode: ModeTrack, labels: Labels) -> Diagnostic | None:
    """Return a diagnostic if `mode` sustains itself at some recorded value."""
    if not mode.is_sustained.any():
        return None
    frequency = labels.format_frequency(float(np.median(mode.frequencies)))
    parameter = float(mode.parameters[mode.is_sustained][0])
    return Diagnostic(DiagnosticCode.SUSTAINED_LINE, (parameter,), detail=frequency)


@dataclass(frozen=True, eq=False)
class _ModalProposer:
    """Extrapolates the margins of a modal model beyond one edge of its data."""

    model: ModalModel
    side: SearchInterval
    parameter_error: float | None

    def propose_segment(self) -> tuple[Segment, Baseline | None]:
        """Return the segment, and the margin that vanishes first."""
        edge = self.model.parameters[self._inwards][0]
        modes = [mode for mode in self.model.modes if edge in mode.parameters]
        modes = [mode for mode in modes if self._may_lose_stability(mode, modes)]
        usable = [
            mode
            for mode in modes
            if len(mode.parameters) >= MIN_VALUE_COUNT and not mode.is_sustained[self._inwards][0]
        ]
        if not (approaches := list(self._generate_approaches(usable))):
            return Segment(self.side), None
        distance = min(approach.stable_distance for approach in approaches)
        # A limit cycle has modes that are never excited enough to be identified.
        is_complete = any(len(mode.parameters) == len(self.model.parameters) for mode in usable)
        distance *= is_complete and len(usable) == len(modes) and not self.model.cycle
        approaches.sort(
            key=lambda approach: (not approach.is_relevant, _rank_baseline(approach[0]))
        )
        candidates = [a.baseline.candidate for a in approaches if a.baseline.candidate]
        # If an interval reaches back past the first estimate, either transition may come first.
        simultaneous = tuple(
            candidate
            for candidate in candidates
            if min(map(self.side.get_distance, candidate.transition.limits))
            <= self.side.get_distance(candidates[0].transition.parameter)
            and (candidate is candidates[0] or candidate.significance > Z_THRESHOLD)
        )
        rates = self._extrapolate_rates(approaches[0].mode)
        return Segment(self.side, simultaneous, distance, decay_rates=rates), approaches[0].baseline

    @property
    def _inwards(self) -> slice:
        """Orders a mode's arrays from the edge."""
        return slice(None, None, -self.side.direction)

    def _get_edge_pole(self, mode: ModeTrack) -> Pole:
        return mode.poles[self._inwards][0]

    def _may_lose_stability(self, mode: ModeTrack, modes: Sequence[ModeTrack]) -> bool:
        """Tell whether `mode` is a resonance, or about the slowest of its kind, at the edge."""
        pole = self._get_edge_pole(mode)
        rates = [abs(self._get_edge_pole(other).rate) for other in modes if other.kind == mode.kind]
        return pole.is_resonance or pole.rate <= 1.5 * min(rates)

    def _generate_approaches(self, modes: Sequence[ModeTrack]) -> Iterator[_Approach]:
        """Yield the approach of each margin of `modes`, which are in order of frequency."""
        oscillating = []
        for mode in modes:
            order = self.model.find_locking_order(mode)
            if order is None or order % 2:
                yield self._extrapolate_damping(mode, is_doubling=bool(order))
            if order is None and mode.kind == "oscillating":
                oscillating.append(mode)
        yield from filter(None, map(self._extrapolate_stiffness, oscillating))
        yield from filter(None, map(self._extrapolate_flutter_margin, pairwise(oscillating)))

    def _create_indicator(
        self, quantity: str, parameters: Array, values: Array, covariance: Matrix
    ) -> Indicator:
        order = self._inwards
        bias = np.square(SYSTEMATIC_ERROR * values[order][0]) * (1 + np.eye(len(values)) / 4)
        return Indicator(
            quantity, parameters[order], values[order], covariance[order, order] + bias,
            self.parameter_error, self._scatter_probability,
        )  # fmt: skip

    @cached_property
    def _scatter_probability(self) -> float:
        """The probability of an error in ε, from how smoothly the best-known frequency varies.

        It is at most a half, since a frequency may also bend more sharply than the prior allows.
        """
        frequencies = [
            Indicator(
                "frequency", m.parameters, m.frequencies, np.diag(m.frequency_errors**2), None
            )
            for m in self.model.modes
            if m.kind == "oscillating" and len(m.parameters) >= MIN_VALUE_COUNT
        ]
        if not frequencies:
            return Indicator.scatter_probability
        return min(
            0.5, max(frequencies, key=attrgetter("precision")).estimate_scatter_probability()
        )

    def _extrapolate_rates(self, mode: ModeTrack) -> tuple[Measurements, Measurements]:
        """Return the decay rates of `mode` as measured, and their trend to the end of the side."""
        covariance = mode.linear_rates.covariance / mode.dt**2
        rates = self._create_indicator("", mode.parameters, mode.decay_rates, covariance)
        grid = np.sort(np.linspace(rates.parameters[-1], self.side.end, 60))
        measured = Measurements(
            rates.parameters, rates.values, mode.decay_rate_errors[self._inwards]
        )
        return measured, rates.fit_trend().compute_band(grid)

    def _extrapolate_damping(self, mode: ModeTrack, is_doubling: bool) -> _Approach:
        rates, covariance, softening, friction = mode.linear_rates
        is_certain = abs(softening) > _MIN_ONSET_PROBABILITY and mode.is_ring_down
        effect = np.abs(rates / mode.collect("rate") - 1).max()
        onset: Onset = "undetermined"
        if is_certain and effect > _MIN_ONSET_EFFECT and not is_doubling:
            onset = "jump" if softening > 0 else "gentle"
        note = "From the decay rate of one mode."
        if friction > 0.5:
            note += " Dry friction holds small motions, so a disturbance must start it."
        transition = Transition("neimark-sacker", np.nan, None, onset, note=note)
        if is_doubling or mode.kind == "alternating":
            cycle = self.model.cycle if is_doubling else None
            period = 2 * np.pi / self._get_edge_pole(cycle).angle if cycle else 1
            frequency = 0.5 / (period * mode.dt)
            transition = replace(transition, kind="period-doubling" if cycle else "flip")
            transition = replace(transition, frequency=frequency)
            # A negative multiplier, and not its logarithm, is linear in ε.
            moduli = np.exp(-period * rates)
            rates, covariance = (1 - moduli) / period, covariance * np.outer(moduli, moduli)
        margins = self._create_indicator(
            "decay rate", mode.parameters, rates / mode.dt, covariance / mode.dt**2
        )
        if mode.kind == "real":
            return self._weigh_real_hypotheses(mode, margins)
        return self._locate([mode], margins, [Hypothesis(transition)], {1: margins.fit_trend()}, 1)

    def _extrapolate_stiffness(self, mode: ModeTrack) -> _Approach | None:
        """Extrapolate γ² + ω², which vanishes once a pole has merged with its own conjugate."""
        moduli = np.hypot(mode.collect("rate"), mode.collect("angle")) / mode.dt
        variances = np.square(2 * moduli * mode.collect("error") / mode.dt)
        margins = self._create_indicator(
            "squared natural frequency", mode.parameters, moduli**2, np.diag(variances)
        )
        if margins.values[0] > 0.75 * margins.values.max():
            return None
        probability = _compute_merging_probability(margins, margins.fit_trend(degree=2))
        return self._weigh_real_hypotheses(mode, margins, probability)

    def _extrapolate_flutter_margin(self, pair: tuple[ModeTrack, ModeTrack]) -> _Approach | None:
        """Extrapolate F = 4γ₁γ₂/Γ²·(Γ² + (ω₁ − ω₂)²)·ω², for Γ = γ₁ + γ₂ and the mean frequency ω.

        For light damping, that is the Routh-Hurwitz determinant of the two pairs of poles, by
        Orlando's formula. It is about quadratic in the load that couples them.
        """
        parameters, *indices = np.intersect1d(pair[0].parameters, pair[1].parameters, True, True)
        if len(parameters) < MIN_VALUE_COUNT:
            return None
        rates, angles, errors, shapes = (
            np.array([mode.collect(name)[i] for mode, i in zip(pair, indices, strict=True)])
            for name in ("rate", "angle", "error", "shape")
        )
        total, gap, variances = rates.sum(axis=0), angles[1] - angles[0], np.square(errors).sum(0)
        gaps = self._create_indicator("", parameters, gap, np.diag(variances))
        remaining = gaps.values[0] / gap.max()
        if min(rates.min(), gap.min()) <= 0 or remaining > 0.95 or gaps.robust_significance < Z_90:
            return None
        # The first factor is imprecise, so it counts only if it and the gap clearly change.
        balance = 1 - (np.square(rates[1] - rates[0]) - 4 * variances).clip(0) / total**2
        values = (total**2 + gap**2) * np.square(angles.mean(axis=0) / pair[0].dt ** 2)
        values *= balance if np.ptp(balance) > 0.3 and remaining < 0.8 else 1
        covariance = np.diag(4 * values**2 * variances / (total**2 + gap**2))
        margins = self._create_indicator("flutter margin", parameters, values, covariance)
        # Merging modes turn towards each other in shape. Noise moves them as far in one step.
        overall = 1 - np.abs(np.vecdot(shapes[:, 0], shapes[:, -1])) ** 2
        stepwise = 1 - np.abs(np.vecdot(shapes[:, 1:], shapes[:, :-1])) ** 2
        is_turning = (overall > np.maximum(2 * stepwise.mean(axis=1), 0.005)).all()
        log_odds = (shapes.shape[-1] > 1) * _SHAPE_LOG_ODDS * (1 if is_turning else -1)
        trend = margins.fit_trend(degree=2)
        probability = _compute_merging_probability(margins, trend, log_odds)
        transition = Transition("neimark-sacker", np.nan, note="Two frequencies merge there.")
        return self._locate(pair, margins, [Hypothesis(transition)], {1: trend}, probability)

    def _weigh_real_hypotheses(
        self, mode: ModeTrack, margins: Indicator, probability: float = 1
    ) -> _Approach:
        """Tell a fold from a branch point by how the margin falls and the fixed point moves."""
        note = "From the slowing of one mode."
        hypotheses = [
            Hypothesis(Transition("fold", np.nan, None, "jump", note=note), None, _FOLD_ODDS, 1)
        ]
        for kind, exponent, odds in BRANCH_POINTS:
            hypotheses.append(Hypothesis(Transition(kind, np.nan, note=note), None, odds, exponent))
        trends = {exponent: margins.fit_trend(exponent) for exponent in (1, 2)}
        probabilities = compute_probabilities(hypotheses, self._measure_geometry(mode), trends)
        return self._locate([mode], margins, hypotheses, trends, probability * probabilities)

    def _measure_geometry(self, mode: ModeTrack) -> ModeGeometry:
        """Project the fixed point on the mode's shape. A modal filter distorts quadratic terms."""
        middle, order = mode.poles[len(mode.poles) // 2], self._inwards
        shape = middle.shape * np.exp(-0.5j * np.angle(middle.shape @ middle.shape))
        points = self.model.fixed_points[np.searchsorted(self.model.parameters, mode.parameters)]
        positions = points @ shape.real / np.sqrt(middle.variance)
        variances = (
            mode.collect("displacement_error") ** 2 / middle.variance + POSITION_RESOLUTION**2
        )
        unknown, covariance = Estimate(np.nan, np.nan), np.diag(variances[order])
        return ModeGeometry(mode.parameters[order], positions[order], covariance, unknown, unknown)

    def _locate(
        self, modes: Sequence[ModeTrack], margins: Indicator, hypotheses: list[Hypothesis],
        trends: Mapping[int, Trend], weights: Array | float,
    ) -> _Approach:  # fmt: skip
        """Find the zero of `margins` under the most probable of `hypotheses`.

        What their `weights` lack of 1 is the probability that the margin means no instability.
        """
        probabilities = np.array(weights, float, ndmin=1)
        best, kind_probability, rival_kind = select_hypothesis(hypotheses, probabilities)
        distance = measure_stable_distance(self.side, hypotheses, probabilities, trends)
        trend = trends[best.margin_exponent]
        zeros, significance = margins.draw_zeros(trend), margins.robust_significance
        if np.isnan(zeros).all() and significance < Z_THRESHOLD:
            # A margin that is already near zero, as under dry friction, still supports a guess.
            zeros = margins.draw_zeros(trend, count_crossed=True)
        if best.margin_exponent == 2:
            margins = margins.raise_to(2, f"squared {margins.quantity}")
        is_relevant = bool(probabilities.sum() > _MIN_MERGING_PROBABILITY)
        if np.isnan(zeros).all() or significance < Z_90 or not is_relevant:
            return _Approach(Baseline(margins, trend, None), distance, modes[0], is_relevant)
        low, value, high = np.nanquantile(zeros, [0.05, 0.5, 0.95]).tolist()
        transition = replace(best.transition, parameter=value, interval=(low, high))
        if transition.kind == "neimark-sacker":  # of two modes, the less damped one counts more
            lines = (np.polynomial.Polynomial.fit(m.parameters, m.frequencies, 1) for m in modes)
            inverse_rates = [1 / (abs(self._get_edge_pole(mode).rate) + 1e-30) for mode in modes]
            frequency = np.average([line(value) for line in lines], weights=inverse_rates)
            transition = replace(transition, frequency=float(frequency))
        candidate = Candidate(transition, significance, kind_probability, rival_kind)
        zero = value if significance > Z_THRESHOLD else None
        return _Approach(Baseline(margins, trend, zero, candidate), distance, modes[0], is_relevant)


def _compute_merging_probability(margins: Indicator, parabola: Trend, log_odds: float = 0) -> float:
    """Weigh two poles that merge against two that only cross, given their squared distance.

    For merging poles that is straight or a concave `parabola`. For crossing ones its root is
    straight.
    """
    slopes, curvatures = parabola.coefficients[1:3]
    concave = parabola.log_evidence + np.log(2 * np.mean(curvatures < np.abs(slopes) / 20) + 1e-9)
    merging = np.logaddexp(concave, margins.fit_trend().log_evidence) - np.log(2)
    return float(scipy.special.expit(merging - margins.fit_trend(0.5).log_evidence + log_odds))
