"""The checks, and `decide_result`, which applies them to select what is reported.

Each check states a general condition of validity, and returns the diagnostic of its failure. The
`ablation` benchmark measures what each one prevents.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parc_dash.inference.extrapolation import Z_90
from parc_dash.inference.outcomes import KIND_NAMES, Diagnostic, DiagnosticCode, Transition
from parc_dash.inference.results import Candidate, Evidence, Result, Segment
from parc_dash.inference.validation import Z_THRESHOLD

type CandidateCheck = Callable[[Candidate, Evidence], Diagnostic | None]
type ClearanceCheck = Callable[[Segment, Evidence], Diagnostic | None]

MIN_AGREEMENT = 0.6
"""The fraction of an ensemble's weight that must have a transition."""
MAX_DISSENT = 0.2
"""The fraction of an ensemble's weight that may have a transition in a range that is clear."""
MAX_CLEAR_DISTANCE = 2
"""A range is called clear up to this many recorded spans from the data."""
_MIN_KIND_PROBABILITY = 0.85
_SECOND_ORDER_ERROR = 0.3
"""An interval as wide as its distance from the data grows by this fraction."""


def check_significance(candidate: Candidate, _: Evidence) -> Diagnostic | None:
    """Require that the margin or the amplitude declines with a z-score above `Z_THRESHOLD`."""
    if candidate.significance > Z_THRESHOLD:
        return None
    return _create_diagnostic(DiagnosticCode.NO_SLOWING, candidate)


def check_agreement(candidate: Candidate, _: Evidence) -> Diagnostic | None:
    """Require most of the ensemble, and all of it for a state that was never recorded."""
    if candidate.agreement >= (1 if candidate.is_successor else MIN_AGREEMENT) - 1e-9:
        return None
    return _create_diagnostic(DiagnosticCode.UNCONFIRMED, candidate)


def check_divergence(candidate: Candidate, evidence: Evidence) -> Diagnostic | None:
    """Require that a collapse belongs to the system, and not to the models' errors.

    Collapses that scatter back into the recorded values, where the system has none, do not.
    """
    transition = candidate.transition
    if candidate.is_divergence or (
        transition.kind == "crisis" and evidence.get_relative_width(transition) > 2
    ):
        return _create_diagnostic(DiagnosticCode.BREAKDOWN, candidate)
    return None


def check_kind(candidate: Candidate, _: Evidence) -> Diagnostic | None:
    """Require a `kind_probability` of at least `_MIN_KIND_PROBABILITY`, if another kind exists."""
    if candidate.kind_probability >= _MIN_KIND_PROBABILITY or candidate.rival_kind is None:
        return None
    transition = candidate.transition
    kinds = f"a {KIND_NAMES[transition.kind]} and a {KIND_NAMES[candidate.rival_kind]}"
    return Diagnostic(DiagnosticCode.AMBIGUOUS_KIND, (transition.parameter,), detail=kinds)


def _create_diagnostic(code: DiagnosticCode, candidate: Candidate) -> Diagnostic:
    """Return the diagnostic of a failed check. For a crisis, `BREAKDOWN` replaces `code`."""
    transition = candidate.transition
    code = DiagnosticCode.BREAKDOWN if transition.kind == "crisis" else code
    return Diagnostic(code, (transition.parameter,), detail=KIND_NAMES[transition.kind])


def check_signal(_: Segment, evidence: Evidence) -> Diagnostic | None:
    """Require recordings that are more than white noise."""
    return Diagnostic(DiagnosticCode.ONLY_NOISE) if evidence.is_white_noise else None


def check_dissent(segment: Segment, _: Evidence) -> Diagnostic | None:
    """Require that at most `MAX_DISSENT` of the ensemble's weight has a transition in `segment`."""
    if segment.dissent <= MAX_DISSENT:
        return None
    return Diagnostic(DiagnosticCode.DISPUTED, segment.interval)


def check_baseline(segment: Segment, evidence: Evidence) -> Diagnostic | None:
    """Require that the classical estimate does not reach zero in the segment."""
    baseline = evidence.baseline
    if baseline is None or baseline.zero is None or not segment.interval.contains(baseline.zero):
        return None
    quantity = baseline.indicator.quantity
    return Diagnostic(DiagnosticCode.CLASSICAL_DIFFERS, (baseline.zero,), detail=quantity)


def check_margin(segment: Segment, evidence: Evidence) -> Diagnostic | None:
    """Require that the recorded state stays stable to the end, and that the end is near."""
    side = segment.interval
    limit = min(segment.stable_distance, MAX_CLEAR_DISTANCE * evidence.span)
    if side.get_distance(side.end) <= limit * (1 + 1e-9):
        return None
    return Diagnostic(DiagnosticCode.LITTLE_MARGIN, (side.edge + side.direction * limit, side.end))


CANDIDATE_CHECKS: tuple[CandidateCheck, ...] = (
    check_divergence, check_agreement, check_significance, check_kind,
)  # fmt: skip
CLEARANCE_CHECKS: tuple[ClearanceCheck, ...] = (
    check_signal, check_dissent, check_baseline, check_margin,
)  # fmt: skip


class _Decision(NamedTuple):
    """The decision on one segment. With every field empty, it is clear."""

    transitions: Sequence[Transition] = ()
    doubt: Diagnostic | None = None
    guess: Transition | None = None

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Orders decisions by how informative they are."""
        return bool(self.transitions), bool(self.guess), bool(self.doubt)


def decide_result(
    evidence: Evidence,
    candidate_checks: Sequence[CandidateCheck] = CANDIDATE_CHECKS,
    clearance_checks: Sequence[ClearanceCheck] = CLEARANCE_CHECKS,
) -> Result:
    """Report the candidates that pass every check, or else say whether the range is clear."""
    if evidence.failure:
        return Result(evidence, doubts=(evidence.failure,))
    branches, segments = evidence.branches, evidence.segments
    decisions = [_decide_segment(segment, evidence, candidate_checks) for segment in segments]
    transitions = [event for decision in decisions for event in decision.transitions]
    doubts = [decision.doubt for decision in decisions]
    if not transitions and not any(doubts):
        doubts = [
            segment.obstacle or _find_failure(segment, evidence, clearance_checks)
            for segment in segments
            if not segment.is_pending and _is_relevant(segment, branches.bounds)
        ]
    if branches.bounds[0] < branches.searched[0] or branches.bounds[1] > branches.searched[1]:
        doubts.insert(0, Diagnostic(DiagnosticCode.OUT_OF_REACH, branches.searched))

    def sort_by_distance(events: Sequence[Transition]) -> tuple[Transition, ...]:
        centre = sum(branches.training) / 2
        ordered = sorted(events, key=lambda transition: abs(transition.parameter - centre))
        return tuple(replace(transition, labels=evidence.labels) for transition in ordered)

    return Result(
        evidence,
        sort_by_distance(transitions),
        sort_by_distance([decision.guess for decision in decisions if decision.guess]),
        tuple(dict.fromkeys(filter(None, doubts))),
        _find_safe_range(evidence, decisions),
    )


def _find_failure[Subject](
    subject: Subject, evidence: Evidence,
    checks: Sequence[Callable[[Subject, Evidence], Diagnostic | None]],
) -> Diagnostic | None:  # fmt: skip
    return next(filter(None, (check(subject, evidence) for check in checks)), None)


def _is_relevant(segment: Segment, bounds: tuple[float, float]) -> bool:
    """Return whether `segment` is an outer segment, or overlaps `bounds`."""
    low, high = sorted(segment.interval)
    return not segment.is_interior or (low < bounds[1] and high > bounds[0])


def _decide_segment(
    segment: Segment, evidence: Evidence, checks: Sequence[CandidateCheck]
) -> _Decision:
    """Prefer the models' candidates to the baseline's, and an answer to a guess."""
    chains = [] if segment.obstacle else [segment.candidates]
    classical = evidence.baseline and evidence.baseline.candidate
    if classical and not segment.is_interior:
        distance = segment.interval.get_distance(classical.transition.parameter)
        if distance > 0:
            chains.append((classical,))
    decisions = [_decide_chain(chain, segment, evidence, checks) for chain in chains]
    return max(decisions, key=lambda decision: decision.rank, default=_Decision())


def _decide_chain(
    chain: Sequence[Candidate],
    segment: Segment,
    evidence: Evidence,
    checks: Sequence[CandidateCheck],
) -> _Decision:
    """Go outwards through consecutive candidates, up to the first that fails a check."""
    side, (low, high) = segment.interval, evidence.branches.bounds
    accepted, doubt = list[Transition](), None
    for candidate in chain:
        transition = _widen_interval(candidate.transition, evidence)
        if side.get_distance(transition.parameter) > side.get_distance(side.end):
            nearest = min(candidate.transition.limits, key=side.get_distance)
            if accepted or side.get_distance(nearest) > side.get_distance(side.end):
                break
            doubt = Diagnostic(DiagnosticCode.LITTLE_MARGIN, (nearest, side.end))
            return _Decision((), doubt, transition)
        if failure := _find_failure(candidate, evidence, checks):
            is_plausible = transition.kind != "crisis" and candidate.significance > Z_90
            guess = transition if is_plausible and not accepted else None
            return _Decision(accepted, failure, guess)
        if low <= transition.parameter <= high:
            accepted.append(transition)
        elif not segment.is_interior:
            name = KIND_NAMES[transition.kind]
            doubt = Diagnostic(DiagnosticCode.BEFORE_RANGE, (transition.parameter,), detail=name)
    return _Decision(accepted, None if accepted else doubt)


def _widen_interval(transition: Transition, evidence: Evidence) -> Transition:
    """Allow for the errors of second order, which propagation by derivatives leaves out.

    An interval that lies beyond the recorded values does not grow into them.
    """
    factor = 1 + _SECOND_ORDER_ERROR * min(1, evidence.get_relative_width(transition)) ** 2
    value, (low, high) = transition.parameter, transition.limits
    first, last = evidence.branches.training
    wider = value + factor * (np.array([low, high]) - value)
    low, high = wider.clip(last if low >= last else None, first if high <= first else None).tolist()
    return replace(transition, interval=(low, high))


def _find_safe_range(
    evidence: Evidence, decisions: Sequence[_Decision]
) -> tuple[float, float] | None:
    """Extend the recorded range to where stability is certain, short of every interval."""
    limits = list(evidence.branches.training)
    for segment, decision in zip(evidence.segments, decisions, strict=True):
        side = segment.interval
        if segment.is_interior:
            cause = segment.obstacle and segment.obstacle.cause
            if (segment.candidates and not cause) or cause is DiagnosticCode.SUSTAINED_LINE:
                return None
        elif not segment.obstacle:
            events = [*decision.transitions, *filter(None, [decision.guess])]
            distances = [side.get_distance(end) for event in events for end in event.limits]
            distance = min(segment.stable_distance, MAX_CLEAR_DISTANCE * evidence.span, *distances)
            limits.append(side.edge + side.direction * max(0, distance))
    return min(limits), max(limits)
