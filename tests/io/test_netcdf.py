from functools import partial

import netCDF4
import numpy as np
import pytest

import parc_dash as parc
from tests.io.samples import SERIES, TIMES, assert_matches_series

X = SERIES[1.5][:, 0]


def add_variables(group, variables):
    """Add variables, each given as its dimensions, its stored values and its attributes."""
    for name, (dimensions, values, attributes) in variables.items():
        values, attributes = np.asarray(values), dict(attributes)
        for dimension, length in zip(dimensions.split(), values.shape, strict=True):
            if dimension not in group.dimensions:
                is_unlimited = dimensions.split()[0] == dimension == "time"
                group.createDimension(dimension, None if is_unlimited else length)
        fill_value = attributes.pop("_FillValue", None)
        variable = group.createVariable(
            name, values.dtype, dimensions.split(), fill_value=fill_value, zlib=True
        )
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[...] = values


@pytest.fixture(params=["NETCDF3_CLASSIC", "NETCDF4"])
def make_writer(request):
    def write(path, variables, attributes):
        with netCDF4.Dataset(path, "w", format=request.param) as dataset:
            dataset.setncatts(attributes)
            add_variables(dataset, variables)

    return lambda variables, **attributes: partial(
        write, variables=variables, attributes=attributes
    )


def test_a_global_attribute_gives_the_parameter(read, make_writer):
    def describe_run(eps):
        return {
            "time": ("time", TIMES, {"units": "seconds since 2024-05-03 12:00:00"}),
            "x": ("time", SERIES[eps][:, 0], {"units": "m s-1"}),
            "θ": ("time lat", SERIES[eps][:, 1:], {"units": "1"}),
            "lat": ("lat", [52.0], {}),
        }

    files = {
        f"{n}.cdf": make_writer(describe_run(e), parameter=e)
        for n, e in zip("ab", SERIES, strict=True)
    }
    assert_matches_series(reading := read(files))
    assert (reading.variables, reading.labels.time_unit) == (("x (m s-1)", "θ"), "s")


@pytest.mark.parametrize(("dimension", "name"), [("wind", "wind"), ("run", "wind")])
def test_a_dimension_of_runs(read, make_writer, dimension, name):
    variables = {
        "t": ("t", TIMES, {}),
        name: (dimension, [*SERIES], {"units": "m/s"}),
        "x": (f"probe {dimension} t", np.transpose([*SERIES.values()], (2, 0, 1)), {}),
        "label": ("probe letter", np.array([list("up\0\0"), list("down")], "S1"), {}),
    }
    assert_matches_series(reading := read({"sweep.nc": make_writer(variables)}))
    assert (reading.variables, reading.labels.parameter_axis) == (("x up", "x down"), "wind (m/s)")


def test_packed_values_are_scaled_and_invalid_ones_are_missing(read_series, make_writer):
    stored = (X / 2).astype("i2")
    stored[[3, 4, 5]] = -32_000, 9999, 20_000
    attributes = {
        "_FillValue": -32_000, "missing_value": np.int16(9999), "valid_max": np.int16(10_000),
        "scale_factor": 2.0, "add_offset": 100.0, "ancillary_variables": "x_quality",
    }  # fmt: skip
    variables = {
        "time": ("time", TIMES, {"bounds": "time_bounds"}),
        "time_bounds": ("time side", np.column_stack([TIMES, TIMES + 0.05]), {}),
        "x": ("time", stored, attributes),
        "x_quality": ("time", (X > 0).astype("i1"), {}),
    }
    expected = 2.0 * stored + 100
    expected[3:6] = np.nan
    np.testing.assert_array_equal(read_series(make_writer(variables)).values, expected[:, None])


@pytest.mark.parametrize(
    ("attributes", "dt", "unit", "start"),
    [
        ({"units": "hours since 1800-1-1 00:00:0.0"}, 1.25, "days", "1800-01-01"),
        ({"units": "days since 1990-01-01", "calendar": "360_day"}, 30, "days", "t = 0 days"),
        ({"units": "days since 0001-01-01", "calendar": "julian"}, 30, "days", "t = 0 days"),
        ({"units": "years before present"}, 30, "years", "age 1170 years before present"),
    ],
)
def test_cf_times(read_series, make_writer, attributes, dt, unit, start):
    variables = {"time": ("time", 30.0 * np.arange(40), attributes), "x": ("time", X, {})}
    timeline = read_series(make_writer(variables))
    assert (timeline.dt, timeline.labels.time_unit, timeline.format_time(0)[:10]) == (
        dt,
        unit,
        start[:10],
    )
    np.testing.assert_array_equal(timeline.values[:, 0], X[:: -1 if "age" in start else 1])


def test_time_need_not_be_the_longest_dimension(read_series, make_writer):
    field = np.random.default_rng(0).normal(size=(20, 30))
    variables = {
        "level": ("level", np.arange(30.0), {}),
        "epoch": ("epoch", np.arange(20.0), {"axis": "T"}),
        "u": ("epoch level", field, {}),
    }
    np.testing.assert_array_equal(read_series(make_writer(variables)).values, field)


def test_groups_are_runs(read):
    def write(path):
        with netCDF4.Dataset(path, "w") as dataset:
            add_variables(dataset, {"t": ("t", TIMES, {})})
            for eps, values in SERIES.items():
                group = dataset.createGroup(f"U_{eps}")
                for name, column in zip("xy", values.T, strict=True):
                    group.createVariable(name, "f8", ("t",))[:] = column

    assert_matches_series(read({"sweep.nc": write}))


def test_a_grid_past_the_column_limit_is_refused(read, make_writer):
    variables = {"time": ("time", TIMES, {}), "u": ("time y x", np.ones((40, 20, 20)), {})}
    with pytest.raises(parc.ParcError, match="401 columns, more than the limit of 200"):
        read({"grid.nc": make_writer(variables)})


def test_a_map_at_one_time_is_refused(read, make_writer):
    variables = {"time": ("time", [0.0], {}), "u": ("time lat lon", np.ones((1, 3, 20)), {})}
    with pytest.raises(parc.ParcError, match="no dimension of time with 6 or more steps"):
        read({"map.nc": make_writer(variables)})


def test_cdf5_is_refused_by_name(read):
    with pytest.raises(parc.ParcError, match="CDF-5 format"):
        read({"a.nc": lambda p: netCDF4.Dataset(p, "w", format="NETCDF3_64BIT_DATA").close()})
