"""The checks and the decision, on synthetic evidence."""

from dataclasses import replace

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.inference.branches import Branches, SearchInterval
from parc_dash.inference.checks import decide_result
from parc_dash.inference.extrapolation import Indicator
from parc_dash.inference.outcomes import DiagnosticCode
from parc_dash.inference.results import Baseline, Candidate, Evidence, Segment

FLIP = parc.Transition("flip", 1.5, 0.5, interval=(1.4, 1.6))
FALLING = Indicator.from_measurements(
    "decay rate", np.array([0, 0.5, 1]), np.array([1.5, 1, 0.5]), np.full(3, 0.01), 0
)


def decide_candidates(*candidates, bounds=(0, 2), segment=(), **fields):
    """Decide on recordings from 0 to 1, whose state is stable up to the end of the range."""
    side = SearchInterval(1, bounds[1])
    outer = replace(Segment(side, candidates, stable_distance=bounds[1] - 1), **dict(segment))
    branches = Branches.from_ranges(bounds, np.array([0, 1]))
    return decide_result(Evidence(branches, parc.Labels(), (outer,), **fields))


def test_a_candidate_that_passes_is_reported_and_limits_the_safe_range():
    result = decide_candidates(Candidate(FLIP))
    half_width = 0.1 * (1 + 0.3 * (0.2 / 0.5) ** 2)
    (flip,) = result.transitions
    assert (result.status, replace(flip, interval=FLIP.interval)) == ("transition", FLIP)
    assert flip.interval == pytest.approx((1.5 - half_width, 1.5 + half_width))
    assert result.safe == pytest.approx((0, 1.5 - half_width))


def test_a_range_that_an_interval_spans_is_not_clear():
    wide = Candidate(replace(FLIP, interval=(0.9, 1.9)))
    result = decide_candidates(wide, bounds=(0, 1.2))
    assert (result.status, result.doubts[0].cause) == ("unreliable", DiagnosticCode.LITTLE_MARGIN)


def test_an_interval_does_not_widen_into_the_recorded_range():
    (flip,) = decide_candidates(Candidate(replace(FLIP, interval=(1.05, 1.9)))).transitions
    assert flip.interval == pytest.approx((1, 1.5 + 1.3 * 0.4))


@pytest.mark.parametrize(
    ("changes", "cause", "is_guess"),
    [
        ({"agreement": 0.5}, DiagnosticCode.UNCONFIRMED, True),
        ({"agreement": 0.8, "is_successor": True}, DiagnosticCode.UNCONFIRMED, True),
        ({"significance": 2}, DiagnosticCode.NO_SLOWING, True),
        ({"significance": 1}, DiagnosticCode.NO_SLOWING, False),
        ({"kind_probability": 0.6, "rival_kind": "fold"}, DiagnosticCode.AMBIGUOUS_KIND, True),
    ],
)
def test_a_candidate_that_fails_a_check_is_at_most_a_guess(changes, cause, is_guess):
    result = decide_candidates(replace(Candidate(FLIP), **changes))
    assert (result.status, [doubt.cause for doubt in result.doubts]) == ("unreliable", [cause])
    assert len(result.guesses) == is_guess


def test_nothing_is_reported_behind_a_candidate_that_fails():
    later = Candidate(parc.Transition("period-doubling", 1.8, 0.25), is_successor=True)
    assert len(decide_candidates(Candidate(FLIP), later).transitions) == 2
    assert decide_candidates(Candidate(FLIP, agreement=0.3), later).status == "unreliable"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"is_white_noise": True}, DiagnosticCode.ONLY_NOISE),
        ({"segment": {"dissent": 0.3}}, DiagnosticCode.DISPUTED),
        ({"segment": {"stable_distance": 0.7}}, DiagnosticCode.LITTLE_MARGIN),
        ({"bounds": (0, 3.5)}, DiagnosticCode.LITTLE_MARGIN),
        ({"baseline": Baseline.from_indicator(FALLING)}, DiagnosticCode.CLASSICAL_DIFFERS),
    ],
)
def test_what_prevents_a_range_from_being_called_clear(options, cause):
    assert decide_candidates().status == "none"
    assert [doubt.cause for doubt in decide_candidates(**options).doubts] == [cause]


@pytest.mark.parametrize(
    ("bounds", "causes"),
    [
        ((1.7, 2), [DiagnosticCode.BEFORE_RANGE]),
        ((0, 1.45), [DiagnosticCode.LITTLE_MARGIN]),
        ((0, 1.3), []),
    ],
)
def test_a_transition_outside_the_range(bounds, causes):
    result = decide_candidates(Candidate(FLIP), bounds=bounds)
    assert (result.transitions, [doubt.cause for doubt in result.doubts]) == ((), causes)
