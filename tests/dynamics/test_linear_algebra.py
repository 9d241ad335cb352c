import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator

import parc_dash as parc
from parc_dash.dynamics import linear_algebra
from parc_dash.dynamics.linear_algebra import (
    build_solver,
    compute_eigenvalues,
    compute_leading_eigenvalues,
)
from parc_dash.inference.branches import follow_branches
from tests.support import train_preset


@pytest.mark.parametrize("radius", [0.3, 2], ids=["clustered", "dispersed"])
@pytest.mark.parametrize("shift", [1, np.exp(0.4j)])
@pytest.mark.parametrize("border_scale", [None, 1e-6, 1e6])
@pytest.mark.parametrize("convert", [np.asarray, aslinearoperator])
def test_solutions_match_a_dense_solve(convert, border_scale, shift, radius, monkeypatch):
    monkeypatch.setattr(linear_algebra, "_MIN_GMRES_SIZE", 100)
    rng, size = np.random.default_rng(0), 150
    jacobian = rng.normal(0, radius / np.sqrt(size), (size, size))
    matrix, border = jacobian - shift * np.eye(size), None
    if border_scale:
        border = border_scale * rng.normal(size=size), rng.normal(size=size + 1) / 1e3
        matrix = np.vstack([np.column_stack([matrix, border[0]]), border[1]])
    right_side = rng.normal(size=len(matrix))
    solution = build_solver(convert(jacobian), shift, border)(right_side)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, right_side), rtol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, aslinearoperator])
def test_a_singular_system_gives_nan(convert):
    assert np.isnan(build_solver(convert(np.eye(3)), 1)(np.ones(3))).all()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("paper-cycle", {"leak_rate": 0.7}), ("logistic", {}), ("rossler", {})],
)
def test_matrix_free_and_dense_jacobians_give_the_same_transitions(name, overrides, monkeypatch):
    bounds = parc.preset(name).bounds
    dense = follow_branches(train_preset(name, **overrides), bounds)
    monkeypatch.setattr(linear_algebra, "MIN_MATRIX_FREE_SIZE", 10)
    matrix_free = follow_branches(train_preset(name, **overrides), bounds)
    transitions = dense.list_transitions(0)
    assert transitions
    for first, second in zip(transitions, matrix_free.list_transitions(0), strict=True):
        assert (first.kind, first.onset) == (second.kind, second.onset)
        assert first.parameter == pytest.approx(second.parameter, abs=1e-6)
    for first, second in zip(dense.crossings, matrix_free.crossings, strict=True):
        expected = first.normal_form.coefficient
        assert second.normal_form.coefficient == pytest.approx(expected, rel=1e-4)


@given(st.floats(0, 1.3), st.floats(0, 0.9), st.integers(0, 6), st.integers(0, 999))
def test_no_unstable_eigenvalue_is_missed(radius, shift, rank, seed):
    rng = np.random.default_rng(seed)
    bulk = rng.normal(0, radius / np.sqrt(150), (150, 150))
    basis = np.linalg.qr(rng.normal(size=(150, 6)))[0][:, :rank]
    outliers = basis @ np.linalg.qr(rng.normal(size=(rank, rank)))[0] @ basis.T
    matrix = shift * np.eye(150) + (1 - shift) * (bulk + 1.01 * outliers)
    leading, spectrum = compute_leading_eigenvalues(matrix), compute_eigenvalues(matrix)
    count, expected = ((np.abs(values) > 1 + 1e-9).sum() for values in (leading, spectrum))
    assert count == expected or radius < 1e-6
    assert abs(leading[0]) == pytest.approx(abs(spectrum[0]), abs=1e-8)
