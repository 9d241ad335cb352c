import json

import numpy as np
import pytest
from click.testing import CliRunner

import parc_dash as parc
from parc_dash.cli import main
from tests.io.samples import ROWS, SERIES, assert_matches_series, format_table

X = SERIES[1.5][:, 0]


def format_core(title):
    return format_table(f"{title},d18O", rows=[[1000 + 10 * i, x] for i, x in enumerate(X)])


@pytest.mark.parametrize(
    ("title", "unit"),
    [
        ("yrBP", "yr BP"),
        ("age_calBP", "BP"),
        ("Age [ka BP]", "ka BP"),
        ("Age (Ma)", "Ma"),
        ("age_kyr", "kyr"),
        ("Time (cal yr B.P.)", "yr BP"),
        ("years ago", "years ago"),
        ("GICC05 yr b2k", "yr b2k"),
        ("Year BCE", "Year BCE"),
    ],
)
def test_a_title_that_proves_an_age(read_series, title, unit):
    timeline = read_series(format_core(title))
    np.testing.assert_array_equal(timeline.values[:, 0], X[::-1])
    assert (timeline.format_time(0), timeline.axis_label) == (f"age 1390 {unit}", f"age ({unit})")
    assert timeline.clock([0, 390]).tolist() == [1390, 1000]


@pytest.mark.parametrize("title", ["Time (ka)", "age", "Age (years)", "kyr", "Depth (cm)"])
def test_a_title_that_may_be_an_age_is_a_question(read_series, title):
    with pytest.raises(parc.Question, match="could be an age, which counts backwards"):
        read_series(format_core(title))
    for role, expected in (("age", X[::-1]), ("time", X)):
        timeline = read_series(format_core(title), columns={title: role})
        np.testing.assert_array_equal(timeline.values[:, 0], expected)


@pytest.mark.parametrize("title", ["BP (mmHg)", "I (mA)", "I (kA)", "voltage", "age (days)"])
def test_a_rising_column_beside_a_time_is_no_age(read_series, title):
    rows = [[i, 100 + i**1.5, x] for i, x in enumerate(X)]
    timeline = read_series(format_table(f"time,{title},x", rows=rows))
    assert timeline.age_unit is None
    np.testing.assert_array_equal(timeline.values[:, 1], X)


def test_depth_is_no_variable_and_the_stated_missing_value_is_missing(read_series):
    rows = [[i**1.5, 10 * i, -1 if i == 5 else x] for i, x in enumerate(X)]
    text = "# Missing Values: -1\n" + format_table("depth_mm\tage_calBP\td18O", "\t", rows=rows)
    expected = np.where(np.arange(40) == 5, np.nan, X)[::-1, None]
    np.testing.assert_array_equal(read_series(text).values, expected)


def test_a_row_of_units_proves_an_age(read_series):
    rows = [[i**1.5, 10 * i, x] for i, x in enumerate(X)]
    timeline = read_series(format_table("Depth,Age,d18O\ncm,ka BP,permil", rows=rows))
    assert (timeline.axis_label, timeline.labels.variables) == ("age (ka BP)", ("d18O",))
    np.testing.assert_array_equal(timeline.values[:, 0], X[::-1])


def test_read_takes_the_role(read):
    text = format_table("parameter,Time (ka),x,y", rows=[[p, 12 - t, x, y] for p, t, x, y in ROWS])
    assert_matches_series(reading := read(text, columns={"Time (ka)": "age"}))
    assert (reading.roles["Time (ka)"], reading.labels.time_unit) == ("age", "ka")
    with pytest.raises(parc.ParcError, match="cannot both be the time"):
        read(text, columns={"Time (ka)": "age", "x": "time"})


def test_a_warning_is_dated_as_an_age(tmp_path):
    random, values = np.random.default_rng(0), [0.0]
    for eigenvalue in np.linspace(-0.2, -0.8, 3000):  # it reaches -1 at step 4000, or 10 ka
        values.append(eigenvalue * values[-1] + random.normal())
    rows = [[f"{50 - 0.01 * i:.2f}", x] for i, x in enumerate(values)][::-1]
    (path := tmp_path / "core.csv").write_text(format_table("Time (ka),x", rows=rows))
    result = parc.watch(path, columns={"Time (ka)": "age"})
    oldest, youngest = result.timeline.clock(result.interval)
    assert 20 > oldest > 10 > youngest
    assert f"as early as age {round(oldest, 1):g} ka" in result.summary
    axis = result.plot("series").layout.xaxis
    assert (axis.title.text, axis.range[0]) == ("age (ka)", 50)
    arguments = ["watch", str(path), "--column", "Time (ka)", "age", "--until", "49.7", "--json"]
    assert "31 samples" in json.loads(CliRunner().invoke(main, arguments).stdout)["summary"]
