from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import parc_dash as parc
from parc_dash.io.timestamps import find_time_grid
from tests.io.samples import compute_wave, format_table, format_timed_table

START = datetime(2024, 5, 3, 14, 7)
INDICES = np.arange(60)


def assert_wave(reading, dt, times=INDICES):
    assert [(run.parameter, run.dt) for run in reading] == [(1, dt), (2, dt)]
    for run in reading:
        np.testing.assert_allclose(run.values[:, 0], compute_wave(times, run.parameter))


def format_dated_table(pattern, hours, start=START, indices=INDICES, **options):
    def format_time(index):
        return f"{start + timedelta(hours=hours * int(index)):{pattern}}"

    return format_timed_table(indices, format_time=format_time, **options)


@pytest.mark.parametrize("hours", [1 / 3600, 6, 8, 12, 24])
@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S+00:00",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%Y %H:%M:%S",
        '"%B %d, %Y %H:%M:%S"',
        "%Y%m%d%H%M%S",
    ],
)
def test_dates_keep_their_order_and_step(read, pattern, hours):
    reading = read(format_dated_table(pattern, hours))
    assert_wave(reading, 3600 * hours)
    assert reading.labels.time_unit == "s"


@pytest.mark.parametrize("pattern", ["%H:%M:%S", "%I:%M:%S %p", "%H:%M"])
@pytest.mark.parametrize("hours", [0.5, 6, 8, 12])
def test_time_of_day_is_unwrapped_at_midnight(read, pattern, hours):
    rows = [
        [eps, f"{START + timedelta(hours=hours * i):{pattern}}", compute_wave(i, eps)]
        for eps in (1, 2)
        for i in range(60)
    ]
    assert_wave(read(format_table("parameter,time,x", rows=rows)), 3600 * hours)


def test_durations_of_over_a_day(read):
    assert_wave(read(format_timed_table(INDICES, format_time=lambda i: f"{8 * i}:00:00")), 28_800)
    text = format_timed_table(INDICES, format_time=lambda i: f'"{timedelta(hours=8 * int(i))}"')
    assert_wave(read(text), 28_800)


def test_separate_date_and_time_columns(read):
    assert_wave(
        read(format_dated_table("%d/%m/%Y,%H:%M:%S", 24, header="parameter,Date,Time,x")), 86_400
    )


def test_utc_offset_change_is_not_a_gap(read):
    def format_time(index):
        zone = timezone(timedelta(hours=1 if index < 30 else 2))
        return (START.astimezone() + timedelta(hours=int(index))).astimezone(zone).isoformat()

    assert_wave(read(format_timed_table(INDICES, format_time=format_time)), 3600)


@pytest.mark.parametrize(
    ("text", "time_format", "dt"),
    [
        (
            format_dated_table("%d/%m/%Y", 24, datetime(2024, 3, 1), INDICES[:12]),
            "day-first",
            86_400,
        ),
        (
            format_dated_table("%y-%m-%d", 24, datetime(2024, 3, 1), INDICES[:12]),
            "year-first",
            86_400,
        ),
        (format_timed_table(INDICES[:12], format_time=lambda i: f"0:{i:02}"), "minutes-seconds", 1),
    ],
    ids=range(3),
)
def test_ambiguous_time_format_raises_question(read, text, time_format, dt):
    with pytest.raises(parc.Question, match=f"time_format='{time_format}'"):
        read(text)
    assert_wave(read(text, time_format=time_format), dt, INDICES[:12])


def test_invalid_date_error_names_its_row(read):
    with pytest.raises(parc.ParcError, match="row 5: “2024-13-06"):
        read(format_dated_table("%Y-%m-%d", 24).replace("05-06", "13-06"))


def test_descending_times_are_reversed(read):
    header, *rows = format_dated_table("%d/%m/%Y %H:%M", 8).splitlines()
    reading = read("\n".join([header, *rows[::-1]]))
    assert_wave(reading, 28_800)
    assert "reversed" in reading.notes[0]


@pytest.mark.parametrize(
    ("start", "step", "pattern"),
    [(99.9, 2.5e-4, ".6g"), (-0.03, 4e-5, ".2E"), (0, 4e-4, ".3f"), (0, 0.0125, ".2f")],
)
def test_rounded_timestamps(read, start, step, pattern):
    indices = np.arange(1500)
    text = format_timed_table(indices, format_time=lambda i: f"{start + step * i:{pattern}}")
    assert_wave(read(text), step, indices)
    assert_wave(read(text.replace("time", "clock reading")), step, indices)


@given(st.floats(0.05, 3), st.floats(-50, 50), st.integers(300, 2000))
def test_rounding_is_not_mistaken_for_gaps(step, start, row_count):
    rows = np.arange(row_count)
    grid = find_time_grid((start + step * rows).round(1), compute_wave(rows)[:, None])
    # If the resolution is close to the step, a few long steps are indistinguishable from gaps.
    if abs(step / 0.1 - 1) * row_count > 6:
        assert grid == (pytest.approx(step, rel=2e-3), None)


def test_two_time_columns_must_agree(read):
    def format_text(date_step):
        def format_time(index):
            return f"{START + timedelta(seconds=date_step * int(index))},{index / 2}"

        return format_timed_table(INDICES, format_time=format_time, header="parameter,Time,time,x")

    assert_wave(read(format_text(0.5)), 0.5)
    with pytest.raises(parc.Question, match="Time could each be the time"):
        read(format_text(3))
    assert_wave(read(format_text(3), columns={"time": "time"}), 0.5)
    assert_wave(read(format_text(3), columns={"Time": "time"}), 3)


def test_increasing_temperature_is_not_assumed_to_be_time(read):
    text = format_timed_table(
        INDICES, format_time=lambda i: 20 + np.sqrt(i + 9), header="parameter,T,x"
    )
    with pytest.raises(parc.Question, match="T could be the time or a variable"):
        read(text)
    assert read(text, columns={"T": "variable"}).variables == ("T", "x")


UNEVEN_TIMES = {
    "two steps": np.append(np.arange(0, 100, 0.5), np.arange(100, 400.0)),
    "adaptive": np.cumsum(0.7 + 0.5 * np.sin(np.arange(500) / 30)),
    "random": np.cumsum(np.random.default_rng(0).uniform(0.3, 1.5, 400)),
    "jittered": np.arange(400) + np.random.default_rng(0).uniform(-0.2, 0.2, 400),
}


@pytest.mark.parametrize("times", UNEVEN_TIMES.values(), ids=UNEVEN_TIMES)
def test_uneven_samples_are_resampled(read, times):
    reading = read(format_timed_table(times))
    assert "resampled" in reading.cautions[0]
    for run in reading:
        grid = times[0] + run.dt * np.arange(len(run))
        assert grid[-1] > times[-1] - run.dt
        np.testing.assert_allclose(run.values[:, 0], compute_wave(grid, run.parameter), atol=1e-3)


def test_timestamp_jitter_leaves_samples_unchanged(read):
    indices = np.arange(400)
    text = format_timed_table(indices, format_time=lambda i: UNEVEN_TIMES["jittered"][i])
    assert_wave(read(text), pytest.approx(1, 1e-3), indices)


def test_uniform_samples_with_irregular_timestamps_raise_question(read):
    text = format_timed_table(INDICES, format_time=lambda i: UNEVEN_TIMES["random"][i])
    with pytest.raises(parc.Question, match=r"uneven.*dt="):
        read(text)
    assert_wave(read(text, dt=0.002), 0.002)


@pytest.mark.parametrize(
    ("header", "pattern", "hours"),
    [
        ("Year,Month,Day,Hour", "%Y,%m,%d,%H", 24),
        ("hour,minute,second", "%H,%M,%S", 10 / 3600),
        ("time", "%H%M%S", 10 / 3600),
        ("stamp", "%Y-%m-%d_%H-%M-%S", 8),
        ("stamp", "%Y%m%d_%H%M%S", 8),
        ("time", "%m/%d/%Y %H:%M:%S:000", 8),
    ],
)
def test_calendar_parts_and_packed_timestamps(read, header, pattern, hours):
    assert_wave(
        read(format_dated_table(pattern, hours, header=f"parameter,{header},x")), 3600 * hours
    )


def test_wrapping_counter_does_not_split_runs(read):
    indices = np.arange(300)
    text = format_timed_table(indices, format_time=lambda i: i % 16, header="parameter,nSeq,x")
    assert_wave(read(text), 1, indices)


def test_event_times_are_not_resampled(read):
    intervals = 0.8 + 0.1 * (-0.98) ** INDICES
    rows = [
        [e, t, 1000 * x] for e in (1, 2) for t, x in zip(intervals.cumsum(), intervals, strict=True)
    ]
    with pytest.raises(parc.Question, match="each row is one step"):
        read(format_table("parameter,time,RR", rows=rows))
