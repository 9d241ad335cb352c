"""Two small recordings, and ways to write them down."""

import numpy as np
import pytest

TIMES = 0.05 * np.arange(40)
SERIES = {
    eps: np.column_stack([1500 * eps * np.sin(7 * TIMES), np.cos(5 * TIMES) / eps]).round(4)
    for eps in (1.5, 2.5)
}
ROWS = [
    [eps, round(t, 2), *row]
    for eps, values in SERIES.items()
    for t, row in zip(TIMES.tolist(), values.tolist(), strict=True)
]


def format_table(header="parameter,time,x,y", separator=",", cell=str, rows=ROWS):
    return "\n".join([header, *(separator.join(map(cell, row)) for row in rows)]) + "\n"


def format_single_run(eps, header="time,x,y", **options):
    return format_table(header, rows=[row[1:] for row in ROWS if row[0] == eps], **options)


def assert_matches_series(recordings, dt=0.05):
    assert [(each.parameter, each.dt) for each in recordings] == [
        (1.5, pytest.approx(dt, rel=1e-4)),
        (2.5, pytest.approx(dt, rel=1e-4)),
    ]
    for each in recordings:
        np.testing.assert_allclose(each.values, SERIES[each.parameter])


def compute_wave(times, eps=1):
    """A smooth decay with about 31 samples a period at a step of 1."""
    return np.exp(-0.001 * eps * times) * np.sin(0.2 * times + eps)


def format_timed_table(times, signal=compute_wave, format_time=str, header="parameter,time,x"):
    rows = [[eps, format_time(t), signal(t, eps)] for eps in (1, 2) for t in times]
    return format_table(header, rows=rows)
