"""The candidate transitions of one model, each with the probability of its kind and an interval.

Two estimates go into an interval. The model's own bifurcation uses the form of its equations, but
assumes that they are polynomial in ε and that ε was logged exactly. The zero of the measured
margins assumes neither.

Only an eigenvalue that heads for +1 leaves the kind open. With Δ the distance in ε to the
transition, the hypotheses are:

| Kind                          | Margin | Displacement of the fixed point |
| fold                          | √Δ     | √Δ                              |
| transcritical                 | Δ      | Δ, or none                      |
| pitchfork                     | Δ      | √Δ, or none                     |
| fold of cycles                | √Δ     |                                 |
| birth of the recorded cycle   | Δ      |                                 |
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array
from parc_dash.dynamics.bifurcations import Bifurcation, classify_crossing
from parc_dash.dynamics.linear_algebra import select_jacobian, to_dense
from parc_dash.dynamics.periodic_orbits import ReturnMap
from parc_dash.inference.amplitudes import draw_amplitude_zeros
from parc_dash.inference.branches import (
    MAX_IMPERFECTION,
    AttractorPath,
    Branches,
    Event,
    SearchInterval,
)
from parc_dash.inference.critical_mode import (
    CriticalMode,
    ModeGeometry,
    continue_mode,
    find_critical_mode,
)
from parc_dash.inference.extrapolation import Z_90, Estimate, Trend
from parc_dash.inference.outcomes import (
    CYCLE_KINDS,
    Diagnostic,
    DiagnosticCode,
    Transition,
    TransitionKind,
)
from parc_dash.inference.results import Candidate, Segment
from parc_dash.inference.signals import are_decaying
from parc_dash.inference.uncertainty import ErrorModel, Mode
from parc_dash.inference.validation import Z_THRESHOLD
from parc_dash.models.model import Model

_MODEL_ODDS = 10
"""The odds in favour of the kind of bifurcation that the model has, far from its data."""
_TEMPERING = 0.7
"""The exponent that tempers a likelihood, since it rests on a prior for the dependence on ε."""
_POSITION_RATIOS = (0.05, 0.05, 0.05, 0.25)
"""Equally probable ratios of successive terms in the series for the fixed point's position."""
_TYPICAL_CONTRAST, _QUADRATIC_SCATTER = 0.07, 0.15
"""The size of `ModeGeometry.contrast` at a transcritical point, and the relative error of b."""
BRANCH_POINTS: tuple[tuple[TransitionKind, float, float], ...] = (
    ("transcritical", 0, 1), ("transcritical", 1, 1.5),
    ("pitchfork", 0, 1), ("pitchfork", 0.5, 0.4),
)  # fmt: skip
"""The kind, `position_exponent` and prior odds against a fold of each side of a branch point."""


class Hypothesis(NamedTuple):
    """A kind of transition, with its prior odds and any estimate of its critical value."""

    transition: Transition
    estimate: Estimate | None = None
    odds: float = 1
    position_exponent: float | None = None
    """The fixed point moves as this power of the margin. It is 0 if it only drifts with ε."""

    @property
    def margin_exponent(self) -> int:
        """The power of the margin that is linear in ε: 2 before a fold, and otherwise 1."""
        return 2 if self.transition.kind in ("fold", "cycle-fold") else 1


def list_hypotheses(
    path: AttractorPath, mode: CriticalMode, event: Hypothesis | None
) -> list[Hypothesis]:
    """Return the hypotheses on `path`, where `event` is the model's first bifurcation."""
    eigenvalue, period = mode.target or mode.recorded[0].eigenvalue, mode.recorded[0].period
    kind, rotation = classify_crossing(eigenvalue), abs(float(np.angle(eigenvalue))) / (2 * np.pi)
    implied = Transition(
        CYCLE_KINDS[kind] if path.cycle else kind,
        np.nan,
        (rotation or bool(path.cycle)) / (period * mode.model.dt) or None,
        "jump" if kind == "fold" else "undetermined",
    )
    if event and mode.target and mode.extrapolated[0].point is path.events[0].bifurcation.point:
        # The model's error can split a repeated real eigenvalue into a complex pair.
        is_split = bool(mode.extrapolated[0].eigenvalue.imag)
        event = event._replace(transition=implied) if is_split else event
    if (
        event
        and not mode.target
        and mode.model.posterior
        and not event.transition.has_same_mode(implied)
    ):
        event = event._replace(transition=replace(event.transition, frequency=implied.frequency))
    if mode.target <= 0:
        return [event or Hypothesis(implied)]
    event = event and event._replace(odds=_MODEL_ODDS)
    fold = event if event and event.transition.kind == implied.kind else Hypothesis(implied)
    if not path.cycle:
        return [fold._replace(odds=1, position_exponent=1), *_list_branch_points(path, mode)]
    birth: TransitionKind = "period-doubling"
    return_map = path.cycle.return_map
    if return_map.return_count == (1 if return_map.section else 2):
        birth = "neimark-sacker" if return_map.section else "flip"
    shrinking = Hypothesis(replace(implied, kind=birth, onset="undetermined"))
    shrinking = event if event and event is not fold else shrinking
    if birth == "period-doubling":
        return [fold, shrinking]
    # Near its birth the squared amplitude is proportional to the margin. Near a fold it is not.
    margins, squares = np.abs(mode.margins.values), mode.amplitudes.values
    is_shrinking = np.log(squares[-1] / squares[0]) > 0.6 * abs(np.log(margins[-1] / margins[0]))
    odds = shrinking.odds * _MODEL_ODDS if is_shrinking else _MODEL_ODDS**-1.5
    return [fold, shrinking._replace(odds=odds)]


def _list_branch_points(path: AttractorPath, mode: CriticalMode) -> list[Hypothesis]:
    """Return each way to meet another branch. The model has a value if its branches may cross."""
    estimate, is_crossing = None, False
    if point := path.branch_point:
        (variance, cross), (_, imperfection_variance) = mode.errors.compute_covariance(point)
        # A fold leaves an imperfection of order 1, so one that is surely small is no coincidence.
        is_crossing = max(abs(point.imperfection), imperfection_variance**0.5) <= MAX_IMPERFECTION
        if is_crossing or point.imperfection**2 < Z_THRESHOLD**2 * imperfection_variance:
            gain = cross / imperfection_variance  # conditions on an imperfection of zero
            value = point.parameter - gain * point.imperfection
            estimate = Estimate(float(value), float(np.sqrt(abs(variance - gain * cross))))
    hypotheses = []
    for kind, exponent, odds in BRANCH_POINTS:
        if point and is_crossing and kind == point.kind:
            odds *= _MODEL_ODDS**2
        elif is_crossing and not exponent:
            # If the state stays, its quadratic coefficient tells the kind better than the model.
            odds *= _MODEL_ODDS ** (1 if mode.geometry.is_moving else 2)
        hypotheses.append(Hypothesis(Transition(kind, np.nan), estimate, odds, exponent))
    return hypotheses


def compute_probabilities(
    hypotheses: list[Hypothesis], geometry: ModeGeometry | None, trends: Mapping[int, Trend]
) -> Array:
    """Return each hypothesis's posterior probability. `trends` are by `margin_exponent`."""
    scores = np.log([hypothesis.odds for hypothesis in hypotheses])
    for index, hypothesis in enumerate(hypotheses):
        trend = trends[hypothesis.margin_exponent]
        scores[index] += _TEMPERING * trend.log_evidence
        if geometry:
            scores[index] += _TEMPERING * _compute_position_evidence(hypothesis, trend, geometry)
            scores[index] += _compute_quadratic_evidence(hypothesis, trend, geometry)
    return np.asarray(scipy.special.softmax(scores))


def select_hypothesis(
    hypotheses: list[Hypothesis], probabilities: Array
) -> tuple[Hypothesis, float, TransitionKind | None]:
    """Return the best hypothesis of the most probable kind, that probability, and the next kind."""
    by_kind = Counter[TransitionKind]()
    for hypothesis, probability in zip(hypotheses, probabilities, strict=True):
        by_kind[hypothesis.transition.kind] += probability
    (kind, kind_probability), *rivals = by_kind.most_common()
    is_of_kind = [hypothesis.transition.kind == kind for hypothesis in hypotheses]
    best = hypotheses[np.argmax(probabilities * is_of_kind)]
    return best, kind_probability, rivals[0][0] if rivals else None


def measure_stable_distance(
    side: SearchInterval, hypotheses: list[Hypothesis], probabilities: Array,
    trends: Mapping[int, Trend],
) -> float:  # fmt: skip
    """Return how far the margin stays positive in 90% of the draws of every plausible trend.

    The zero of a square root is sensitive to the measured slope, so its distance is doubled.
    If `probabilities` sum to less than 1, the remainder counts as stable.
    """
    grid = np.linspace(*side, 41)
    plausible = {h.margin_exponent for h in compress(hypotheses, probabilities > 0.02)}
    curves = (trends[k].evaluate(side.edge + k * (grid - side.edge)) for k in plausible or trends)
    stable = np.min([(curve > 0).mean(axis=0) for curve in curves], axis=0)
    stable = 1 - probabilities.sum() * (1 - stable)
    return float(side.get_distance(grid[max(0, np.logical_and.accumulate(stable > 0.9).sum() - 1)]))


def _compute_position_evidence(
    hypothesis: Hypothesis, trend: Trend, geometry: ModeGeometry
) -> float:
    """Return the log likelihood of the fixed point's positions, averaged over `trend`'s draws.

    They are a constant, a cubic in the hypothesis's power of the margin, and a smaller drift that
    is linear in ε.
    """
    exponent = (hypothesis.position_exponent or 0) / hypothesis.margin_exponent
    drift = (geometry.parameters - trend.centre) / trend.span
    shapes = np.abs(trend.fitted) ** exponent if exponent else drift + 0 * trend.fitted
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.ptp(shapes, axis=1, keepdims=True)
    factors = shapes * np.resize(_POSITION_RATIOS, len(shapes))[:, None]
    series = np.broadcast_arrays(1, shapes, shapes * factors, shapes * factors**2, drift / 3)
    terms = np.stack(series, axis=2)
    jitter = np.square(np.maximum(trend.scatters, 0.003))[:, None, None] * np.eye(len(drift))
    displacement = np.ptp(geometry.positions) + np.sqrt(geometry.covariance[0, 0])
    marginal = geometry.covariance + displacement**2 * (terms @ terms.mT + jitter)
    centred = geometry.positions - geometry.positions.mean()
    misfits = np.linalg.solve(marginal, centred) @ centred + np.linalg.slogdet(marginal)[1]
    return float(scipy.special.logsumexp(-misfits / 2))


def _compute_quadratic_evidence(
    hypothesis: Hypothesis, trend: Trend, geometry: ModeGeometry
) -> float:
    """Return the log likelihood of the quadratic coefficient b, and of whether the state moves.

    If the fixed point x moves, then b = −ρ·(dm/dx)/m for the margin m, with ρ = ½ before a fold, ¾
    before a pitchfork and 1 before a transcritical point. If it stays, b grows as 1/m towards a
    transcritical point, and is constant before a pitchfork.
    """
    kind, is_moving = hypothesis.transition.kind, bool(hypothesis.position_exponent)
    displacement = geometry.positions[-1] - geometry.positions[0]
    penalty = np.log(_MODEL_ODDS) * (is_moving != geometry.is_moving)
    if not np.isfinite(geometry.contrast.value):
        return float(-penalty)
    if is_moving:
        margins = np.abs(trend.fitted) ** (1 / hypothesis.margin_exponent)
        slopes = (margins[:, -1] - margins[:, 0]) / margins[:, margins.shape[1] // 2] / displacement
        # The prior shrinks the fitted b by about a tenth.
        expected = -0.9 * {"fold": 0.5, "pitchfork": 0.75}.get(kind, 1) * slopes
        (value, error), deviation = geometry.quadratic, _QUADRATIC_SCATTER * expected
    else:
        expected = _TYPICAL_CONTRAST * np.array([-1, 1]) * (kind == "transcritical")
        value, error = geometry.contrast
        deviation = np.hypot(expected * 2 / 3, 2 * _QUADRATIC_SCATTER * geometry.quadratic.value)
    scale = np.sqrt(deviation**2 + error**2 + (_TYPICAL_CONTRAST / 25) ** 2)
    densities = (1 + ((value - expected) / scale) ** 2 / 3) ** -2 / scale  # Student's t, ν = 3
    return float(np.log(densities.mean()) - penalty)


@dataclass(frozen=True, eq=False)
class CandidateProposer:
    """Turns the branches of one model into segments."""

    model: Model
    branches: Branches
    errors: ErrorModel
    parameter_error: float | None
    is_noisy: bool

    @np.errstate(all="ignore")
    def propose_interior(self) -> Segment:
        """Return the segment between the lowest and the highest recorded value."""
        recorded, values = SearchInterval(*self.branches.training), self.model.training_values
        candidates, obstacle = [], None
        for event in self.branches.interior:
            index = int(np.searchsorted(values, event.transition.parameter))
            unstable = float(values[index - (event.bifurcation.crossing_speed < 0)])
            if event.transition.frequency:
                obstacle = obstacle or self._find_contradiction(unstable)
            candidate = self._propose_event(event, "It lies among the recorded values.")
            significance = self._compute_instability(event.bifurcation, unstable)
            candidates.append(replace(candidate, significance=significance))
        distance = 0 if candidates else recorded.get_distance(recorded.end)
        return Segment(recorded, tuple(candidates), distance, obstacle=obstacle, is_interior=True)

    @np.errstate(all="ignore")
    def propose_path(self, path: AttractorPath) -> Segment:
        """Return the segment beyond one edge of the data."""
        try:
            return self._propose_path(path)
        except np.linalg.LinAlgError:  # a degenerate mode has no errors, and supports no claim
            return Segment(path.interval)

    def _propose_path(self, path: AttractorPath) -> Segment:
        side = path.interval
        if path.attractor == "chaos":
            return Segment(side, is_pending=True)
        if path.attractor != "fixed point" and (obstacle := self._find_contradiction(side.edge)):
            return Segment(side, obstacle=obstacle)
        needs_margins = path.events or path.branch_point or self.model.map.posterior
        if not needs_margins and self._has_event_in_bounds:
            return Segment(side)  # the other side has the answer, so this one need not be clear
        if not (mode := find_critical_mode(self.model, path, self.errors, self.parameter_error)):
            return Segment(side)
        modelled = self._estimate_event(path.events[0]) if path.events else None
        hypotheses = list_hypotheses(path, mode, modelled)
        exponents = {hypothesis.margin_exponent for hypothesis in hypotheses}
        trends = {exponent: mode.margins.fit_trend(exponent) for exponent in exponents}
        geometry = mode.geometry if hypotheses[0].position_exponent else None
        probabilities = compute_probabilities(hypotheses, geometry, trends)
        nearest = self._propose_first(hypotheses, probabilities, mode, trends)
        candidates = [nearest] if nearest else []
        # With a posterior, only the first loss of stability can be tested on the recordings.
        if candidates and not path.branch_point and not self.model.posterior:
            first = path.events[0].transition.parameter if path.events else np.nan
            for event in path.events[1:]:
                is_successor = not self.branches.are_coincident(event.transition.parameter, first)
                candidates.append(replace(self._propose_event(event), is_successor=is_successor))
        distance = measure_stable_distance(side, hypotheses, probabilities, trends)
        distance = min(distance, path.stable_distance)
        return Segment(side, tuple(candidates), distance, decay_rates=mode.compute_decay_rates())

    @property
    def _has_event_in_bounds(self) -> bool:
        low, high = self.branches.bounds
        events = [event for path in self.branches.paths for event in path.events[:1]]
        return any(low <= event.transition.parameter <= high for event in events)

    def _find_contradiction(self, parameter: float) -> Diagnostic | None:
        """Return a diagnostic if the recordings decay at `parameter`, where the model does not."""
        if are_decaying(self.model.get_recordings_at(parameter), self.model.channel_scales):
            return Diagnostic(DiagnosticCode.CONTRADICTED, (parameter,))
        return None

    def _compute_instability(self, crossing: Bifurcation, parameter: float) -> float:
        """Return the z-score by which the mode is unstable in the recordings at `parameter`."""
        groups = self.errors.parameters
        nearest = groups[[np.abs(groups - parameter).argmin()]]
        if not (modes := continue_mode(self._get_mode(crossing), nearest)):
            return 0
        rotation = np.exp(-1j * np.angle(modes[0].eigenvalue))
        excess, gradient = abs(modes[0].eigenvalue) - 1, (rotation * modes[0].gradient).real
        values, covariance = self.errors.measure(modes, np.array([excess]), gradient[None])
        # Growth by under 1% in the longest run cannot be told from a steady tone.
        floor = 0.01 / max(map(len, self.model.get_recordings_at(parameter)))
        return float(values[0] / np.sqrt(covariance[0, 0] + floor**2))

    def _propose_first(
        self,
        hypotheses: list[Hypothesis],
        probabilities: Array,
        mode: CriticalMode,
        trends: dict[int, Trend],
    ) -> Candidate | None:
        """Return the most probable kind of transition, if it has a critical value."""
        best, kind_probability, rival_kind = select_hypothesis(hypotheses, probabilities)
        trend, significance = trends[best.margin_exponent], mode.margins.significance
        zeros = mode.margins.draw_zeros(trend)
        if best.estimate is None and (np.isnan(zeros).all() or significance < Z_THRESHOLD):
            return None
        draws = zeros
        if best.estimate:
            max_curvature = self._bound_curvature(mode.recorded[0])
            draws = mode.margins.draw_critical_values(best.estimate, trend, max_curvature)
        is_birth = best.transition.kind in ("neimark-sacker", "flip")
        if is_birth and mode.recorded[0].period > 1 and self.model.posterior:
            draws = np.append(draws, draw_amplitude_zeros(mode.amplitudes))
        low, value, high = np.nanquantile(draws, [0.05, 0.5, 0.95]).tolist()
        if best.estimate and not self.model.map.posterior:
            # A regression keeps its value, which matches its eigenvalues. Its error is only a
            # lower bound, so the interval includes that of the trend.
            low, high = np.nanquantile(np.append(draws, zeros), [0.025, 0.975]).tolist()
            value = best.estimate.value
        interval = min(low, value), max(high, value)
        transition = replace(best.transition, parameter=value, interval=interval)
        return Candidate(transition, significance, kind_probability, rival_kind)

    def _bound_curvature(self, mode: Mode) -> float:
        """Return 2|c₂/c₁| for the fitted Jacobian at the state of `mode`, in recorded spans."""
        if not self.model.posterior:
            return np.inf
        low, middle, high = (
            to_dense(select_jacobian(self.model.map, mode.point.state, parameter))
            for parameter in np.linspace(*self.branches.training, 3)
        )
        return float(4 * np.linalg.norm(low - 2 * middle + high) / np.linalg.norm(high - low))

    def _propose_event(self, event: Event, note: str = "") -> Candidate:
        """Return an event for which nothing can be extrapolated, with the model's own interval."""
        transition, estimate, *_ = self._estimate_event(event)
        assert estimate
        half_width = Z_90 * float(np.hypot(estimate.error, self.parameter_error or 0))
        interval = estimate.value - half_width, estimate.value + half_width
        return Candidate(replace(transition, interval=interval, note=note))

    def _get_mode(self, bifurcation: Bifurcation) -> Mode:
        system = bifurcation.system
        system = system if isinstance(system, ReturnMap) else ReturnMap(system, 1)
        return Mode(system, bifurcation.point, bifurcation.eigenvalue, self.model.map.posterior)

    def _estimate_event(self, event: Event) -> Hypothesis:
        """Return the transition, with its onset only if the recordings determine that."""
        transition, bifurcation = event
        error = self.errors.compute_critical_error(self._get_mode(bifurcation))
        if transition.kind in ("neimark-sacker", "flip") and transition.onset != "undetermined":
            # A nonlinearity whose effect is below the uncertainty in ε could have either sign.
            min_shift = max(2 * Z_90 * error, np.ptp(self.branches.training) / 20)
            if (posterior := self.model.posterior) and not posterior.white and self.is_noisy:
                transition = replace(transition, onset="undetermined")
            elif self._compute_nonlinear_shift(bifurcation) < min_shift:
                note = "The recordings are too nearly linear to show the onset."
                transition = replace(transition, onset="undetermined", note=note)
        return Hypothesis(transition, Estimate(transition.parameter, error))

    def _compute_nonlinear_shift(self, crossing: Bifurcation) -> float:
        """Return the shift of ε that changes the damping as much as the largest amplitude does."""
        model, form, state = self.model, crossing.normal_form, crossing.point.state
        outputs = model.map.observe(
            state + np.array([form.eigenvector.real, form.eigenvector.imag])
        )
        scales = model.channel_scales
        unit = np.linalg.norm((outputs - model.map.observe(state)) / scales)
        extent = np.linalg.norm((model.envelope.high - model.envelope.low) / scales) / 2
        amplitude = extent / unit / (2 if crossing.eigenvalue.imag else 1)
        return float(abs(form.coefficient.real * amplitude**2 / crossing.crossing_speed))
