import json
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import parc_dash as parc
from parc_dash.cli import main
from parc_dash.datasets.ground_truth import iter_true_boundary
from parc_dash.forecasting.preprocessing import preprocess_plane
from parc_dash.models.monomials import Monomials, count_monomials
from testbed.two_parameter_systems import TWO_PARAMETER_SYSTEMS

HENON = TWO_PARAMETER_SYSTEMS["Hénon, flip"]
KINDS = [
    parc.Hyperparameters(size=120, spectral_radius=1e-3, noise=0, washout=1),
    parc.NextGeneration(noise=0),
    parc.DelayLine(size=120, feedback=0.01, separation=1, noise=0, washout=1),
    parc.StateSpace(degree=3, hidden=0, form="map"),
]


@cache
def simulate_grid(name="Hénon, flip", noise=0):
    case, random = TWO_PARAMETER_SYSTEMS[name], np.random.default_rng(0)
    clean = parc.simulate(
        case.build_system(),
        list(product(case.first_values, case.second_values)),
        **case.simulation_options,
    )
    scale = noise * np.vstack([run.values for run in clean]).std(axis=0)
    return [parc.Recording(r.point, random.normal(r.values, scale), r.dt, r.labels) for r in clean]


def train_exact_model(**changes):
    return parc.train(simulate_grid(), KINDS[1].replace(**changes))


def test_a_tuple_is_two_parameters_and_an_array_is_a_ramp():
    pair, ramp = (parc.Recording(parameter, [0.0, 1.0]) for parameter in ((3.6, 5), [3.6, 5]))
    assert (pair.point, pair.ramp, pair.slice_samples(0, 1).point) == ((3.6, 5), None, (3.6, 5))
    assert (ramp.second, ramp.ramp.tolist()) == (None, [3.6, 5])


@pytest.mark.parametrize("seed", range(4))
def test_a_polynomial_on_a_line_has_the_same_values(seed):
    random, products = np.random.default_rng(seed), Monomials(2, 4, 3, 2)
    weights, x, p = random.normal(size=(2, len(products))), random.normal(size=2), random.normal()
    mixing = np.vstack([random.normal(size=(2, 2)), [0, 1]])
    restricted, line_weights = products.restrict_to_line(weights, mixing)
    assert len(products) == count_monomials(2, 4, 3, 2)
    assert line_weights @ restricted(np.r_[x, p, 1]) == pytest.approx(
        weights @ products(np.r_[x, mixing @ [p, 1]])
    )


@pytest.mark.parametrize("settings", KINDS, ids=lambda settings: settings.kind.name)
def test_every_kind_finds_the_henon_flip_after_saving_and_loading(settings, tmp_path):
    parc.save(trained := parc.train(simulate_grid(), settings), tmp_path / "model.npz")
    model = parc.load(tmp_path / "model.npz")
    assert np.array_equal(model.predict((0.3, 0.31), 9), trained.predict((0.3, 0.31), 9))
    assert model.provenance == trained.provenance
    (curve,) = parc.find_boundary(model, (0.15, 0.45), (0.26, 0.34))
    p, q = curve.points.T
    assert (curve.kind, sorted(q[[0, -1]])) == ("flip", pytest.approx([0.26, 0.34]))
    assert p == pytest.approx(HENON.compute_critical_value(q), abs=0.007)
    assert np.abs(np.diff(q)).max() < 0.02


def test_all_lines_through_a_point_agree_there():
    model, point = train_exact_model(), np.array([0.3, 0.32])
    a, b = point
    x = (b - 1 + np.sqrt((1 - b) ** 2 + 4 * a)) / (2 * a)
    for step in ([1, 0], [0, 1], [1, -0.3], [0.1, 0.5]):
        line = model.along(point, point + step)
        eigenvalues = line.eigenvalues(point[line.line.axis])
        assert np.sort(eigenvalues.real) == pytest.approx(
            np.sort(np.roots([1, 2 * a * x, -b])), abs=1e-5
        )


@pytest.mark.parametrize("name", ["Brusselator, Hopf", "Double well, fold"])
def test_noise_does_not_move_the_boundary(name):
    case = TWO_PARAMETER_SYSTEMS[name]
    boundary = parc.find_boundary(
        parc.train(simulate_grid(name, 0.02)), case.bounds, case.second_values[::2]
    )
    (curve,) = boundary
    expected, distance = (
        case.compute_critical_value(curve.points[:, 1]),
        curve.points[:, 0] - case.first_values[-1],
    )
    assert np.abs((curve.points[:, 0] - expected) / distance).max() < 0.1
    assert ((curve.inner - curve.points) * (curve.outer - curve.points) <= 0).all()
    assert 0 < np.median(curve.outer[:, 0] - curve.inner[:, 0]) < 0.3 * distance.mean()
    near, far = (
        edge[:, 0] - case.compute_critical_value(edge[:, 1]) for edge in (curve.inner, curve.outer)
    )
    assert np.mean((near < 0) & (far > 0)) > 0.5
    assert "90% band" in [trace.name for trace in boundary.plot().data]


def test_a_ramp_of_both_parameters_follows_the_map():
    path, expected = np.linspace((0.2, 0.26), (0.26, 0.34), 30), [(1.1, 0.3)]
    for a, b in path:
        x, y = expected[-1]
        expected.append((1 - a * x * x + y, b * x))
    actual = train_exact_model().follow(path, parc.Recording(0.2, expected[:1] * 2))
    np.testing.assert_allclose(actual, expected[1:], atol=1e-6)
    with pytest.raises(parc.ParcError, match="straight line"):
        train_exact_model().follow([(0.2, 0.3), (0.21, 0.34), (0.3, 0.3)])


def test_a_state_space_model_replaces_a_noise_biased_reservoir():
    boundary = parc.find_boundary(
        parc.train(simulate_grid(noise=0.02), KINDS[1]), (0.15, 0.45), (0.26, 0.34)
    )
    assert boundary.model.settings.kind.name == "state-space"


def test_the_plot_of_a_biased_reservoir_draws_the_curves_of_find_boundary():
    model = parc.train(simulate_grid(noise=0.05), KINDS[1])
    (curve,) = parc.find_boundary(model, *model.region.extended_bounds)
    drawn = [trace for trace in model.plot().data if trace.name == "Learned flip"]
    assert np.nanmax(drawn[0].x) == pytest.approx(curve.points[:, 0].max(), abs=1e-6)


def test_the_preset_of_two_parameters_has_its_true_transition():
    assert [known[:2] for known in parc.preset("detuning").known] == [("neimark-sacker", 3.625)]


def test_a_clear_rectangle_a_far_one_and_a_model_that_has_not_learned():
    assert parc.find_boundary(train_exact_model(), (0.16, 0.27), (0.27, 0.33)).status == "none"
    assert parc.find_boundary(train_exact_model(), (-30, -20), (0.27, 0.33)).status == "unreliable"
    invalid = parc.find_boundary(train_exact_model(parameter_degree=0), (0.15, 0.45), (0.26, 0.34))
    assert (invalid, invalid.learned, "has not learned" in str(invalid)) == ([], False, True)
    with pytest.warns(RuntimeWarning, match="too far"):
        assert parc.find_transitions(train_exact_model().at(2), (0, 1)) == []


def test_a_curve_that_ends_at_the_extrapolation_limit_has_a_diagnostic():
    near, far = (
        parc.find_boundary(train_exact_model(), (0.15, 0.9), b) for b in [(0.26, 0.34), (-0.9, 0.9)]
    )
    assert near[0].kind == far[0].kind
    assert ("may go on" in near.reason, "may go on" in far.reason) == (False, True)


def test_a_curve_that_the_rays_graze_is_followed_to_the_edge():
    def compute_threshold(detuning):
        return (1 + detuning**2 / 4) / 2

    points = [(compute_threshold(q) + gap, q) for q in (4.8, 5, 5.2) for gap in (0.05, 0.1, 0.15)]
    model = parc.train(parc.simulate("detuning", points, 400, runs=3, kick=0.1))
    (curve,) = parc.find_boundary(model, (3.2, 4.2), (4.8, 5.2))
    assert sorted(curve.points[[0, -1], 1]) == pytest.approx([4.8, 5.2])
    assert curve.points[:, 0] == pytest.approx(compute_threshold(curve.points[:, 1]), abs=0.01)


def test_a_system_that_cannot_tip_has_no_boundary():
    random, recordings = np.random.default_rng(0), []
    for p, q in list(product([1, 2, 3], [4, 5, 6])) * 8:
        decay = p**2 + q + random.normal(0, 2) * 0.7 ** np.arange(25)
        recordings.append(parc.Recording((p, q), random.normal(decay, 0.05)))
    boundary = parc.find_boundary(parc.train(recordings), (-2, 6), (1, 9))
    assert (boundary, boundary.learned) == ([], True)
    assert boundary.status == "none" or "too far out" in boundary.reason


@pytest.mark.parametrize(
    "points", [[(1, 2), (2, 4), (3, 6.01)], [(1, 2), (2, 2), (3, 2)], [(1, 2)]]
)
def test_collinear_points_are_rejected(points):
    recordings = [parc.Recording(point, np.arange(9.0)) for point in points]
    for call in (parc.train, lambda data: parc.forecast(data, ((0, 0), (1, 1)))):
        with pytest.raises(parc.ParcError, match="lie on one line"):
            call(recordings)


def test_a_wrong_number_of_parameters_is_rejected():
    single = parc.simulate("logistic", [2.7, 2.8], 20)
    for call, message in (
        (lambda: parc.train([*simulate_grid(), *single]), "number of parameters"),
        (lambda: parc.find_boundary(parc.train(single), (0, 1), (0, 1)), "find_transitions"),
        (lambda: parc.find_transitions(train_exact_model(), (0, 1)), "find_boundary"),
        (lambda: parc.tune(simulate_grid()), "one parameter"),
        (lambda: train_exact_model().predict(0.3), "pair"),
        (lambda: parc.simulate("logistic", [(2.7, 1)]), "one parameter"),
    ):
        with pytest.raises(parc.ParcError, match=message):
            call()


@pytest.mark.parametrize("path", [((0.2, 0.28), (0.45, 0.34)), ((0.3, 0.28), (0.3, 0.42))])
def test_a_forecast_along_a_path(path):
    result = parc.forecast(simulate_grid(noise=0.02), path)
    (transition,) = result.transitions
    p, q = result.model.line.evaluate(transition.parameter)
    assert (transition.kind, p) == (
        "flip",
        pytest.approx(HENON.compute_critical_value(q), abs=0.01),
    )
    assert "It lies at p = " in str(result)


def test_a_path_that_lies_wholly_past_the_boundary_is_not_called_clear():
    result = parc.forecast(simulate_grid(), ((0.45, 0.29), (0.45, 0.31)))
    assert (result.status, result.reason[:20]) == ("unreliable", "A flip lies between ")


def test_two_parameters_in_a_table_or_with_files(tmp_path):
    parts = [
        pd.DataFrame(
            {
                "eps": r.parameter,
                "b (V)": r.second,
                "t": range(len(r)),
                "x": r.values[:, 0],
                "y": r.values[:, 1],
            }
        )
        for r in simulate_grid()
    ]
    pd.concat(parts).to_csv(path := tmp_path / "runs.csv", index=False)
    with pytest.raises(parc.Question, match="as a second parameter is"):
        parc.read(path)
    for columns in ({"b (V)": "second"}, {"eps": "parameter", "b (V)": "parameter"}):
        reading = parc.read(path, columns=columns)
        assert [run.point for run in reading] == [run.point for run in simulate_grid()]
        assert reading.summarize()[0][0] == "ε, b (V)"
    frames, points = (
        [part[["t", "x", "y"]] for part in parts[::24]],
        [r.point for r in simulate_grid()[::24]],
    )
    assert [run.point for run in parc.read(frames, points)] == points
    command = f"forecast {path} --column b second --range 0.2 0.45 --second 0.3 0.3"
    command += f" --json --model {tmp_path}/m.npz"
    answer = json.loads(CliRunner().invoke(main, command.split()).stdout)
    assert answer["transitions"][0]["parameter"] == pytest.approx(0.3675, abs=0.005)
    assert str(parc.load(tmp_path / "m.npz").labels.parameters[1]) == "b (V)"


def test_files_of_one_variable_that_share_only_the_first_value_are_no_channels():
    runs = simulate_grid()[::24]
    frames, points = [pd.DataFrame({"x": r.values[:, 0]}) for r in runs], [r.point for r in runs]
    assert [run.point for run in parc.read(frames, points)] == points


def test_offset_removal_keeps_the_dependence_of_the_fixed_point_on_each_parameter():
    random, decay = np.random.default_rng(0), np.cos(np.arange(200)) * 0.9 ** np.arange(200)
    data = [
        parc.Recording((a, b), 3 * decay + a - 2 * b + random.normal(0, 0.05))
        for a, b, _ in product([0, 1, 2], [0, 1, 2], range(3))
    ]
    region, notes = preprocess_plane(data)
    assert "shifts between runs" in notes[0]
    offsets = np.array([r.values[-1, 0] - r.parameter + 2 * r.second for r in region.recordings])
    assert np.abs(offsets).max() < 0.05


def test_typed_equations_get_an_experiment_and_their_true_curve():
    example = parc.preset(HENON.build_system())
    *_, (curve,) = iter_true_boundary(example, [0.26, 0.3, 0.34])
    assert curve[:, 0] == pytest.approx(HENON.compute_critical_value(curve[:, 1]), abs=1e-5)
    model = parc.train(example.recordings(), example.settings)
    learned = parc.find_boundary(model, (0.15, 0.45), (0.26, 0.34))[0].points
    assert learned[:, 0] == pytest.approx(HENON.compute_critical_value(learned[:, 1]), abs=0.007)
    with pytest.raises(parc.ParcError, match="one of the constants"):
        parc.equations(HENON.build_system().definition.toml_text, second="z")
