import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import parc_dash as parc
from parc_dash.dashboard.controls import FIELDS_BY_KEY
from parc_dash.dashboard.pages import PAGES
from parc_dash.dashboard.rendering import render_panels
from parc_dash.dashboard.server import cache
from parc_dash.dashboard.state import ViewConfig, parse_state
from parc_dash.dashboard.tasks import predictions
from parc_dash.dashboard.tasks.base import TASKS

MAIN = (
    "verdict",
    "series",
    "eigenvalues",
    "spectrum",
    "lyapunov",
    "modulus",
    "phase",
    "neurons",
    "transitions",
)
EXPLORER = ("stability", "curve", "saturation", "separation", "heatmap", "leading")


def check(contents, caplog):
    assert not caplog.records
    json.dumps(contents, allow_nan=False)
    assert all(
        each.get("figure") or each.get("text") or each.get("rows")
        for name, each in contents.items()
        if name != "notices"
    )


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"sigma": 0}, "no loops"),
        ({"sigma": 0, "rho": 0}, "At ε"),
        ({"kb": 0}, "not learned"),
        ({"alpha": 1e-6}, "not learned"),
        ({"alpha": 0.01}, "not learned"),
        ({"beta": 0, "b": 0}, "singular"),
        ({"b": 0}, "not learned"),
        ({"rho": 3, "b": 0.1}, "not learned"),
        ({"rho": 1000}, "not learned"),
        ({"m": 2, "sigma": 1}, "not learned"),
        ({"kb": 1e12}, "not learned"),
        ({"eps": 7.5}, "beyond the slider's range"),
        ({"train": "3.7"}, "single value"),
        ({"train": "3, 3.1"}, "gives no critical value"),
        ({"preset": "rossler", "eps": -6.61}, "beyond the slider's range"),
        ({"preset": "logistic", "eps": 5}, "leaves the region of its data"),
        ({"preset": "logistic", "train": "4.5, 5"}, "infinity"),
    ],
    ids=str,
)
def test_every_corner_gives_a_picture_or_a_message(draw, caplog, query, words):
    contents = draw(MAIN, **{"m": 100} | query)
    check(contents, caplog)
    assert words in contents["verdict"]["text"]


@pytest.mark.parametrize(
    "query",
    [
        {"rho": 0},
        {"sigma": 0},
        {"rho": 1000, "weights": "positive"},
        {"mode": "driven", "alpha": 0.1},
        {"mode": "closed-loop"},
    ],
    ids=str,
)
def test_corners_of_the_explorer(draw, caplog, query):
    contents = draw(EXPLORER, **{"m": 30, "sigma": 0.2} | query)
    check(contents, caplog)
    assert "exponent is" in contents["stability"]["text"]
    assert [name for name in EXPLORER[1:] if "figure" not in contents[name]] == []


@pytest.mark.parametrize(
    ("kind", "without"),
    [
        ("next-generation", {"lyapunov", "neurons"}),
        ("delay-line", {"lyapunov"}),
        ("state-space", {"lyapunov", "neurons"}),
    ],
)
def test_each_kind_of_reservoir_fills_the_panels_that_apply_to_it(draw, caplog, kind, without):
    contents = draw([*MAIN, "diagram", "snippet"], reservoir=kind, preset="cycle")
    check(contents, caplog)
    assert "Hopf bifurcation at 3.62" in contents["verdict"]["text"]
    plots = {
        "series",
        "eigenvalues",
        "spectrum",
        "lyapunov",
        "modulus",
        "phase",
        "neurons",
        "diagram",
    }
    assert {name for name in plots if "figure" not in contents[name]} == without
    assert not [name for name in plots if contents[name].get("tone") == "bad"]
    names = {}
    exec(contents["snippet"]["text"], names)
    assert names["transitions"][0].rounded_values[0] in contents["verdict"]["text"]


def test_the_size_plot_has_the_leading_eigenvalue_of_an_unstable_point(draw):
    figure = draw(["modulus"], preset="ikeda")["modulus"]["figure"]
    model = predictions.get_model(parse_state({"preset": "ikeda"}))
    assert 2 < abs(model.eigenvalues(0.94)[0]) < figure["layout"]["yaxis"]["range"][1]


@pytest.mark.parametrize("size", [30, 40, 50])
def test_the_sentence_never_denies_a_transition_that_it_mentions(draw, size):
    text = draw(["verdict"], m=size)["verdict"]["text"]
    assert "Hopf" in text
    assert "no transition" not in text


@pytest.mark.parametrize(
    ("query", "later"),
    [
        ({"eps": 3.62}, True),
        ({"eps": 3.7}, False),
        ({"preset": "rossler"}, True),
        ({"kb": 0}, False),
    ],
    ids=str,
)
def test_the_series_says_when_the_sentence_is_about_later(draw, query, later):
    assert ("This run ends before" in draw(["series"], **query)["series"]["text"]) == later


def test_a_prediction_that_has_left_its_data_has_no_spectrum(draw):
    shown = draw(["spectrum"], preset="logistic", eps=5)["spectrum"]
    assert "no spectrum" in shown["text"]
    assert not any(
        each["x"]["bdata"] for each in shown["figure"]["data"] if "Predicted" in each["name"]
    )


@pytest.mark.parametrize("radius", [0.5, 1])
def test_a_cycle_is_given_no_fractal_dimension(draw, radius):
    text = draw(["leading"], mode="closed-loop", rho=radius, m=100, count=5)["leading"]["text"]
    assert "no fractal" in text


def test_the_three_kinds_cross_alike(draw):
    shown = draw(["kinds"], asking={"switches": {"kinds": True}}, preset="cycle")["kinds"]
    assert [row[4] for row in shown["rows"][1:]] == ["0.03581"] * 3
    assert "the same in all of them" in shown["text"]


@given(
    st.dictionaries(
        st.sampled_from([*FIELDS_BY_KEY, "other"]),
        st.one_of(st.text(max_size=8), st.floats().map(str)),
    )
)
def test_a_mangled_url_gives_a_valid_state_that_survives_being_written_again(query):
    state = parse_state(query)
    again = parse_state(state.to_query())
    assert (again.settings, again.view, again.notices) == (state.settings, state.view, [])


def test_the_server_enforces_its_own_limits():
    state = parse_state(
        {"m": "4000", "members": "100000", "train": " ".join(f"3.{i}" for i in range(50))}
    )
    assert (state.settings.size, state.view.member_count, len(state.source.training_values)) == (
        2000,
        20,
        3,
    )
    assert len(state.notices) == 3
    assert render_panels({"query": []}, "")["notices"] == ["The request was not understood."]


def test_moving_the_parameter_never_retrains_and_thirty_visitors_cause_one_training(monkeypatch):
    calls = []
    monkeypatch.setattr(quick, "train", lambda *given: calls.append(1) or parc.train(*given))
    states = [
        parse_state({"seed": "77", "m": "100", "eps": str(3.5 + index / 100)})
        for index in range(30)
    ]
    threads = [
        threading.Thread(target=predictions.compare_runs.get_result, args=(state,))
        for state in states
    ]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    cache._memory_cache.clear()  # as in another web process
    assert predictions.get_model(states[0]).settings.seed == 77
    assert calls == [1]


OF_A_PLANE = {"boundary", "true_curves"}
CHANGES = {
    "m": 60,
    "weights": "gaussian",
    "standardise": "true",
    "washout": 7,
    "seed": 9,
    "train": "3.66, 3.7",
    "preset": "cycle",
}


@pytest.mark.parametrize(
    "key", [*(k.key for k in parc.Hyperparameters.get_field_specs().values()), "train", "preset"]
)
def test_every_setting_is_part_of_the_cache_keys(key):
    base = {"m": "50", "sigma": "0.2"}
    first, second = parse_state(base), parse_state(base | {key: str(CHANGES.get(key, 0.123))})
    assert (predictions.get_model(first).map.readout.tobytes()) != predictions.get_model(
        second
    ).map.readout.tobytes()
    shared = {
        name for name, study in TASKS.items() if study.get_key(first) == study.get_key(second)
    }
    over_radii = {"overview", "curves", "heat_map", "skill"} if key == "rho" else set()
    of_no_model = {"experiment", "forecast", "reading", "squeezed", "watched"}
    assert shared - of_no_model - OF_A_PLANE <= {"true_diagram"} | over_radii


def test_the_boundary_depends_on_the_settings_and_not_on_the_chosen_point():
    def keys(**query):
        state = parse_state({"preset": "detuning"} | query)
        return [TASKS[name].get_key(state) for name in ("boundary", "true_curves", "comparison")]

    assert np.equal(keys(), keys(eps2="5.1")).tolist() == [True, True, False]
    assert np.equal(keys(), keys(m="50")).tolist() == [False, True, False]
    assert not np.equal(keys(), keys(train="4, 4.1, 4.2")).any()


def test_the_view_shares_no_url_key_with_the_settings():
    assert not {k.key for k in ViewConfig.get_field_specs().values()} & {
        k.key for k in parc.Hyperparameters.get_field_specs().values()
    }


class Watched:
    """Stands in for the view, and notes which of its settings are read."""

    def __init__(self, view):
        self.view, self.read = view, set()

    def __getattr__(self, name):
        self.read.add(name)
        return getattr(self.view, name)


@pytest.mark.parametrize(
    "name",
    sorted(
        TASKS.keys()
        - {"experiment", "forecast", "reading", "squeezed", "opening", "reel", *OF_A_PLANE}
    ),
)
def test_all_that_a_study_reads_from_the_view_is_part_of_its_key(name):
    state = parse_state({"preset": "logistic", "m": "20", "sigma": "0.3", "members": "2"})
    by_run, by_key = Watched(state.view), Watched(state.view)
    TASKS[name].run(replace(state, view=by_run), lambda *_: None)
    TASKS[name].get_key(replace(state, view=by_key))
    assert by_run.read <= by_key.read


def test_each_value_of_the_parameter_has_its_own_run(model):
    for parameter in (3.5, 3.7):
        shown = predictions.compare_runs.get_result(
            parse_state({"eps": str(parameter)})
        ).predicted.series
        assert shown == pytest.approx(model.predict(parameter, len(shown)), abs=1e-6)


def test_the_axis_holds_a_run_that_leaves_the_range_of_the_data(draw):
    series = draw(["series"], preset="logistic", eps=3.9)["series"]
    low, high = series["figure"]["layout"]["yaxis"]["range"]
    assert low < 0.095 < 0.975 < high  # the extremes of the attractor


@pytest.mark.parametrize("kind", ["next-generation", "delay-line", "state-space"])
def test_every_page_opens_with_every_kind_of_reservoir(draw, kind):
    for page in PAGES.values():
        assert "slider-rho" not in str(
            page.layout(parse_state({**page.defaults, "reservoir": kind}))
        )
    shown = draw(EXPLORER, reservoir=kind)
    assert all("only to the echo-state" in shown[name]["text"] for name in EXPLORER)
