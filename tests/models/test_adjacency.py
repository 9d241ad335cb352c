"""The random weights of the echo-state network, and products with the recurrent matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import parc_dash as parc
from parc_dash import Hyperparameters
from parc_dash.models.echo_state.adjacency import (
    RecurrentMatrix,
    compute_spectral_radius,
    draw_graph,
)
from parc_dash.models.recurrent import draw_input_weights
from parc_dash.models.scaling import Scaling


@given(
    st.integers(100, 320),
    st.floats(0.02, 1),
    st.sampled_from(["uniform", "gaussian", "positive"]),
    st.integers(0, 999),
)
def test_the_scaled_graph_has_the_requested_spectral_radius(size, density, weights, seed):
    graph = draw_graph(Hyperparameters(size=size, density=density, weights=weights, seed=seed))
    eigenvalues = np.linalg.eigvals(graph.scale_to_radius(0.7).toarray())
    assert np.abs(eigenvalues).max() == pytest.approx(0.7, rel=1e-7)


def test_the_radius_of_a_long_cycle_whose_eigenvalues_have_equal_moduli():
    cycle = sparse.csr_array(2 * np.roll(np.eye(200), 1, axis=1))
    assert compute_spectral_radius(cycle) == pytest.approx(2)


def test_a_chain_has_radius_exactly_zero():
    assert compute_spectral_radius(sparse.csr_array(np.triu(np.ones((200, 200)), 1))) == 0


def test_scaling_an_acyclic_graph_raises_an_error():
    with pytest.raises(parc.ParcError, match="no loops"):
        draw_graph(Hyperparameters(density=0)).scale_to_radius(0.5)


@pytest.mark.parametrize("weights", ["uniform", "gaussian", "positive"])
def test_raising_the_density_only_adds_edges(weights):
    def draw_unpermuted(density):
        graph = draw_graph(Hyperparameters(density=density, weights=weights))
        order = np.argsort(graph.permutation)
        return graph.adjacency.toarray()[np.ix_(order, order)]

    sparser, denser = draw_unpermuted(0.03), draw_unpermuted(0.1)
    assert np.array_equal(denser[sparser != 0], sparser[sparser != 0])
    assert (denser != 0).mean() == pytest.approx(0.1, rel=0.05)
    assert np.square(denser[denser != 0]).mean() == pytest.approx(1, rel=0.05)


def test_the_gain_rescales_the_parameter_weights_and_nothing_else():
    scaling = Scaling(np.zeros(3), np.ones(3), 0, 1)
    single, double = (
        draw_input_weights(0, 300, scaling, scale=2, gain=gain, bias=1) for gain in (1, 2)
    )
    np.testing.assert_allclose(double, single * [1, 1, 1, 2, 1])
    assert np.abs(single).max(axis=0) == pytest.approx([2, 2, 2, 2, 1], rel=0.03)


@pytest.mark.parametrize("batch", [1, 3, 40])
def test_private_scipy_kernels_match_the_public_product(batch):
    """`RecurrentMatrix` calls them directly, so a SciPy release that changes them must fail."""
    matrix = draw_graph(Hyperparameters(size=80, density=0.1)).adjacency
    states, out = np.random.default_rng(0).normal(size=(2, 80, batch))
    expected = out + matrix @ states
    RecurrentMatrix(matrix).add_product(states, out)
    np.testing.assert_allclose(out, expected, atol=1e-12)
