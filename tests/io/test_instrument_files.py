"""The files beside the checkout, each folder of which stands for a kind of instrument."""

from pathlib import Path

import numpy as np
import pytest

import parc_dash as parc

FILES = Path(__file__).parents[3] / "shared" / "files"
pytestmark = [
    pytest.mark.skipif(not FILES.exists(), reason="the sample files are not beside the checkout"),
    pytest.mark.filterwarnings("ignore::parc_dash.ReadingWarning"),
]


def read(folder):
    return parc.read(sorted((FILES / folder).iterdir()))


@pytest.mark.parametrize(
    ("folder", "values", "shape", "steps", "words"),
    [
        ("slow-dates", [1, 2, 3], (60, 1), [28_800] * 3, "level"),
        ("file-per-channel", [2, 3, 4], (300, 2), [1e-6] * 3, "channels"),
        ("units-differ", [2, 3, 4], (300, 1), [0.002] * 3, "converted to V"),
        ("windows-header", [1, 2, 3], (200, 2), [5] * 3, "Länge (mm) (variable), T (°C)"),
        ("rigol-increment", [2, 3, 4], (300, 2), [5e-6, 5e-6, 1e-5], "CH1 (variable), CH2"),
        ("lvm-clock-per-channel", [2, 3, 4], (300, 2), [0.002] * 3, "Drag (variable)"),
        ("six-digit-stamps", [2, 3, 4], (1500, 1), [2.5e-4] * 3, "(time)"),
        ("three-digit-stamps", [2, 3, 4], (1500, 2), [4e-5] * 3, "x-axis (time)"),
        ("two-clocks", [2, 3, 4], (300, 1), [0.02] * 3, "Time (ignored)"),
        ("spice-steps", [900, 1000, 1100], (200, 1), [1e-5] * 3, "Rf"),
        ("spice-variable-step", [2, 3, 4], (250, 1), [2e-6] * 3, "resampled"),
        ("mat-struct", [2, 3, 4], (300, 2), [0.01] * 3, "t (time)"),
        ("mat-cell", [2, 3, 4], (300, 2), [0.01] * 3, "(time)"),
        ("identical-files", [2, 3, 4], (300, 1), [0.01] * 3, "heat_3.txt and heat_4.txt"),
        ("serial-monitor", [1.5, 2.5, 3.5], (600, 1), [20] * 3, "timestamps"),
        ("serial-plotter", [1.5, 2.5, 3.5], (600, 1), [20] * 3, "angle (variable)"),
        ("nul-byte", [1.5, 2.5, 3.5], (200, 1), [3] * 3, "Zeit (time)"),
        ("tdms", [1.5, 2.5, 3.5], (600, 1), [0.02] * 3, "x (variable)"),
        ("netcdf", [1.5, 2.5, 3.5], (600, 1), [0.02] * 3, "x (variable)"),
        ("parquet", [1.5, 2.5, 3.5], (600, 1), [0.02] * 3, "x (variable)"),
    ],
)
def test_what_is_read(folder, values, shape, steps, words):
    reading = read(folder)
    assert [(each.parameter, each.values.shape, each.dt) for each in reading] == [
        (value, shape, step) for value, step in zip(values, steps, strict=True)
    ]
    assert words in str(reading)


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("held-channel", "12.5, 13.5 and 14.5"),
        ("id-column", "sample_id"),
        ("counter-names", "only count"),
        ("other-names", "current and voltage"),
        ("lvm-uneven-clock", "uneven"),
    ],
)
def test_what_is_asked(folder, words):
    with pytest.raises(parc.Question, match=words):
        read(folder)


def test_runs_side_by_side():
    reading = parc.read(FILES / "runs-side-by-side" / "runs.csv", [1.5, 2.5, 3.5])
    assert [(run.values.shape, run.dt) for run in reading] == [((600, 1), 0.02)] * 3


def test_over_range():
    reading = read("over-range")
    assert sum(map(len, reading)) == 1800 - 22
    assert "over-range" in reading.cautions[0]


@pytest.mark.parametrize(
    ("name", "options", "status", "sample_count", "missing_count"),
    [
        ("age-in-ka/core.csv", {"columns": {"Time (ka)": "age"}}, "warning", 1500, 0),
        ("age-yrbp/core.csv", {}, "warning", 1500, 0),
        ("noaa-template/core.txt", {}, "warning", 1484, 16),
        ("year-by-months/index.txt", {}, "warning", 1500, 0),
        ("year-month-decimal/index.csv", {}, "warning", 1500, 0),
        ("error-column/stack.csv", {}, "calm", 1500, 0),
        ("one-gap/series.csv", {}, "calm", 270, 10),
        ("two-tables/ice.txt", {"record": "table 2"}, "calm", 300, 0),
        ("quoted-titles/core.csv", {}, "calm", 400, 0),
    ],
)
def test_what_is_watched(name, options, status, sample_count, missing_count):
    result = parc.watch(FILES / name, **options)
    is_missing = np.isnan(result.timeline.values)
    assert (result.status, (~is_missing).sum(), is_missing.sum()) == (
        status,
        sample_count,
        missing_count,
    )
