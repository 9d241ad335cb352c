import numpy as np
import pytest

import parc_dash as parc
from tests.io.samples import compute_wave, format_table, format_timed_table

INDICES = np.arange(500)


def format_with_gaps(rows, cell="", signal=compute_wave, header="parameter,time,x,y"):
    lines = [
        [eps, i, signal(i, eps), cell if i in rows and eps == 1 else signal(i + 3, eps)]
        for eps in (1, 2)
        for i in range(500)
    ]
    return format_table(header, rows=lines)


def compute_expected(rows, signal=compute_wave):
    return np.column_stack([signal(rows, 1), signal(rows + 3, 1)])


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "#DIV/0!", "inf", -9999, 9.9e37, 1e20])
def test_short_gap_in_smooth_signal_is_interpolated(read, cell):
    reading = read(format_with_gaps({100, 101}, cell))
    np.testing.assert_allclose(reading[0].values, compute_expected(INDICES), atol=2e-3)
    np.testing.assert_allclose(reading[0].values[:, 0], compute_wave(INDICES), atol=1e-15)
    assert "bridged a short gap by interpolation at row 102" in " ".join(reading.cautions)


def test_long_gap_splits_recording_and_keeps_variable(read):
    reading = read(format_with_gaps(range(250, 401)))
    assert [recording.parameter for recording in reading] == [1, 1, 2]
    np.testing.assert_allclose(reading[0].values, compute_expected(INDICES[:250]))
    np.testing.assert_allclose(reading[1].values, compute_expected(INDICES[401:]))
    assert "split" in reading.cautions[0]


def test_gap_in_map_is_never_interpolated(read):
    def compute_alternating_decay(index, eps):
        return (-0.995) ** index * eps

    before, after, _ = read(format_with_gaps({100}, signal=compute_alternating_decay))
    np.testing.assert_allclose(
        before.values, compute_expected(INDICES[:100], compute_alternating_decay)
    )
    np.testing.assert_allclose(
        after.values, compute_expected(INDICES[101:], compute_alternating_decay)
    )


def test_gap_in_noisy_signal_is_interpolated(read):
    noise = np.random.default_rng(1).normal(0, 0.03, 600)
    first, _ = read(format_with_gaps({100}, signal=lambda i, eps: compute_wave(i, eps) + noise[i]))
    assert first.values[100, 1] == pytest.approx(compute_wave(103), abs=0.12)


@pytest.mark.parametrize("missing", [[1], [250], [498], [50, 51, 52], list(range(40, 500, 80))])
def test_missing_rows_are_interpolated_without_changing_dt(read, missing):
    text = format_timed_table(np.delete(INDICES, missing), format_time=lambda i: f"{i / 100:.2f}")
    first, _ = read(text)
    assert first.dt == 0.01
    np.testing.assert_allclose(first.values[:, 0], compute_wave(INDICES), atol=3e-3)


@pytest.mark.parametrize("gap", [30, 2.5, 1e6])
def test_time_gap_splits_recording(read, gap):
    reading = read(format_timed_table(INDICES, format_time=lambda i: i + gap * (i >= 200)))
    assert [(len(r), r.dt) for r in reading] == [(200, 1), (300, 1)] * 2
    np.testing.assert_allclose(reading[1].values[:, 0], compute_wave(INDICES[200:]))


def test_time_gap_among_coarse_timestamps_splits_recording(read):
    reading = read(format_timed_table(INDICES, format_time=lambda i: int(i / 4) + 20 * (i >= 200)))
    assert [(len(r), r.dt) for r in reading] == [(200, 0.25), (300, 0.25)] * 2


def test_duplicate_row_is_dropped(read):
    reading = read(format_timed_table(np.insert(INDICES, 9, 9)))
    np.testing.assert_allclose(reading[0].values[:, 0], compute_wave(INDICES))
    assert "repeats" in reading.cautions[0]


def test_mostly_empty_variable_raises_question(read):
    rows = [
        [eps, i, compute_wave(i, eps), "" if i % 50 else i % 7]
        for eps in (1, 2)
        for i in range(500)
    ]
    with pytest.raises(parc.Question, match=r"y is empty in 98%.*'y': 'ignored'"):
        read(format_table("parameter,time,x,y", rows=rows))
    first, _ = read(format_table("parameter,time,x,y", rows=rows), columns={"y": "ignored"})
    np.testing.assert_allclose(first.values[:, 0], compute_wave(INDICES))


def test_repair_is_warned_and_appears_in_forecast(tmp_path):
    (tmp_path / "runs.csv").write_text(format_with_gaps({100}))
    with pytest.warns(parc.ReadingWarning, match="runs.csv: bridged"):
        reading = parc.read(tmp_path / "runs.csv")
    assert "y (variable)" in str(reading)
    assert "bridged" in str(parc.forecast(reading, (0, 3)))


def test_masked_and_transposed_arrays_are_rejected():
    with pytest.raises(parc.ParcError, match="masked at row 2"):
        parc.Recording(1, np.ma.masked_equal([0, 1, -999, 3], -999))
    with pytest.raises(parc.ParcError, match="transposed"):
        parc.Recording(1, np.ones((2, 500)))
    with pytest.raises(parc.ParcError, match="transposed"):
        parc.forecast(
            [parc.Recording(eps, compute_wave(INDICES[:80]).reshape(2, 40)) for eps in (1, 2)],
            (0, 3),
        )


def test_leading_counts_and_trailing_summaries_are_dropped(read):
    def format_with_times(eps):
        rows = zip(INDICES, compute_wave(INDICES, eps), strict=True)
        return format_table("time,x\n,500", rows=rows) + "Mean,0.1\n"

    def format_without_times(eps):
        return format_table("500\n64.5", rows=compute_wave(INDICES, eps)[:, None]) + "\n0.1\n0.5\n"

    for format_file in (format_with_times, format_without_times):
        first, _ = read({f"mu_{eps}.csv": format_file(eps) for eps in (1.5, 2.5)})
        np.testing.assert_allclose(first.values[:, 0], compute_wave(INDICES, 1.5))


def test_trailing_logger_events_do_not_cause_resampling(read):
    rows = [
        [eps, t, compute_wave(t, eps) if t < 500 else ""]
        for eps in (1, 2)
        for t in [*INDICES, 500.2, 500.3]
    ]
    first, _ = read(format_table("parameter,time,x", rows=rows))
    np.testing.assert_allclose(first.values[:, 0], compute_wave(INDICES))
