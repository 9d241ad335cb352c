"""Data frames, of pandas or of any other library that Narwhals knows."""

from typing import Any, Protocol, TypeGuard

import numpy as np
lazy import narwhals

from parc_dash.exceptions import ParcError
from parc_dash.io.table import Column, Table, check_table_size, make_unique_titles


class DataFrameLike(Protocol):
    """A table in memory."""

    @property
    def columns(self) -> Any:
        """Its columns, or their names."""


def is_dataframe(given: object) -> TypeGuard[DataFrameLike]:
    """Tell a data frame from a path or a list, without loading any library."""
    return hasattr(type(given), "columns")


def read_dataframe(frame: Any, source: str) -> Table:
    """Return its columns. An index of pandas is one too, if it has a name or holds times."""
    if (index := getattr(frame, "index", None)) is not None:
        titles = (" ".join(map(str, t)) if isinstance(t, tuple) else str(t) for t in frame.columns)
        frame = frame.set_axis(make_unique_titles(titles), axis="columns")
        if hasattr(index, "to_timestamp"):  # periods
            index = index.to_timestamp()
        if any(index.names) or index.dtype.kind in "fmM":
            names = [each or ("time" if index.nlevels == 1 else "") for each in index.names]
            for level, name in enumerate(names):
                if name and name not in frame.columns:
                    frame = frame.assign(**{str(name): index.get_level_values(level)})
    given = narwhals.from_native(frame, eager_only=True)
    check_table_size(source, *given.shape)
    if not all(given.shape):
        raise ParcError(f"{source} is empty.")
    columns = dict(
        zip(
            make_unique_titles(given.columns),
            map(_convert_series, given.iter_columns()),
            strict=True,
        )
    )
    return Table(source, columns, np.arange(1, len(given) + 1))


def _convert_series(series: Any) -> Column:
    if series.dtype.is_numeric():
        return np.array(series.cast(narwhals.Float64).to_numpy(), float)
    if series.dtype == narwhals.Categorical and hasattr(native := series.to_native(), "cat"):
        labels = np.array([*map(str, native.cat.categories), ""], object)
        return np.asarray(labels[native.cat.codes])  # rows share their label's string
    if series.dtype == narwhals.Datetime and series.dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if series.dtype.is_temporal():
        return np.array(series.to_numpy())
    cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
    return np.array(["" if absent else str(each) for each, absent in cells], object)
