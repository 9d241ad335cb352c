"""Multiplying by the recurrent matrix, the innermost operation of everything here."""
# MERGED DOCSTRING: The random, untrained parts of a reservoir.

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
lazy import scipy
lazy from scipy import sparse

# `A @ x` spends longer in checks and allocation than in arithmetic at these sizes, and cannot
# add into an existing array. These are the two compiled routines that it ends up calling.
lazy from scipy.sparse._sparsetools import csr_matvec, csr_matvecs
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from parc_dash.arrays import Array, Indices, Sparse
from parc_dash.exceptions import ParcError
from parc_dash.models.training import RandomStream

if TYPE_CHECKING:
    from parc_dash.models.echo_state.reservoir import Hyperparameters


_MAX_SPARSE_DENSITY = 0.18
"""The density above which BLAS beats the sparse product."""
_MAX_INTERLEAVED_BATCH = 3
"""Up to this many states are multiplied faster as one long vector than side by side."""

_CsrArrays = tuple[Indices, Indices, Array]


class RecurrentMatrix:
    """A square matrix, held sparse or dense, whichever multiplies faster."""

    def __init__(self, matrix: Sparse, dtype: DTypeLike = float) -> None:
        self._size = size = matrix.shape[0]
        self._dtype = np.dtype(dtype)
        self._matrix = matrix
        self._max_interleaved = (
            _MAX_INTERLEAVED_BATCH if matrix.nnz < 150_000 else 1
        )  # the copies would fill the memory
        self._interleaved: dict[int, _CsrArrays] = {}
        crowded = matrix.nnz > _MAX_SPARSE_DENSITY * size * size
        self._dense = matrix.toarray().astype(dtype) if crowded else None

    def __reduce__(self) -> tuple[object, ...]:
        return RecurrentMatrix, (
            self._matrix,
            self._dtype,
        )  # the rest is quicker to make again than to store

    def add_product(self, states: Array, out: Array) -> None:
        """Add A·states to `out`. Both are C-contiguous and of one shape, (size, ...)."""
        size, batch = self._size, states.size // self._size
        if self._dense is not None:
            out += self._dense.dot(states.reshape(size, -1)).reshape(out.shape)
        elif 0 < batch <= self._max_interleaved:
            csr_matvec(states.size, states.size, *self._get_csr_arrays(batch), states, out)
        else:
            csr_matvecs(size, size, batch, *self._get_csr_arrays(1), states, out)

    def __matmul__(self, states: Array) -> Array:
        out = np.zeros(states.shape, self._dtype)
        self.add_product(np.ascontiguousarray(states, self._dtype), out)
        return out

    def _get_csr_arrays(self, count: int) -> _CsrArrays:
        """Return the arrays of A ⊗ I, which acts on `count` interleaved states."""
        if count not in self._interleaved:
            matrix, copy = self._matrix, np.tile(np.arange(count), self._size)
            rows = matrix[np.repeat(np.arange(self._size), count)] if count > 1 else matrix
            columns = count * rows.indices.astype(np.intp) + copy.repeat(np.diff(rows.indptr))
            starts, values = rows.indptr.astype(np.intp), rows.data.astype(self._dtype)
            self._interleaved[count] = starts, columns, values
        return self._interleaved[count]


@dataclass(frozen=True, eq=False)
class RandomGraph:
    """An Erdős–Rényi network as drawn, with weights of mean square 1, and its spectral radius."""

    adjacency: Sparse
    radius: float
    permutation: Indices
    """Which drawn neuron each row is. Rows are sorted by their number of links, so that the
    processor can predict where each ends, which makes a large product a sixth faster."""

    def scale_to_radius(self, spectral_radius: float) -> Sparse:
        """Return the matrix A whose largest eigenvalue has modulus ρ."""
        if spectral_radius == 0:
            return sparse.csr_array(self.adjacency.shape, dtype=np.float64)
        if self.radius == 0:
            raise ParcError(
                "This network is so sparse that it has no loops. Its spectral radius is zero and "
                f"cannot be scaled to ρ = {spectral_radius:g}. Raise σ or m, or set ρ to 0."
            )
        return self.adjacency * (spectral_radius / self.radius)


def draw_graph(settings: Hyperparameters) -> RandomGraph:
    """Draw the links. Raising σ adds links and keeps those already there."""
    return _draw_graph(settings.size, settings.density, settings.weights, settings.seed)


@lru_cache(maxsize=4)
def _draw_graph(size: int, density: float, weights: str, seed: int) -> RandomGraph:
    linked = np.flatnonzero(
        RandomStream.EDGES.create_generator(seed).random(size * size, np.float32) < density
    )
    # Every possible link has a quantile of its own, whether or not it is present.
    quantiles = RandomStream.EDGE_WEIGHTS.create_generator(seed).random(size * size, np.float32)[
        linked
    ]
    values = quantiles.astype(np.float64) + 2.0**-25  # the middle of its float32 bin: never 0
    if weights == "gaussian":
        values = scipy.special.ndtri(values)
    else:
        values = np.sqrt(3) * (2 * values - 1 if weights == "uniform" else values)
    row_starts = np.searchsorted(linked, size * np.arange(size + 1)).astype(np.int32)
    columns = (linked % size).astype(np.int32)
    adjacency = sparse.csr_array((values, columns, row_starts), shape=(size, size))
    order = np.argsort(np.diff(row_starts), kind="stable")
    adjacency = adjacency[order]
    adjacency.indices = np.argsort(order).astype(np.int32)[adjacency.indices]
    adjacency.has_sorted_indices = False
    return RandomGraph(adjacency, compute_spectral_radius(adjacency), order)


def compute_spectral_radius(matrix: Sparse) -> float:
    """Return the largest modulus of an eigenvalue; exactly 0 for a network without loops.

    The spectrum is the union of those of the strongly connected components. Working on them
    avoids the large rounding errors that chains of links cause in an eigensolver.
    """
    _, labels = connected_components(matrix, connection="strong")
    sizes = np.bincount(labels)
    radius = float(np.abs(matrix.diagonal()[sizes[labels] == 1]).max(initial=0))
    for label in np.flatnonzero(sizes > 1):
        members = np.flatnonzero(labels == label)
        component = matrix if len(members) == len(labels) else matrix[members][:, members]
        radius = max(radius, _compute_component_radius(component))
    return radius


def _compute_component_radius(matrix: Sparse, power: int = 15) -> float:
    """Use ARPACK on a power of the matrix, which spreads out a random spectrum's crowded rim."""
    size = matrix.shape[0]
    if size > 90:
        scale = float(np.sqrt(np.square(matrix.data).sum() / size))
        links = RecurrentMatrix(matrix * (1 / scale))

        def apply(vector: Array) -> Array:
            for _ in range(power):
                vector = links @ vector
            return vector

        operator = LinearOperator((size, size), matvec=apply, dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(size)
        try:
            rim = eigs(operator, 3, v0=start, ncv=24, tol=1e-9, maxiter=30)[0]
            return scale * float(np.abs(rim).max() ** (1 / power))
        except ArpackError:
            pass  # one long loop has all its eigenvalues on the rim; the dense solver copes
    return float(np.abs(np.linalg.eigvals(matrix.toarray())).max())
