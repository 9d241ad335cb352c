import math
import pickle

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import parc_dash as parc
from parc_dash.dashboard import sources
from parc_dash.datasets.design import design_experiment
from parc_dash.systems.building import build_system
from parc_dash.systems.built_in import SYSTEM_FILES, get_system
from parc_dash.systems.definition import SystemDefinition
from parc_dash.systems.integration import differentiate_program
from parc_dash.systems.parser import parse_equations
from parc_dash.systems.tape import FUNCTIONS, OPERATIONS

KEYS = {"parameter": "p", "start": {"x": 0.5}, "train": [1, 2, 3], "range": [0, 4]}
quick = settings(max_examples=150, derandomize=True, deadline=None)


def rule_of(*lines, **keys):
    return parse_equations(SystemDefinition.from_mapping(KEYS | {"equations": lines} | keys)).rule


def system_of(lines, start, train, bounds):
    keys = {"equations": lines, "parameter": "p", "start": start, "train": train, "range": bounds}
    return parc.equations(sources.parse_definition(keys).toml_text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9), ("2^-x", 1 / 8), ("2^x^2", 512), ("12/x/2", 2), ("1 - x - 1", -3),
        ("x**2 − 2·x", 3), ("x² + x[n]", 12), ("1.5e1*x", 45),
        ("Ln(x) + pi", math.log(3) + math.pi),
        ("1/(1 + exp(1000*x))", 0), ("x  # a remark", 3),
    ],
)  # fmt: skip
def test_text_means_what_it_does_on_paper(text, value):
    assert rule_of("x' = p*a", f"a = {text}")(3, 1) == pytest.approx([value])


_LEAVES = st.sampled_from([("x", 0.7), ("p", 1.3), ("2", 2.0), ("0.25", 0.25)])
_SIGNS = {"+": float.__add__, "-": float.__sub__, "*": float.__mul__}
_TREES = st.recursive(
    _LEAVES,
    lambda inner: (
        st.builds(
            lambda s, a, b: (f"({a[0]} {s} {b[0]})", _SIGNS[s](a[1], b[1])),
            st.sampled_from("+-*"),
            inner,
            inner,
        )
        | inner.map(lambda a: (f"sin({a[0]})", math.sin(a[1])))
        | inner.map(lambda a: (f"(-{a[0]}^2)", -(a[1] ** 2)))
    ),
    max_leaves=8,
)


@quick
@given(_TREES)
def test_any_formula_has_its_value_on_floats_and_on_arrays(tree):
    rule = rule_of(f"x' = p + {tree[0]}")
    assert rule(0.7, 1.3) == pytest.approx([1.3 + tree[1]])
    assert rule.array_function(np.full(2, 0.7), 1.3)[0] == pytest.approx(1.3 + tree[1])


@pytest.mark.parametrize(
    "text",
    [
        f"{k}({'x, 0.2 - x^2' if len(v.partial_derivatives) > 1 else 'x'})"
        for k, v in FUNCTIONS.items()
    ]
    + ["abs(-x)", "x^x", "x^-2.5", "2^x/x", "min(x, 9)", "max(9, x) + max(x, 0)"],
)
def test_every_derivative_matches_a_difference(text):
    rule = rule_of(f"x' = p*{text}")
    difference = (rule(0.61 + 1e-6, 2)[0] - rule(0.61 - 1e-6, 2)[0]) / 2e-6
    assert differentiate_program(rule)(0.61, 1, 2)[1] == pytest.approx(
        difference, rel=1e-6, abs=1e-9
    )


_PIECES = [*"xp+-*/^()[],.'=_ 019e²\\\"\n\0", "**", "sin", "max(", "__import__", "lambda", "1e999"]


@settings(quick, max_examples=600)
@given(st.lists(st.sampled_from(_PIECES), max_size=14).map("".join) | st.text(max_size=30))
def test_any_text_is_refused_or_becomes_only_listed_operations(text):
    try:
        rule = rule_of(f"x' = p + {text}")
    except parc.ParcError:
        return
    assert set(rule.array_function.__code__.co_names) <= set(OPERATIONS)
    assert len(rule(0.3, 1)) == 1


@pytest.mark.parametrize(
    ("line", "hint", "place"),
    [
        ("x' = 2x + p", r"\* is missing", "x + p"),
        ("x' = p(1 - x)", r"\* is missing", "(1"),
        ("x' = px", r"is it p\*x", "px"),
        ("x' = p - gamma", "not known", "gamma"),
        ("x' = p*sinn(x)", "Is it sin", "sinn"),
        ("x' = p*(1 - x", "never closed", "(1"),
        ("x' = p*cos(t)", "Time cannot", "t)"),
        ("x' = p*x^1000", "highest power", "^"),
        ("x' = p + 9^9^9^9", "no finite", "^"),
        ("x' = __import__('os')", "no function", "__"),
        ("C dx/dt = p", "Divide", "C"),
        ("m(x) = p", "without its arguments", "m"),
        ("x'' = p", "two equations", "x"),
        ("x' = " + "(" * 900 + "p", "nested", "("),
        ("x' = p - y", "y has no equation", "y"),
    ],
)
def test_a_mistake_is_shown_at_its_place(line, hint, place):
    with pytest.raises(parc.ParcError, match=hint) as caught:
        rule_of(line, start={"x": 1, "y": 1})
    _, shown, pointer = str(caught.value).splitlines()
    assert shown[pointer.index("^") :].startswith(place)


@pytest.mark.parametrize(
    ("lines", "start", "cause"),
    [
        ("x' = p + x^2", "x = 1", "runs"),
        ("x[n+1] = p*x^2", "x = 2", "runs off"),
        ("x' = p", "x = 1", "never settles"),
        ("x' = p*x - x^3", "x = 0", "unstable fixed point"),
        ("x' = p/x", "x = 0", "undefined"),
        ("x' = y - p*x\ny' = p*x - y", "x = 1, y = 0", "only just stable"),
        ("x' = p - x\ny' = 1e6*(x - y)", "x = 0, y = 1", "too stiff"),
        ("x' = a\na = b\nb = a*p", "x = 1", "depends on itself"),
        ("x' = -x", "x = 1", "no effect"),
        ("x' = p" + " + x" * 5000, "x = 1", "at most 10,000"),
    ],
    ids=lambda each: each[:20],
)
def test_a_system_that_cannot_be_used_says_why(lines, start, cause):
    with pytest.raises(parc.ParcError, match=cause):
        system_of(lines, start, "1, 2, 3", "0, 4")


@pytest.mark.parametrize("name", SYSTEM_FILES)
def test_a_definition_survives_its_file_the_form_and_the_cache(name):
    system = get_system(name)
    assert SystemDefinition.from_toml(system.definition.toml_text) == system.definition
    rule = parse_equations(
        sources.parse_definition(sources.format_definition(system.definition))
    ).rule
    copy = pickle.loads(pickle.dumps(system))
    assert (
        rule(*system.initial_state, 1)
        == copy.rule(*system.initial_state, 1)
        == system.rule(*system.initial_state, 1)
    )


def test_a_function_becomes_the_equations_that_it_computes():
    def rates(x, y, p, gain=2):
        return -gain * np.tanh(np.array([x - p, y])) + [(-y) ** 2 / (1 + x * x), -abs(x - y) / 9]

    system = parc.equations(rates, start=[0.1, 0.2], train=[0.1, 0.2, 0.3], range=(0, 1))
    assert system.rule(0.3, -0.8, 0.5) == pytest.approx(rates(0.3, -0.8, 0.5))
    for wrong in (
        lambda x, p: math.exp(x),
        lambda x, p: p if x > 0 else 0,
        lambda x, p: x == p or x,
    ):
        with pytest.raises(parc.ParcError, match=r"np\.exp"):
            parc.equations(wrong, **KEYS)


@pytest.mark.parametrize(
    ("lines", "start", "train", "bounds", "kind", "truth"),
    [
        # A Brusselator in units that differ by nine orders of magnitude.
        ("u = 1e6*x\nv = y/1e3\nx' = (1 - (p + 1)*u + u^2*v)/1e6\ny' = 1e3*(p*u - u^2*v)",
         "x = 1e-6, y = 2000", "2.1, 2.15, 2.2", "1.8, 2.3", "neimark-sacker", 2),
        # Its eigenvalues are complex until just before the fold.
        ("x' = v\nv' = p/(1 - x)^2 - x - v/2", "x = 0.15, v = 0", "0.12, 0.13, 0.14", "0.1, 0.17",
         "fold", 4 / 27),
        ("x[n+1] = x^2 + p", "x = 0.1", "-1.1, -1.15, -1.2", "-1.33, -1.05",
         "period-doubling", -1.25),
        ("s' = (1 - s)/2 - p*s*i\ni' = p*s*i - i", "s = 0.8, i = 0.1", "1.1, 1.2, 1.3", "0.8, 1.4",
         "transcritical", 1),
        # The mode that fails is not the slowest in the recordings.
        ("s' = (1 - s)/10 - p*s*i\ni' = p*s*i - i", "s = 0.9, i = 0.1", "0.7, 0.8, 0.9", "0.6, 1.3",
         "transcritical", 1),
        ("x' = p*tanh(y) - x\ny' = tanh(x) - y", "x = 0.5, y = 0.2", "0.7, 0.8, 0.9", "0.6, 1.3",
         "pitchfork", 1),
    ],
)  # fmt: skip
def test_a_typed_system_has_its_exact_transition_and_a_model_that_finds_it(
    lines, start, train, bounds, kind, truth
):
    preset = parc.preset(system_of(lines, start, train, bounds))
    assert [each[:2] for each in preset.known] == [(kind, pytest.approx(truth, abs=1e-6))]
    (found,) = parc.find_transitions(
        parc.train(preset.recordings(), preset.settings), preset.bounds
    )
    distance = np.abs(np.subtract(preset.training_values, truth)).min()
    assert (found.kind, found.parameter) == (kind, pytest.approx(truth, abs=0.03 * distance))


def test_branches_that_only_come_close_are_no_transition():
    system = system_of("x' = 1e-4 + p*x - x^2", "x = 0.5", "0.1, 0.2, 0.3", "-0.2, 0.4")
    assert parc.preset(system).known == ()


def test_a_model_that_barely_misses_a_fold_gives_no_all_clear():
    system = system_of("φ' = p - sin(φ)", "φ = 0.5", "0.8, 0.85, 0.9", "0.7, 1.1")
    recordings = parc.simulate(system, np.linspace(0.8, 0.9, 5), 20, runs=45, kick=0.4)
    chosen = {"input_scale": 0.85, "parameter_gain": 0.094, "ridge": 7e-11, "noise": 0}
    model = parc.train(recordings, parc.Hyperparameters(spectral_radius=1e-4, washout=1, **chosen))
    assert parc.find_transitions(model, (0.7, 1.1)).status != "none"


def test_the_crisis_of_a_typed_map_is_found_by_running_it():
    preset = parc.preset(system_of("x[n+1] = p - x^2", "x = 0.1", "1.85, 1.9, 1.95", "1.85, 2.1"))
    assert [each[:2] for each in preset.known] == [("crisis", pytest.approx(2, abs=1e-4))]


def test_the_power_system_collapses_between_the_values_that_bracket_its_crisis():
    system = get_system("power-system")
    start = system.find_attractor_state(2.9898)
    assert system.compute_trajectory(start, 2.98982, 3000, 1e-9)[:, 3].min() > 0.7
    with pytest.raises(parc.ParcError, match="runs"):
        system.compute_trajectory(start, 2.98984, 6000, 1e-9)


@pytest.mark.parametrize(
    ("rate", "train", "true"),
    [
        ("r*x - x^3", [0.5, 0.75, 1], 0),
        ("r*x - x^2", [0.5, 0.75, 1], 0),
        ("r*x*(1 - x) - x", [1.5, 1.75, 2], 1),
    ],
)
def test_branches_that_cross_beyond_the_recorded_states_are_not_called_a_fold(rate, train, true):
    text = f"parameter = 'r'\nequations = [\"x' = {rate}\"]\nstart = {{x = 1}}\ntrain = {train}"
    example = design_experiment(parc.equations(f"{text}\nrange = [{true - 0.5}, {true + 1.2}]"))
    recordings, kind = example.recordings(), "pitchfork" if "^3" in rate else "transcritical"
    (transition,) = parc.forecast(recordings, example.bounds).transitions
    assert transition.kind == kind
    assert transition.interval[0] < true < transition.interval[1]

    found = parc.find_transitions(parc.train(recordings, example.settings), example.bounds)
    (transition,) = found or found.result.guesses
    assert transition.kind in ((kind,) if found else ("pitchfork", "transcritical"))
    assert transition.interval[0] < true < transition.interval[1]


@pytest.mark.parametrize("drag", ["v*abs(v)^0.5", "v*sqrt(x^2 + v^2)"])
def test_a_root_times_zero_has_a_slope_at_rest(drag):
    keys = {"parameter": "p", "start": {"x": 0.5, "v": 0}, "train": [-0.4, -0.3, -0.2]}
    lines = ["x' = v", f"v' = p*v - x - {drag}"]
    system = build_system(
        SystemDefinition.from_mapping(keys | {"equations": lines, "range": [-1, 1]})
    )
    exact = scipy.linalg.expm(system.dt * np.array([[0, 1], [-1, -0.3]]))
    assert system.compute_jacobian(np.zeros(2), -0.3) == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_interval_of_an_oscillator_with_quadratic_drag_reaches_its_hopf_point(side):
    def dragged(x, v, p):
        return v, p * v - x - v * abs(v)

    train = [side * each for each in (0.1, 0.15, 0.2)]
    example = parc.preset(parc.equations(dragged, start=[0.5, 0], train=train, range=(-0.3, 0.3)))
    (hopf,) = parc.find_transitions(parc.train(example.recordings(), example.settings), (-0.3, 0.3))
    assert -0.06 < hopf.interval[0] < 0 < hopf.interval[1] < 0.04
