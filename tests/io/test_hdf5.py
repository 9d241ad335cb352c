"""HDF5 and MATLAB v7.3 files, which hdf5/generate.py wrote."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import parc_dash as parc
from tests.io.samples import SERIES, assert_matches_series

DIRECTORY = Path(__file__).parent / "hdf5"


def copy_file(name):
    return partial(shutil.copy, DIRECTORY / name)


@pytest.mark.parametrize(
    "name",
    ["groups.h5", "datasets.h5", "attributes.h5", "compound.h5", "cells.mat", "struct_array.mat"],
)
def test_a_file_of_several_runs(name):
    assert_matches_series(parc.read(DIRECTORY / name))


def test_units_and_group_names_are_kept():
    reading = parc.read(DIRECTORY / "groups.h5")
    assert (reading.variables, reading.labels.time_unit) == (("x (mV)", "y"), "s")
    assert [file.name for file in reading.files] == ["groups.h5 [run2]", "groups.h5 [run10]"]


def test_a_matlab_matrix_keeps_its_orientation_and_text_is_no_variable(read_series):
    timeline = read_series(copy_file("struct.mat"))
    np.testing.assert_array_equal(timeline.values, SERIES[1.5])
    assert (timeline.dt, timeline.notes) == (0.05, ())


def test_a_pandas_frame_keeps_its_index_and_titles(read_series):
    timeline = read_series(copy_file("pandas_fixed.h5"))
    np.testing.assert_array_equal(timeline.values[:, :2], SERIES[1.5])
    assert timeline.labels.variables == ("x", "y", "count")
    assert (timeline.dt, timeline.epoch) == (1, np.datetime64("2024-05-03"))


def test_unwritten_chunks_are_missing_and_a_skipped_dataset_is_named(read_series):
    timeline = read_series(copy_file("partial.h5"))
    np.testing.assert_array_equal(timeline.values[:, 0], [*SERIES[1.5][:30, 0], *[np.nan] * 10])
    assert "left out y (the filter LZF is not supported" in timeline.notes[0]


def test_a_damaged_attribute_length_is_refused_before_allocation(read):
    contents = (DIRECTORY / "struct.mat").read_bytes()
    # The attribute lists 4 field names, as its dataspace states after the name.
    offset = contents.index((4).to_bytes(8, "little"), contents.index(b"MATLAB_fields"))
    damaged = contents[:offset] + (2**40).to_bytes(8, "little") + contents[offset + 8 :]
    with pytest.raises(parc.ParcError, match="an attribute is longer than its data"):
        read({"struct.mat": damaged})


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("external_link.h5", "links to other files are never followed"),
        ("external_storage.h5", r"x and y \(never written, or stored in other files"),
        ("latest.h5", "HDF5 1.10 chunk layout.*h5repack"),
        ("huge_shape.h5", "more than the limit of 60,000,000 numbers"),
        ("huge_chunk.h5", "a chunk of /x unpacks to more than its size"),
        ("pandas_table.h5", "table format, which needs unpickling"),
        ("object.mat", r"log \(of MATLAB's class table"),
    ],
)
def test_a_refusal_names_its_cause(name, cause):
    with pytest.raises(parc.ParcError, match=f"{name}.*{cause}"):
        parc.read(DIRECTORY / name)
