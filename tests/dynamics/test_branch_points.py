import numpy as np
import pytest

from parc_dash.dynamics.branch_points import find_branch_point
from parc_dash.dynamics.continuation import FixedPoint
from testbed.systems import make_map


@pytest.mark.parametrize("error", [0, 1e-12, 1e-6, 0.05])
@pytest.mark.parametrize(("power", "is_symmetric"), [(2, False), (3, True)])
def test_the_branch_point_is_located_for_any_map_error(error, power, is_symmetric):
    system = make_map(lambda x, p: p * x - x**power)
    start = FixedPoint(np.zeros(1), 0.8, np.array([0.8 + 0j]))
    point = find_branch_point(system, start, 0.98, np.array([0.2]), error)
    assert point.parameter == pytest.approx(1, abs=1e-4)
    assert point.kind == ("pitchfork" if is_symmetric else "transcritical")
