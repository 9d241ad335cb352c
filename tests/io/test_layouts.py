"""Calendars, runs side by side, stacked tables, and columns that are not variables."""

import calendar
from itertools import zip_longest

import numpy as np
import pytest

import parc_dash as parc
from tests.io.samples import ROWS, SERIES, assert_matches_series, format_table

MONTHLY = np.random.default_rng(0).normal(size=(10, 12)).round(2)
MONTHS = calendar.month_abbr[1:]
BY_YEAR = [[1990 + index, *row] for index, row in enumerate(MONTHLY.tolist())]
BY_MONTH = [[1990 + year, 1 + month, x] for (year, month), x in np.ndenumerate(MONTHLY)]
CALENDARS = {
    "month columns": format_table(" ".join(["Year", *MONTHS]), " ", rows=BY_YEAR),
    "an annual mean, newest first": format_table(
        ",".join(["YEAR", *MONTHS, "Annual"]), rows=[[*r, np.mean(r[1:])] for r in BY_YEAR[::-1]]
    ),
    "numbered month columns": format_table("yr,1,2,3,4,5,6,7,8,9,10,11,12", rows=BY_YEAR),
    "no header": format_table("", " ", rows=BY_YEAR),
    "year and month": format_table("YR,MON,x", rows=BY_MONTH),
    "month names": format_table(
        "Year,Month,x", rows=[[y, MONTHS[m - 1], x] for y, m, x in BY_MONTH]
    ),
    "a decimal year": format_table(
        "YEAR,MON,Dec year,x", rows=[[y, m, f"{y + (m - 1) / 12:.2f}", x] for y, m, x in BY_MONTH]
    ),
}


@pytest.mark.parametrize("text", CALENDARS.values(), ids=CALENDARS)
def test_a_calendar_is_one_monthly_series(read_series, text):
    timeline = read_series(text)
    np.testing.assert_array_equal(timeline.values, MONTHLY.reshape(-1, 1))
    assert timeline.clock([0, timeline.duration]) == pytest.approx([1990, 1999.917], abs=0.01)


@pytest.mark.parametrize(
    "header", ["day,min,max", "hour,min,max", "seconds,min,max", "year,min,mean", "Year,Mo,U"]
)
def test_a_variable_named_like_a_calendar_part(read_series, header):
    values = np.random.default_rng(0).integers(10, 40, (24, 2))
    timeline = read_series(format_table(header, rows=[[i, *row] for i, row in enumerate(values)]))
    np.testing.assert_array_equal(timeline.values, values)
    assert timeline.dt == 1


def test_min_after_an_hour_is_minutes(read_series):
    rows = [[*divmod(10 * i, 60), x] for i, x in enumerate(MONTHLY.flat)]
    timeline = read_series(format_table("hour,min,x", rows=rows))
    assert (timeline.dt, timeline.values.shape) == (600, (120, 1))


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%m/%d/%y", "%d-%b-%y"])
@pytest.mark.parametrize("year", [1965, 1988, 1996, 2024])
def test_two_digit_years(read_series, spelling, year):
    dates = np.datetime64(f"{year}-01-15") + np.timedelta64(25, "D") * np.arange(120)
    rows = [[f"{d:{spelling}}", x] for d, x in zip(dates.tolist(), MONTHLY.flat, strict=True)]
    timeline = read_series(format_table("date,x", rows=rows))
    assert (timeline.epoch, timeline.dt) == (dates[0], 25)
    np.testing.assert_array_equal(timeline.values, MONTHLY.reshape(-1, 1))


@pytest.mark.parametrize(
    "header",
    [
        "Data Set 1:Time(s),Data Set 1:x,Data Set 1:y,Data Set 2:Time(s),Data Set 2:x,Data Set 2:y",
        "Run 1: t,Run 1: x,Run 1: y,Latest: t,Latest: x,Latest: y",
        "Time (s) Run #1,x Run #1,y Run #1,Time (s) Run #2,x Run #2,y Run #2",
        "t,x,y,t,x,y",
        "t,x,y,t.1,x.1,y.1",
    ],
)
@pytest.mark.parametrize("row_count", [40, 15])
def test_runs_side_by_side(read, header, row_count):
    first, second = ([row[1:] for row in rows] for rows in (ROWS[:row_count], ROWS[40:]))
    rows = [a + b for a, b in zip_longest(first, second, fillvalue=[""] * 3)]
    reading = read(format_table(header, rows=rows), [1.5, 2.5])
    assert [(run.dt, len(run)) for run in reading] == [(0.05, row_count), (0.05, 40)]
    np.testing.assert_array_equal(reading[0].values, SERIES[1.5][:row_count])
    np.testing.assert_array_equal(reading[1].values, SERIES[2.5])
    assert not reading.cautions


def test_stacked_tables_are_separate_records(read_series):
    first = format_table("Time (s)   Temperature (C)", "   ", rows=[row[1:3] for row in ROWS[:40]])
    second = format_table("Time (s)   Snow   Wind", "   ", rows=[row[1:] for row in ROWS[40:]])
    text = f"{first}\n\n2.  Snowfall\n\nColumn 1: Time\nColumn 2: Snow (m/year)\n\n{second}"
    with pytest.raises(parc.Question, match="There are 2 records"):
        read_series(text)
    np.testing.assert_array_equal(read_series(text, "table 1").values, SERIES[1.5][:, :1])
    np.testing.assert_array_equal(read_series(text, "table 2").values, SERIES[2.5])
    with pytest.raises(parc.ParcError, match=r"\[table 2\], row 90: “oops”"):
        read_series(f"{text}2.0   oops   1\n")


@pytest.mark.parametrize(
    "title", ["Standard error", "x_err", "SD", "x uncertainty (mV)", "2σ", "Upper confidence limit"]
)
def test_an_uncertainty_is_no_variable(read, title):
    rows = [[*row, 1 + np.sin(row[2]) ** 2] for row in ROWS]
    text = format_table(f"parameter,time,x,y,{title}", rows=rows)
    assert_matches_series(reading := read(text))
    assert reading.roles[title] == "ignored"
    assert len(read(text, columns={title: "variable"}).variables) == 3


def test_an_error_that_changes_sign_is_a_variable(read):
    assert_matches_series(read(format_table("parameter,time,x,tracking error")))


def test_a_dated_table_with_an_empty_first_cell_and_a_total(read_series):
    rows = [[f"2024-05-{day:02}", day**2 % 11, day**2 % 7] for day in range(1, 31)]
    expected = np.array([row[1:] for row in rows], float)
    rows[0][1], expected[0, 0] = "", np.nan
    timeline = read_series(format_table("date,x,y", rows=[*rows, ["Total", 130, 60]]))
    np.testing.assert_array_equal(timeline.values, expected)


def test_one_gap_in_a_nearly_constant_series(read_series):
    indices = np.delete(np.arange(120), np.s_[50:60])
    values = 0.85 + 0.001 * MONTHLY.ravel()[indices]
    timeline = read_series(format_table("time,x", rows=zip(indices / 100, values, strict=True)))
    assert (timeline.dt, np.isnan(timeline.values).sum()) == (0.01, 10)
    np.testing.assert_allclose(timeline.values[indices, 0], values)
