from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import parc_dash as parc
from tests.io.samples import ROWS, SERIES, TIMES, assert_matches_series

FRAME = pd.DataFrame(ROWS, columns=["parameter", "time", "x", "y"])
DURATIONS = pd.to_timedelta(FRAME["time"], "s")
WRITERS = {
    "plain": FRAME.to_parquet,
    "a MultiIndex": FRAME.set_index(["parameter", "time"]).to_parquet,
    "an index of row numbers": FRAME.set_axis(np.arange(80) ** 2).to_parquet,
    "an unnamed index of durations": FRAME.drop(columns="time")
    .set_axis(DURATIONS.to_numpy())
    .to_parquet,
    "dates with a time zone": FRAME.assign(
        time=pd.Timestamp("2024-05-03", tz="Europe/Paris") + DURATIONS
    ).to_parquet,
    "decimals, text and nullable floats": FRAME.assign(
        parameter=FRAME["parameter"].map(Decimal), site=["north", None] * 40
    )
    .astype({"x": "Float64"})
    .to_parquet,
    "a list for each run": partial(
        pq.write_table,
        pa.table(
            {"parameter": [*SERIES], "time": [TIMES, TIMES]}
            | {name: [v[:, i] for v in SERIES.values()] for i, name in enumerate("xy")}
        ),
    ),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_long_table(read, write):
    assert_matches_series(read({"runs.parquet": write}))


def test_metadata_gives_units_the_step_and_the_parameter(read):
    def make_writer(eps):
        fields = [pa.field("x", "f8", metadata={"units": "mV"}), pa.field("y", "f8")]
        schema = pa.schema(fields, {"parameter": str(eps), "sample_rate": "20 Hz"})
        return partial(pq.write_table, pa.table(list(SERIES[eps].T), schema=schema))

    assert_matches_series(reading := read({"a.pq": make_writer(1.5), "b.pq": make_writer(2.5)}))
    assert reading.variables == ("x (mV)", "y")


def test_an_index_of_periods_is_the_time(read_series):
    frame = pd.DataFrame(SERIES[1.5], pd.period_range("1990-01", periods=40, freq="M"), ["x", "y"])
    timeline = read_series(frame.to_parquet)
    np.testing.assert_array_equal(timeline.values, SERIES[1.5])
    assert timeline.epoch == np.datetime64("1990-01")


def test_the_unpacked_size_is_checked_before_reading(read, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED", 2**20)
    frame = pd.DataFrame({"x": [1.0], "text": ["a" * 2**21]})
    with pytest.raises(parc.ParcError, match="unpacks to more than the limit of 1 MB"):
        read({"runs.parquet": frame.to_parquet})
