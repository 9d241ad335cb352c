import pytest

from parc_dash.inference.outcomes import Transition
from parc_dash.inference.pipeline import find_counterpart, pool_votes
from parc_dash.inference.results import Candidate


def create_flip(parameter, onset="gentle", frequency=0.5):
    return Transition("flip", parameter, frequency, onset)


def test_the_scatter_of_the_votes_adds_to_the_interval_in_quadrature():
    candidate = Candidate(Transition("flip", 3.0, 0.5, "gentle", (2.85, 3.15)))
    pooled = pool_votes(candidate, list(map(create_flip, (2.9, 3.0, 3.1))), [1, 1, 1])
    assert pooled.transition.interval == pytest.approx((2.75, 3.25))
    assert (pooled.agreement, pooled.transition.onset) == (1, "gentle")


def test_agreement_is_a_fraction_of_the_weight():
    vote = create_flip(3.0)
    assert pool_votes(Candidate(vote), [vote, None, None], [6, 1, 1]).agreement == 0.75


def test_an_onset_that_a_third_of_the_members_dispute_is_undetermined():
    votes = [create_flip(3.0), create_flip(3.0), create_flip(3.0, "jump")]
    assert pool_votes(Candidate(votes[0]), votes, [1, 1, 1]).transition.onset == "undetermined"


def test_a_stray_vote_is_not_counted_as_agreeing():
    values = [0.99971, 0.99949, 0.9997, 1.00806, 0.99964, 0.99975, 0.99969]
    votes = [Transition("crisis", value) for value in values]
    pooled = pool_votes(
        Candidate(Transition("crisis", 0.9997, interval=(0.9994, 1))), votes, [1] * 7
    )
    assert pooled.transition.interval[1] < 1.001
    assert pooled.transition.note == "6 of 7 models agree."


def test_a_counterpart_has_the_same_mode_and_is_mutually_nearest():
    own, other = [create_flip(3.0), create_flip(3.4)], create_flip(3.1)
    assert find_counterpart(own[0], own, [other]) is other
    assert find_counterpart(own[1], own, [other]) is None
    assert find_counterpart(own[0], own, [create_flip(3.0, frequency=0.25)]) is None
