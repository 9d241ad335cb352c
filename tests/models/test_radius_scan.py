import json

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.dynamics.lyapunov import EXPONENT_FLOOR, LyapunovExponents, measure_separation
from parc_dash.models.echo_state.adjacency import draw_graph
from parc_dash.models.echo_state.radius_scan import compute_mean_field_exponent, start_orbits
from parc_dash.models.scan_results import RadiusScan

H = parc.Hyperparameters


def test_a_quiet_network_contracts_at_the_logarithm_of_its_radius():
    radii = [0.01, 0.18, 0.5, 0.9]
    scan = parc.lyapunov(radii)
    assert scan.exponents == pytest.approx(np.log(radii), abs=3e-3)
    assert scan.measured.has_converged.all()
    assert not scan.saturation.any()


def test_a_quiet_leaky_network_has_the_exponents_of_its_jacobian():
    settings = H(size=60, density=0.2, leak_rate=0.3)
    jacobian = 0.7 * np.eye(60) + 0.3 * draw_graph(settings).scale_to_radius(0.8).toarray()
    expected = np.sort(np.log(np.abs(np.linalg.eigvals(jacobian))))[::-1][:5]
    assert parc.lyapunov([0.8], "free", settings, count=5).spectra[0] == pytest.approx(
        expected, abs=3e-3
    )


def test_the_mean_field_curve_has_its_published_values():
    values = [compute_mean_field_exponent(gain) for gain in (0.5, 1.5, 2, 3, 5, 7)]
    assert values == pytest.approx([np.log(0.5), 0.0652, 0.1547, 0.3102, 0.5324, 0.6875], abs=1e-4)


def test_dense_networks_follow_the_mean_field_curve():
    radii = [1.5, 2, 3, 5, 7]
    networks = [H(size=500, density=1, weights="gaussian", seed=seed) for seed in range(3)]
    measured = np.mean(
        [parc.lyapunov(radii, "free", each, steps=800).exponents for each in networks], axis=0
    )
    assert measured == pytest.approx(
        [compute_mean_field_exponent(each) for each in radii], abs=0.03
    )


@pytest.mark.parametrize("radius", [7, 40, 200])
def test_deep_saturation_matches_the_jacobian_at_the_fixed_point(radius):
    settings = H(size=100, density=0.15, weights="positive")
    scan = parc.lyapunov([radius], "free", settings, steps=400)
    a = draw_graph(settings).scale_to_radius(radius).toarray()
    slopes = np.cosh(np.minimum(np.abs(a @ scan.activations[-1, :, 0]), 320)) ** -2.0
    # Powers of a non-negative matrix have no cancellation, so tiny entries stay accurate.
    vector, logs = np.ones(100), []
    for _ in range(400):
        vector = slopes * (a @ vector)
        logs.append(np.log(vector.max()))
        vector /= vector.max()
    assert scan.exponents[0] == pytest.approx(np.mean(logs[100:]), rel=0.01)
    assert scan.saturation[0] > 0.95


@pytest.mark.parametrize("mode", ["free", "driven"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("density", "radius"), [(0.03, 0), (0, 1), (0.0005, 1)])
def test_a_perturbation_that_vanishes_gives_the_floor_and_no_nan(
    recordings, mode, count, density, radius
):
    scan = parc.lyapunov([radius], mode, H(density=density), recordings, count=count, steps=200)
    assert (scan.spectra == EXPONENT_FLOOR).all()
    assert bool(scan.note) == bool(radius)
    json.dumps(scan.as_dict(), allow_nan=False)


def test_without_links_only_the_leak_remains():
    assert parc.lyapunov([0], "free", H(leak_rate=0.25)).exponents == pytest.approx(
        np.log(0.75), abs=1e-5
    )


def test_the_driven_exponent_matches_a_plain_loop(model):
    settings = model.settings.replace(spectral_radius=1.5)
    a, weights = draw_graph(settings).scale_to_radius(1.5), model.map.reservoir.input_weights
    r, v, logs = np.zeros(300), np.ones(300), []
    for u in model.get_samples_at(3.7):
        r = np.tanh(2 * (a @ r + weights @ [*u, 3.7, 1]))
        v = 2 * (1 - r * r) * (a @ v)
        logs.append(np.log(np.linalg.norm(v)))
        v /= np.linalg.norm(v)
    scan = parc.lyapunov([1.5], "driven", settings, model.recordings, gain=2, steps=1600)
    assert scan.exponents[0] == pytest.approx(np.mean(logs[400:]), abs=0.01)


def test_the_closed_loop_of_a_learned_cycle_has_exponent_zero(model):
    scan = parc.lyapunov([0.18], "closed-loop", model.settings, model.recordings)
    assert scan.exponents[0] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("radius", [0.6, 3, 5])
def test_two_trajectories_part_at_the_rate_of_the_tangent_method(radius):
    orbits = start_orbits(np.full(2, radius), np.ones(2), "free", H(), None)
    slope = measure_separation(orbits.advance, orbits.states, pair_count=16, steps=100).slope
    assert slope == pytest.approx(parc.lyapunov([radius]).exponents[0], abs=0.025)


@pytest.mark.parametrize(
    ("exponents", "peak"),
    [
        ([-1, 0, 0.3, 0.1, -1], (3, 3)),
        ([-1, 0.29, 0.3, 0.28, -1], (2, 4)),
        ([-1, 0, 0.1, 0.2, 0.3], None),
        ([0, 0, 0, -9, -0.1], None),
        ([-1, 0, 0, 0, -1], None),
        ([np.nan] * 5, None),
    ],
)
def test_a_peak_is_the_whole_of_a_top_that_falls_away_on_both_sides(exponents, peak):
    measured = LyapunovExponents(np.array(exponents, float)[None, None], np.empty(0))
    assert RadiusScan("free", np.arange(1.0, 6), measured, np.empty(0)).peak_range == peak
