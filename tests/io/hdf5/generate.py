# /// script
# requires-python = "==3.14.*"
# dependencies = ["h5py", "hdf5storage", "pandas", "tables"]
# ///
"""Write the files in this directory: `uv run tests/data/hdf5/generate.py`.

They are committed because h5py, which writes them, has no build for Python 3.15.
"""

import os
import zlib
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pandas as pd

# The same as in samples.py.
T = 0.05 * np.arange(40)
SERIES = {
    eps: np.column_stack([1500 * eps * np.sin(7 * T), np.cos(5 * T) / eps]).round(4)
    for eps in (1.5, 2.5)
}
X = SERIES[1.5][:, 0]

os.chdir(Path(__file__).parent)

with h5py.File("groups.h5", "w", userblock_size=512) as file:
    file.attrs["sample_rate"] = "20 Hz"
    for number, (eps, values) in zip((2, 10), SERIES.items(), strict=True):
        group = file.create_group(f"sweep/run{number}")
        group.attrs["parameter"] = eps
        group.create_dataset("x", data=values[:, 0], compression="gzip", shuffle=True, chunks=(16,))
        group["x"].attrs["units"] = "mV"
        group["y"], group["operator"], group["nothing"] = values[:, 1], "Ada", h5py.Empty("f")
        group["mask"] = values[:, 0] > 0
        group["alias"], group["cycle"] = h5py.SoftLink(f"{group.name}/x"), file["sweep"]

with h5py.File("datasets.h5", "w") as file:
    file["time"] = T
    for eps, values in SERIES.items():
        file[f"mu_{eps}"] = values.T

with h5py.File("attributes.h5", "w") as file:
    for name, (eps, values) in zip(("calm", "windy"), SERIES.items(), strict=True):
        file[name] = values
        file[name].attrs.update(parameter=eps, dt=0.05)

with h5py.File("compound.h5", "w") as file:
    rows = [(eps, t, *row) for eps in SERIES for t, row in zip(T, SERIES[eps], strict=True)]
    file["log"] = np.array(rows, [(name, "f8") for name in ("parameter", "time", "x", "y")])

with h5py.File("partial.h5", "w") as file:
    file["t"] = T
    file.create_dataset("x", (40,), "f8", chunks=(10,))[:30] = X[:30]
    file.create_dataset("y", data=X.round(), compression="lzf")

with h5py.File("external_link.h5", "w") as file:
    file["t"], file["x"] = T, h5py.ExternalLink("datasets.h5", "/mu_1.5")

with h5py.File("external_storage.h5", "w") as file:
    file.create_dataset("x", (40,), "f8", external=[("datasets.h5", 0, 320)])
    layout = h5py.VirtualLayout((2, 40), "f8")
    layout[:] = h5py.VirtualSource("datasets.h5", "mu_1.5", (2, 40))
    file.create_virtual_dataset("y", layout)

with h5py.File("latest.h5", "w", libver="latest") as file:
    file["t"] = T
    file.create_dataset("x", data=X, maxshape=(None,))

with h5py.File("huge_shape.h5", "w") as file:
    file.create_dataset("x", (10**10,), "f8", chunks=(1000,))

with h5py.File("huge_chunk.h5", "w") as file:
    dataset = file.create_dataset("x", (40,), "f8", compression="gzip")
    dataset.id.write_direct_chunk((0,), zlib.compress(bytes(10**6)))

frame = pd.DataFrame(SERIES[1.5], pd.date_range("2024-05-03", periods=40, freq="D"), ["x", "y"])
frame.assign(count=np.arange(40) ** 2 % 7).to_hdf("pandas_fixed.h5", key="frame", mode="w")
frame.to_hdf("pandas_table.h5", key="frame", mode="w", format="table", index=False, complevel=9)

cells, structs = np.empty((1, 2), object), np.empty((1, 2), [("eps", "O"), ("t", "O"), ("x", "O")])
for index, (eps, values) in enumerate(SERIES.items()):
    cells[0, index], structs[0, index] = values, (eps, T, values)
for name, workspace in {
    "cells": {"runs": cells, "t": T, "mu": np.array([*SERIES])},
    "struct_array": {"runs": structs},
    "struct": {"rig": {"x": SERIES[1.5], "Fs": 20.0, "name": "a" * 40, "none": np.empty((0, 0))}},
}.items():
    hdf5storage.savemat(
        f"{name}.mat", workspace, store_python_metadata=False, truncate_existing=True
    )

hdf5storage.savemat("object.mat", {"log": np.arange(6)}, truncate_existing=True)
with h5py.File("object.mat", "r+") as file:  # as MATLAB saves a table
    file["log"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
