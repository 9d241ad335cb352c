import pytest

from parc_dash.dashboard import sources
from parc_dash.dashboard.number_input import AmbiguousNumberError, parse_number, parse_number_list
from parc_dash.dashboard.state import parse_state
from parc_dash.dashboard.tasks.user_data import split_file_values
from parc_dash.exceptions import ParcError

SYSTEM = {"equations": "x' = p - a*x", "parameter": "p", "start": "x = 1", "train": "1,2,3"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,2", 2.2), (" −0,125 ", -0.125), ("2.000", 2), ("1,5e-3", 0.0015), (",5", 0.5),
        ("1234,567", 1234.567), ("2,0000", 2), ("+3.", 3), ("1E3", 1000),
    ],
)  # fmt: skip
def test_a_number_with_one_reading_is_parsed(text, expected):
    assert parse_number(text, "x") == expected


@pytest.mark.parametrize(
    "text", ["", "1,234.5", "1.234,5", "1,000,000", "2 000", "1_000", "nan", "1e999", "2;2", "3 V"]
)
def test_other_text_is_not_a_number(text):
    with pytest.raises(ParcError, match=f"x must be a number, not “{text}”"):
        parse_number(text, "x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []), ("2.2", [2.2]), ("2, 2", [2, 2]), ("2,2; 2,4", [2.2, 2.4]), ("2,2;", [2.2]),
        ("3.65,3.7", [3.65, 3.7]), ("1,2,3", [1, 2, 3]), ("1,2.5", [1, 2.5]), ("1,-2", [1, -2]),
        ("1 −2,", [1, -2]), ("0,0.5,1", [0, 0.5, 1]),
    ],
)  # fmt: skip
def test_a_list_with_one_reading_is_parsed(text, expected):
    assert parse_number_list(text, "x") == expected


@pytest.mark.parametrize("text", ["2,2", "0,5", "1,2, 3", "2,2 2,4", "1,000,000", "2,000; 3"])
def test_a_list_with_two_readings_is_refused(text):
    with pytest.raises(AmbiguousNumberError, match="x is ambiguous"):
        parse_number_list(text, "x")


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("m", "2,000", "“2,000” could mean 2000 or 2."),
        ("m", "2.000", "“2.000” could mean 2000 or 2."),
        ("m", "2,5", "must be a whole number from 2 to 2,000, not “2,5”"),
        ("eps", "3,625", "“3,625” could mean 3625 or 3.625."),
        ("train", "3,7", "“3,7” could be one number or two"),
    ],
)
def test_a_refused_setting_keeps_its_default(key, text, message):
    state = parse_state({key: text})
    assert message in state.rejections[key].reason
    assert state.to_query() == parse_state({}).to_query()


def test_settings_accept_a_decimal_comma():
    state = parse_state({"eps": "3,6", "rho": "0,125", "train": "3,6; 3,7", "seed": "4294967295"})
    assert (state.parameter, state.source.training_values) == (3.6, (3.6, 3.7))
    assert (state.settings.spectral_radius, state.settings.seed) == (0.125, 4294967295)


def test_the_equations_form_uses_the_same_parser():
    fields = {"constants": "a = 0,5, b = 8/3", "start": "x = 1,5", "dt": "0,1", "range": "0,4"}
    definition = sources.parse_definition(SYSTEM | fields)
    assert (definition.constants, definition.start) == ({"a": 0.5, "b": "8/3"}, {"x": 1.5})
    assert (definition.dt, definition.train, definition.range) == (0.1, (1, 2, 3), (0, 4))
    with pytest.raises(AmbiguousNumberError, match="“train” is ambiguous: “2,1”"):
        sources.parse_definition(SYSTEM | fields | {"train": "2,1, 2,15, 2,2"})


@pytest.mark.parametrize(
    ("text", "expected"), [("1,,3", ["1", "", "3"]), ("0,9;;1,5", ["0,9", "", "1,5"]), (" ", [])]
)
def test_each_file_keeps_its_position_in_the_list_of_values(text, expected):
    assert split_file_values(text) == expected
