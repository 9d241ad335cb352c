"""The search for a crisis in an ensemble of reservoirs.

Any reservoir diverges somewhere far from its data, and a single one cannot tell that from a
crisis. Where it diverges is an accident of its random weights, though, while a learned collapse
belongs to the system. So a crisis needs most reservoirs to collapse at about the same ε, through
the same exit, and only beyond the recorded values.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain, combinations, islice

import numpy as np

from parc_dash.arrays import State, States
from parc_dash.dynamics.continuation import (
    NoFixedPointError,
    continue_fixed_point,
    find_slow_points,
)
from parc_dash.dynamics.crises import CrisisEstimate, EscapeTimes, find_crisis, measure_escape_times
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.linear_algebra import compute_leading_eigenvalues, select_jacobian
from parc_dash.inference.branches import SearchInterval, is_chaotic
from parc_dash.inference.checks import MAX_DISSENT, decide_result
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode, Transition
from parc_dash.inference.pipeline import VARIANT_COUNT, Member, generate_variants, pool_votes
from parc_dash.inference.results import Candidate, CrisisSearch, Result, Segment
from parc_dash.models.model import Model
from parc_dash.threads import map_in_threads

MEMBER_COUNT = 7
_STEP_COUNT = 3000
"""Steps for which each orbit is run."""
_ORBIT_COUNT = 32
"""In each round of one search. Half as many add half to the error."""
_EXIT_TOLERANCE = 0.5
"""Exits within this many standard deviations of the data are the same."""


def find_model_collapse(
    model: Model, side: SearchInterval, steps: int = _STEP_COUNT
) -> CrisisEstimate:
    """Find where one reservoir's chaos collapses, going outwards from the data."""
    edge, far = side
    envelope = model.compute_envelope(edge)
    saddles = _find_saddles(model, edge, envelope)

    def launch(parameter: float) -> States:
        starts: list[States] = [np.empty((len(states), 0))]
        for saddle in saddles:
            with suppress(NoFixedPointError):
                starts.append(
                    _perturb_saddle(
                        model, continue_fixed_point(model.map, saddle, edge, parameter), parameter
                    )
                )
        return np.hstack(starts)

    states = model.sample_states(edge, _ORBIT_COUNT)
    return find_crisis(
        model.map, states, edge, far, envelope, sample_unstable_manifolds=launch, steps=steps
    )


def search_ensemble(
    models: Iterator[Model], sides: Sequence[SearchInterval]
) -> Iterator[tuple[float, dict[SearchInterval, tuple[Segment, CrisisSearch]]]]:
    """Search with two models at a time. Yield the fraction done, and the evidence on each side."""
    primary = next(models)
    members = islice(chain([primary], models), MEMBER_COUNT)
    jobs = chain([(primary, 3 * _STEP_COUNT // 4)], ((model, _STEP_COUNT) for model in members))
    collapses: dict[SearchInterval, list[CrisisEstimate]] = {side: [] for side in sides}
    remaining, done_count = list(sides), 0
    for pair in batched(jobs, 2, strict=False):
        for side in remaining:
            collapses[side] += map_in_threads(partial(_run_job, side), pair)
        done_count += len(pair)
        found = {side: pool_collapses(primary, side, *collapses[side]) for side in sides}
        yield done_count / (MEMBER_COUNT + 1), found
        if done_count > MEMBER_COUNT / 2:  # if none has collapsed, the rest cannot be a majority
            remaining = [s for s in remaining if any(c.parameter is not None for c in collapses[s])]
        if not remaining:
            return


def _run_job(side: SearchInterval, job: tuple[Model, int]) -> CrisisEstimate:
    return find_model_collapse(job[0], side, job[1])


def pool_collapses(
    model: Model, side: SearchInterval, shorter: CrisisEstimate, *collapses: CrisisEstimate
) -> tuple[Segment, CrisisSearch]:
    """Return the evidence of the reservoirs' `collapses`, the first of which is that of `model`.

    All of them see a slow collapse too late. `shorter` is the first search with three quarters of
    the steps. If that bias falls as 1/steps, three times their difference remains.
    """
    values = tuple(collapse.parameter for collapse in collapses)
    search = CrisisSearch(
        values, EscapeTimes.concatenate([collapse.escape_times for collapse in collapses])
    )
    found = [value for value in values if value is not None]
    if len(found) <= MAX_DISSENT * len(values):
        return Segment(side, stable_distance=side.get_distance(side.end)), search
    exits = [c.exit_points / model.channel_scales for c in collapses if c.parameter is not None]
    gaps = [
        np.median(np.linalg.norm(first[:, None] - second, axis=2).min(axis=1))
        for first, second in combinations(exits, 2)
    ]
    bias = 0 if shorter.parameter is None else 3 * abs(shorter.parameter - found[0])
    error, median = bias + min(c.resolution for c in collapses), float(np.median(found))
    candidate = Candidate(
        Transition("crisis", median, None, "jump", (median - error, median + error)),
        is_divergence=not gaps or bool(np.median(gaps) > _EXIT_TOLERANCE),
    )
    votes = [None if value is None else Transition("crisis", value) for value in values]
    candidate = pool_votes(candidate, votes, [1] * len(votes))
    # A stray reservoir's long lifetimes, next to a crisis of its own, would distort the plot.
    low, high = candidate.transition.limits
    kept = [
        c.escape_times for c in collapses if c.parameter is not None and low <= c.parameter <= high
    ]
    return Segment(side, (candidate,)), CrisisSearch(values, EscapeTimes.concatenate(kept))


def _find_saddles(model: Model, parameter: float, envelope: Envelope) -> list[State]:
    """Return saddles that the data pass by and whose two unstable branches stay chaotic."""
    saddles = []
    for state in model.find_fixed_points_near(
        find_slow_points(model.get_samples_at(parameter)), parameter
    ):
        values = compute_leading_eigenvalues(select_jacobian(model.map, state, parameter))
        is_saddle = (np.abs(values) > 1).sum() == 1 and values[0].real > 1
        if is_saddle and envelope.compute_excess(model.map.observe(state)) < 0.2:
            starts = _perturb_saddle(model, state, parameter)
            if not measure_escape_times(
                model.map, starts, np.full(2, parameter), envelope, 4
            ).has_escaped.any():
                saddles.append(state)
    return saddles


def _perturb_saddle(model: Model, saddle: State, parameter: float) -> States:
    """Return a state just off the saddle on each branch of its unstable manifold."""
    jacobian, direction = select_jacobian(model.map, saddle, parameter), np.ones(len(saddle))
    for _ in range(50):
        direction = jacobian @ direction
        direction /= np.linalg.norm(direction)
    return saddle[:, None] + 1e-5 * np.outer(direction, [1, -1])


def search_crises(
    primary: Member,
    result: Result,
    report: Callable[[float, Result], None] = lambda fraction, partial: None,
    others: Iterable[Member] | None = None,
) -> Result:
    """Search each pending segment with an ensemble, calling `report` as that fills in."""
    if not result.is_pending:
        return result
    evidence = result.evidence
    sides = [segment.interval for segment in evidence.segments if segment.is_pending]
    variants = (m.model for m in (generate_variants(primary) if others is None else others))
    first = list(islice(variants, VARIANT_COUNT))
    if not first or not all(is_chaotic(model, side.edge) for model in first for side in sides):
        obstacle = Diagnostic(DiagnosticCode.UNCONFIRMED, detail="chaotic motion")
        blocked = (replace(s, obstacle=obstacle, is_pending=False) for s in evidence.segments)
        return decide_result(replace(evidence, segments=tuple(blocked)))
    for fraction, found in search_ensemble(chain([primary.model], first, variants), sides):
        searches = tuple(search for _, search in found.values())
        report(fraction, replace(result, evidence=replace(evidence, crisis_searches=searches)))
    segments = [found[s.interval][0] if s.is_pending else s for s in evidence.segments]
    return decide_result(replace(evidence, segments=tuple(segments), crisis_searches=searches))
