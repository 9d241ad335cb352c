"""Names for array shapes, and the one way to make an array immutable."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema
lazy from scipy.sparse import csr_array

_JSON_LIST_SCHEMA = GetPydanticSchema(
    lambda *_: core_schema.no_info_plain_validator_function(
        np.asarray,
        serialization=core_schema.plain_serializer_function_ser_schema(np.ndarray.tolist),
    )
)
"""Lets a typed value that holds arrays be stored as JSON."""

type Array = Annotated[NDArray[np.float64], _JSON_LIST_SCHEMA]
"""Real numbers: in double precision, unless a function says that it works in single."""
type Mask = Annotated[NDArray[np.bool_], _JSON_LIST_SCHEMA]
type Complex = NDArray[np.complex128]
type Indices = NDArray[np.intp]
type Sparse = csr_array[np.float64]

type State = Array
"""One state of a map: (dimension,)."""
type States = Array
"""States that advance together, one per column: (dimension, batch)."""
type Tangents = Array
"""Perturbations of a batch of states: (dimension, count, batch)."""
type Matrix = Array
"""(rows, columns)."""
type Series = Array
"""A time series: (steps, variables)."""


def copy_readonly(values: ArrayLike) -> Array:
    """Return a read-only float64 copy."""
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array
