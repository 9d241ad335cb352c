import numpy as np
import pytest

from parc_dash.dynamics.continuation import (
    NoFixedPointError,
    continue_fixed_point,
    find_fixed_point,
    sweep_fixed_point,
)
from testbed.systems import make_map

FOLD = make_map(lambda x, e: x + 0.1 * (e - x * x))


def test_a_fixed_point_cannot_be_continued_past_its_fold():
    assert continue_fixed_point(FOLD, np.ones(1), 1, 0.25) == pytest.approx(0.5)
    with pytest.raises(NoFixedPointError, match="cannot be followed"):
        continue_fixed_point(FOLD, np.ones(1), 1, -0.1)
    with pytest.raises(NoFixedPointError, match="Newton"):
        find_fixed_point(FOLD, np.ones(1), -0.1)


def test_a_sweep_stays_on_its_branch_and_ends_at_the_fold():
    targets = np.random.default_rng(0).permutation(np.linspace(-0.51, 4, 60))
    points = sweep_fixed_point(FOLD, np.ones(1), 1.0, targets)
    for target, point in zip(targets, points, strict=True):
        if target < 0:
            assert isinstance(point, NoFixedPointError)
        else:
            assert point.state == pytest.approx([np.sqrt(target)], abs=1e-9)
            assert point.eigenvalues == pytest.approx([1 - 0.2 * np.sqrt(target)])


def test_the_eigenvalues_of_a_batch_are_those_of_each_jacobian(model):
    targets = np.linspace(3.4, 3.8, 9)
    for point in sweep_fixed_point(model.map, *model.central_fixed_point, targets):
        assert point.eigenvalues[:4] == pytest.approx(
            model.eigenvalues(point.parameter)[:4], abs=1e-8
        )
