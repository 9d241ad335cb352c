"""The fit by prediction error, against finite differences and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import parc_dash as parc
from parc_dash.models.monomials import get_monomials
from parc_dash.models.state_space.fitting import initialise_fit, invert_positive_definite
from parc_dash.models.state_space.predictor import PolynomialDynamics
from parc_dash.models.state_space.segments import Segments
from tests.support import make_ring_downs

PRODUCTS = get_monomials(2, 3, 2)


def field(is_flow):
    return PolynomialDynamics(
        PRODUCTS, np.random.default_rng(0).normal(0, 0.03, (2, len(PRODUCTS))), is_flow
    )


def test_a_flow_is_integrated_to_fourth_order():
    flow, start = field(True), np.array([0.4, -0.7])
    exact = solve_ivp(
        lambda _, x: flow.weights @ PRODUCTS(np.append(x, [0.3, 1])), (0, 1), start, rtol=1e-12,
        atol=1e-12,
    )  # fmt: skip
    np.testing.assert_allclose(flow.step(start, 0.3), exact.y[:, -1], atol=1e-7)


@pytest.mark.parametrize("is_flow", [False, True])
def test_the_derivatives_of_a_step_match_finite_differences(is_flow):
    own, random = field(is_flow), np.random.default_rng(1)
    states, along, more = (
        random.normal(size=(2, 5)),
        random.normal(size=2),
        random.normal(size=own.weights.shape),
    )
    jacobians, effects, features = own.differentiate(states, 0.2)

    def moved(h):
        return replace(own, weights=own.weights + h * more).step(states + h * along[:, None], 0.2)

    expected = jacobians @ along + (effects @ features).reshape(5, 2, -1) @ more.ravel()
    np.testing.assert_allclose((moved(1e-6) - moved(-1e-6)).T / 2e-6, expected, atol=1e-7)


def test_the_score_is_the_slope_of_the_likelihood():
    """With hidden states, gains, and stretches of unequal length."""
    data = [
        each.slice_samples(0, 60 + 7 * k)
        for k, each in enumerate(make_ring_downs(0.1, variables=1))
    ]
    stretches = Segments.from_series(
        [3 * r.values for r in data], [r.parameters - 0.5 for r in data]
    )
    fit = initialise_fit(stretches, PRODUCTS, 1, True, 8).optimise(1)
    predictor = fit.run.predictor
    along = np.random.default_rng(0).normal(size=predictor.unknowns.shape)

    def cost(h):
        starts = fit.run.starts + h * (fit.equations.start_steps[..., :-1] @ -along).T
        moved = predictor.with_unknowns(predictor.unknowns + h * along).run_filter(
            stretches, starts
        )
        return moved.cost + 2 * np.square(starts - fit.start_estimates).sum()

    slope = (cost(1e-7) - cost(-1e-7)) / 2e-7
    assert -fit.equations.scores.sum(axis=0) @ along == pytest.approx(slope, rel=0.01)


def test_stretches_hold_every_sample_once():
    lengths = [7, 300, 1001, 40]
    series = np.split(np.arange(sum(lengths), dtype=float)[:, None], np.cumsum(lengths)[:-1])
    whole = Segments.from_series(series, [np.full(n, k) for k, n in enumerate(lengths)])
    for each in (whole, whole.split(34, 1)):
        assert sorted(each.samples[:, 0][each.mask > 0]) == list(range(sum(lengths)))


def test_the_inverse_of_a_badly_scaled_matrix():
    scale, core = np.array([1e-9, 1, 1e9]), np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2.0]])
    found, logarithm = invert_positive_definite(core * np.outer(scale, scale))
    np.testing.assert_allclose(found * np.outer(scale, scale), np.linalg.inv(core), atol=1e-9)
    assert logarithm == pytest.approx(np.log(4))


def test_noise_that_drives_is_told_from_noise_that_blurs():
    """Plain regression would give 0.9·0.84 here, and Kalman's gain is known in closed form."""
    random = np.random.default_rng(0)
    data = [
        parc.Recording(
            eps, lfilter([1], [1, -0.9], random.normal(size=8000)) + random.normal(size=8000)
        )
        for eps in (1, 2, 3)
    ]
    model = parc.train(data, parc.StateSpace())
    doubt = max(np.roots([1, -0.81, -1]))  # P = 0.81·P/(P + 1) + 1
    assert model.eigenvalues(2)[0] == pytest.approx(0.9, abs=0.01)
    assert model.map.gain[0, 0] == pytest.approx(doubt / (doubt + 1), abs=0.03)
    assert not parc.train(make_ring_downs(0.1), parc.StateSpace()).map.gain.any()


def test_a_hidden_variable_is_found_and_the_model_file_keeps_the_errors(tmp_path):
    model = parc.train(make_ring_downs(0.1, variables=1), parc.StateSpace())
    assert model.settings.hidden == 1
    assert np.log(model.eigenvalues(0.5)[0]).real / 0.1 == pytest.approx(-0.1, rel=0.03)
    parc.save(model, tmp_path / "model.npz")
    (found,), (again,) = (
        parc.find_transitions(m, (0, 1.4)) for m in (model, parc.load(tmp_path / "model.npz"))
    )
    assert found.interval == pytest.approx((1, 1), abs=0.05)
    assert again.interval == pytest.approx(found.interval)


def test_many_channels_are_cut_to_those_that_move():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(2, 20))
    data = [
        parc.Recording(r.parameter, r.values @ mixing + random.normal(0, 0.03, (len(r), 20)), r.dt)
        for r in make_ring_downs()
    ]
    model = parc.train(data, parc.StateSpace())
    assert model.map.channels.shape == (20, 2)
    assert abs(model.eigenvalues(1)[0]) == pytest.approx(1, abs=5e-4)


def test_too_many_weights_are_refused(recordings):
    with pytest.raises(parc.ParcError, match="Lower the degree"):
        parc.train(recordings, parc.StateSpace(degree=7))
