"""From validated models to a result: candidates, their pooling over an ensemble, and the checks.

The sliders, `find_transitions`, `forecast`, `find_boundary` and `.plot()` all call
`infer_transitions`. They differ only in the models that they give it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.dynamics.bifurcations import Onset
from parc_dash.exceptions import ParcError
from parc_dash.inference.amplitudes import extrapolate_amplitude
from parc_dash.inference.branches import Branches, follow_branches, follow_fixed_point
from parc_dash.inference.candidates import CandidateProposer
from parc_dash.inference.checks import decide_result
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode, Transition
from parc_dash.inference.results import Baseline, Candidate, Evidence, Result, Segment
from parc_dash.inference.signals import is_steady_state
from parc_dash.inference.uncertainty import create_error_model
from parc_dash.inference.validation import ModelValidation, validate_model
from parc_dash.models.base import ModelConfig
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel, SliceModel, train_plane
from parc_dash.models.training import train

VARIANT_COUNT = 2
"""The number of variants of a regression that vote first. It is doubled if they disagree."""
_SEARCH_MARGIN = 0.15
"""Members search this fraction of the range past its ends, so that scatter hides no transition."""
_DRAW_COUNT = 12
"""The posterior draws that serve as the variants of a two-parameter model."""

_plane_variants = WeakKeyDictionary[PlaneModel, dict[ModelConfig, PlaneModel | None]]()
"""Each variant of a two-parameter model is trained once, for all its slices."""


class Member(NamedTuple):
    """A model of an ensemble, and the outcome of its validation."""

    model: Model
    validation: ModelValidation

    @property
    def weight(self) -> float:
        """The square root of its evidence, to temper Laplace's approximation, or else 1."""
        posterior = self.model.map.posterior
        return float(np.exp(posterior.evidence / 2)) if posterior else 1


class _Votes(NamedTuple):
    """The transitions of one member of an ensemble."""

    transitions: Sequence[Transition]
    weight: float


def infer_transitions(
    primary: Member,
    bounds: ArrayLike,
    parameter_error: float | None = None,
    others: Iterable[Member] | None = None,
    branches: Branches | None = None,
) -> Result:
    """Return the result of `primary` and an ensemble on `bounds`. `search_crises` completes it.

    `parameter_error` is the standard deviation of the logged ε, or None to estimate it. All of
    `others` vote. By default, variants of `primary` vote until they agree or the limit is reached.
    Pass the `branches` of `primary` if they are known.
    """
    model, validation = primary
    if not validation.is_learned:
        branches = follow_fixed_point(model, bounds)
        return decide_result(Evidence(branches, model.labels, failure=validation.failure))
    branches = branches or follow_branches(model, bounds, validation.resolution)
    segments = _propose_segments(primary, branches, parameter_error)
    evidence = Evidence(branches, model.labels, segments)
    candidates = [candidate.transition for segment in segments for candidate in segment.candidates]
    if not candidates and branches.chaotic_sides:
        return decide_result(evidence)
    members = generate_variants(primary) if others is None else iter(others)
    votes = [_Votes(candidates, primary.weight)]
    for count in (VARIANT_COUNT,) * 2 if others is None and not model.posterior else (None,):
        votes += (
            _collect_votes(member, branches, candidates, parameter_error)
            for member in islice(members, count)
        )
        if len(votes) == 1 and not model.posterior:  # a regression cannot confirm itself
            votes.append(_Votes((), 1))
        pooled = tuple(_pool_segment(segment, candidates, votes) for segment in segments)
        if all(map(_is_unanimous, pooled)):
            break
    all_votes = tuple(transition for member in votes for transition in member.transitions)
    return decide_result(replace(evidence, segments=pooled, votes=all_votes))


def _is_unanimous(segment: Segment) -> bool:
    if segment.candidates:
        return all(candidate.agreement == 1 for candidate in segment.candidates)
    return not segment.dissent


def _propose_segments(
    member: Member, branches: Branches, parameter_error: float | None
) -> tuple[Segment, ...]:
    """Return one model's segments, restricted to what its kind of recordings can support."""
    model, validation = member
    errors = create_error_model(model, validation)
    if model.has_projected_values:  # they show no scatter
        parameter_error = parameter_error or 0
    proposer = CandidateProposer(model, branches, errors, parameter_error, validation.is_noisy)
    segments = (*map(proposer.propose_path, branches.paths), proposer.propose_interior())
    if validation.is_noisy and not model.posterior and not branches.chaotic_sides:
        bias = Diagnostic(DiagnosticCode.REGRESSION_BIAS)
        return tuple(
            Segment(s.interval, obstacle=bias, is_interior=s.is_interior) for s in segments
        )
    if not branches.chaotic_sides and is_steady_state(model.recordings, model.channel_scales):
        amplitude = extrapolate_amplitude(model.recordings, model.channel_scales, parameter_error)
        return tuple(_confirm_by_amplitude(segment, amplitude) for segment in segments)
    return segments


def _confirm_by_amplitude(segment: Segment, baseline: Baseline) -> Segment:
    """Keep only what the amplitude's trend confirms, since a steady state shows no stability."""
    if segment.is_interior:
        return replace(segment, candidates=(), obstacle=None)
    side, measured = segment.interval, baseline.candidate
    if not (measured and side.get_distance(measured.transition.parameter) > 0):
        return Segment(side, obstacle=Diagnostic(DiagnosticCode.STEADY_STATE))
    modelled = [candidate for candidate in segment.candidates if not candidate.is_successor]
    if not any(measured.transition.has_same_mode(other.transition) for other in modelled):
        return Segment(side, tuple(replace(other, significance=0) for other in modelled[:1]))
    confirmed = []
    for candidate in modelled:
        ends = (candidate.transition.parameter, *measured.transition.limits)
        widened = replace(candidate.transition, interval=(min(ends), max(ends)))
        confirmed.append(replace(measured, transition=widened))
    return Segment(side, tuple(confirmed))


def _collect_votes(
    member: Member,
    primary: Branches,
    candidates: Sequence[Transition],
    parameter_error: float | None,
) -> _Votes:
    """Return the transitions of `member`, by the cheapest analysis that can test `candidates`."""
    model, (low, high) = member.model, primary.bounds
    bounds = low - _SEARCH_MARGIN * (high - low), high + _SEARCH_MARGIN * (high - low)
    resolution = member.validation.resolution
    if model.map.posterior:
        branches = follow_branches(model, bounds, resolution)
        segments = _propose_segments(member, branches, parameter_error)
        votes = [candidate.transition for segment in segments for candidate in segment.candidates]
    elif candidates and all(event.kind in ("neimark-sacker", "flip") for event in candidates):
        values = [*primary.training, *(event.parameter for event in candidates)]
        low, high = min(values), max(values)
        bounds = (bounds[0] if low < values[0] else low, bounds[1] if high > values[1] else high)
        # A recorded oscillation that shrinks shows the onset, so no normal form is needed.
        needs_onset = any(path.attractor == "fixed point" for path in primary.paths)
        votes = []
        for crossing in follow_fixed_point(model, bounds).crossings:
            frequency = crossing.rotation_number / model.dt
            onset: Onset = crossing.onset if needs_onset else "undetermined"
            votes.append(Transition(crossing.kind, crossing.parameter, frequency, onset))
    else:
        votes = follow_branches(model, bounds, resolution).list_transitions(resolution)
    return _Votes(votes, member.weight)


def _pool_segment(
    segment: Segment, primary: Sequence[Transition], members: Sequence[_Votes]
) -> Segment:
    """Add the agreement and the dissent of `members` to a segment of the primary model."""
    weights = [member.weight for member in members]
    by_member = [member.transitions for member in members]
    candidates = []
    for candidate in segment.candidates:
        votes = [find_counterpart(candidate.transition, primary, others) for others in by_member]
        candidates.append(pool_votes(candidate, votes, weights))
    has_vote = [any(segment.interval.contains(t.parameter) for t in others) for others in by_member]
    dissent = float(np.average(has_vote, weights=weights))
    return replace(segment, candidates=tuple(candidates), dissent=dissent)


def generate_variants(primary: Member) -> Iterator[Member]:
    """Yield models that are as plausible as `primary` and pass validation.

    A model with a posterior needs none, except on a line through two parameters.
    """
    model, validation = primary
    if isinstance(model, SliceModel):
        for plane in _generate_plane_variants(model.plane):
            yield Member(plane.restrict_to_line(model.line), validation)
    elif not model.posterior:
        for settings in model.settings.generate_variants():
            with suppress(ParcError, np.linalg.LinAlgError):
                variant = train(model.recordings, settings)
                if (validation := validate_model(variant)).is_learned:
                    yield Member(variant, validation)


def _generate_plane_variants(plane: PlaneModel) -> Iterator[PlaneModel]:
    if posterior := plane.posterior:
        random, readout = np.random.default_rng(0), plane.map.readout
        for _ in range(_DRAW_COUNT):
            perturbed = readout + posterior.draw_perturbation(random).reshape(readout.shape)
            yield replace(plane, map=plane.map.reservoir.with_readout(perturbed))
        return
    variants = _plane_variants.setdefault(plane, {})
    for settings in plane.settings.generate_variants():
        if settings not in variants:
            variants[settings] = None
            with suppress(ParcError, np.linalg.LinAlgError):
                if validate_model(trained := train_plane(plane.recordings, settings)).is_learned:
                    variants[settings] = trained
        if variant := variants[settings]:
            yield variant


def find_counterpart(
    transition: Transition, primary: Sequence[Transition], others: Sequence[Transition]
) -> Transition | None:
    """Return the match of `transition`, one of `primary`, in `others`: its mutual nearest."""

    def find_nearest(target: Transition, options: Sequence[Transition]) -> Transition | None:
        same_mode = filter(target.has_same_mode, options)
        return min(
            same_mode, key=lambda other: abs(other.parameter - target.parameter), default=None
        )

    match = find_nearest(transition, others)
    return match if match and find_nearest(match, primary) is transition else None


def pool_votes(
    candidate: Candidate, votes: Sequence[Transition | None], weights: Sequence[float]
) -> Candidate:
    """Widen the interval of `candidate` by the scatter of the members' `votes` about its value."""
    primary, matches = candidate.transition, [vote for vote in votes if vote]
    match_weights = np.array(list(compress(weights, votes)))
    agreement = float(match_weights.sum() / sum(weights))
    # The 70th percentile of the deviations estimates σ, and ignores one outlier.
    deviations = [abs(vote.parameter - primary.parameter) for vote in matches]
    scatter = np.quantile(deviations, 0.7, weights=match_weights, method="inverted_cdf") / agreement
    below, above = np.hypot(np.subtract(primary.limits, primary.parameter), 2 * scatter).tolist()
    low, high = primary.parameter - below, primary.parameter + above
    count = sum(vote.limits[0] <= high and low <= vote.limits[1] for vote in matches)
    is_opposed = [vote.onset not in (primary.onset, "undetermined") for vote in matches]
    is_disputed = match_weights @ is_opposed > match_weights.sum() / 5
    tally = f"{count} of {len(votes)} models agree. " if len(votes) > 1 else ""
    transition = replace(
        primary,
        interval=(low, high),
        onset="undetermined" if is_disputed else primary.onset,
        note=(tally + primary.note).strip(),
    )
    return replace(candidate, transition=transition, agreement=agreement)
