"""Linear solves and eigenvalue problems for a Jacobian, which is matrix-free for a large map.

Most eigenvalues of a trained reservoir cluster far inside the unit circle, so Krylov methods
(GMRES and Arnoldi) need only a few dozen matrix-vector products. From some hundreds of neurons on,
that is faster than a factorisation. Both fall back to dense methods if they converge slowly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import scipy
lazy from scipy.linalg import lapack
lazy from scipy.sparse.linalg import LinearOperator, gmres

from parc_dash.arrays import Complex, Indices, Matrix, State
from parc_dash.dynamics.maps import Map, Operator

type Vector = NDArray[Any]
"""A real or complex vector."""
type Solver = Callable[[Vector], Vector]
type Border = tuple[Vector, Vector]
"""A column to append to a square matrix, and then a row, which is one entry longer."""

MIN_MATRIX_FREE_SIZE = 500
"""The dimension from which a Jacobian is applied as an operator."""
_MIN_GMRES_SIZE = 700
"""The dimension from which solves use GMRES. It exceeds `MIN_MATRIX_FREE_SIZE`, because one LU
factorisation serves several right-hand sides."""
_MAX_DENSE_EIGENSOLVER_SIZE = 48
"""Up to this dimension the dense eigensolver is faster than Arnoldi iteration."""
_LEADING_COUNT = 12
"""The number of leading eigenvalues that are kept, unless more are unstable."""
_RITZ_TOLERANCE, _BREAKDOWN_TOLERANCE = 1e-12, 1e-13
"""Residuals below which a Ritz value has converged, and the Krylov subspace is invariant."""


def select_jacobian(system: Map, state: State, parameter: float) -> Operator:
    """Return ∂f/∂x as a matrix or as an operator, whichever is faster for its dimension."""
    if len(state) >= MIN_MATRIX_FREE_SIZE:
        return system.build_jacobian_operator(state, parameter)
    return system.compute_jacobian(state, parameter)


def to_dense(matrix: Operator) -> Matrix:
    """Return `matrix` as an array, evaluating it if it is an operator."""
    if isinstance(matrix, np.ndarray):
        return matrix
    return np.asarray(matrix @ np.eye(matrix.shape[0]))


def build_solver(jacobian: Operator, shift: complex, border: Border | None = None) -> Solver:
    """Return a solver of (J − shift·I)x = b, bordered by `border`. It returns NaN if singular."""
    shift = shift if shift.imag else shift.real
    if isinstance(jacobian, np.ndarray) or jacobian.shape[0] < _MIN_GMRES_SIZE:
        return _build_lu_solver(to_dense(jacobian), shift, border)
    size = jacobian.shape[0]
    # Normalise the border, or its scale would distort the residual that GMRES minimises.
    column_norm, row_norm = (float(np.linalg.norm(v)) or 1 for v in border) if border else (1, 1)

    def multiply(vector: Vector) -> Vector:
        image: Vector = jacobian @ vector[:size] - shift * vector[:size]
        if border is None:
            return image
        last = vector[-1] / column_norm
        image += last * border[0]
        return np.append(image, (border[1][:-1] @ vector[:-1] + border[1][-1] * last) / row_norm)

    length = size + (border is not None)
    operator = LinearOperator((length, length), matvec=multiply, dtype=np.result_type(shift))
    lu_solver: Solver | None = None

    def solve(vector: Vector) -> Vector:
        nonlocal lu_solver
        if lu_solver is None:
            scaled = np.append(vector[:size], vector[size:] / row_norm)
            solution: Vector = gmres(operator, scaled, rtol=1e-11, restart=80, maxiter=1)[0]
            if not np.linalg.norm(multiply(solution) - scaled) > 1e-8 * np.linalg.norm(scaled):
                solution[size:] /= column_norm
                return solution
            lu_solver = _build_lu_solver(to_dense(jacobian), shift, border)  # GMRES stagnated
        return lu_solver(vector)

    return solve


def _build_lu_solver(jacobian: Matrix, shift: complex, border: Border | None) -> Solver:
    size = len(jacobian)
    matrix = np.empty((size + (border is not None),) * 2, np.result_type(shift, float))
    matrix[:size, :size] = jacobian
    matrix.flat[:: len(matrix) + 1] -= shift
    if border is not None:
        matrix[:-1, -1], matrix[-1] = border
    # `lu_factor` would warn of a singular matrix, which occurs at every branch point.
    prefix = "z" if shift.imag else "d"
    factorise, substitute = getattr(lapack, f"{prefix}getrf"), getattr(lapack, f"{prefix}getrs")
    factors, pivots, is_singular = factorise(matrix.T, overwrite_a=True)

    def solve(vector: Vector) -> Vector:
        if is_singular:
            return np.full_like(vector, np.nan)
        solution: Vector = substitute(factors, pivots, vector, trans=1)[0]
        return solution

    return solve


def compute_eigenvalues(matrix: Operator) -> Complex:
    """Return all eigenvalues by decreasing modulus; of a conjugate pair, Im μ > 0 first."""
    values = np.linalg.eigvals(to_dense(matrix)).astype(complex)
    return np.asarray(values[_order_by_modulus(values)])


def compute_float32_eigenvalues(matrix: Matrix) -> Complex:
    """Return all eigenvalues in single precision: enough for a plot, and a third faster."""
    values = scipy.linalg.eigvals(matrix.clip(-1e30, 1e30).astype(np.float32)).astype(complex)
    return np.asarray(values[_order_by_modulus(values)])


def compute_leading_eigenvalues(matrix: Operator) -> Complex:
    """Return the few eigenvalues of largest modulus, including all with |μ| ≥ 1.

    Arnoldi iteration continues until every Ritz value has converged or lies safely inside the unit
    circle. Only converged values are returned.
    """
    return compute_batch_eigenvalues(
        lambda rows: (matrix @ rows[0])[None], matrix.shape[0], 1, lambda _: matrix
    )[0]


def compute_batch_eigenvalues(
    multiply: Callable[[Matrix], Matrix], size: int, batch_size: int,
    get_matrix: Callable[[int], Operator],
) -> list[Complex]:  # fmt: skip
    """Return the leading eigenvalues of `batch_size` matrices of shape (size, size).

    `multiply` applies matrix i to row i of its argument, and `get_matrix(i)` returns matrix i.
    """
    solved = _run_arnoldi(multiply, size, batch_size) if size > _MAX_DENSE_EIGENSOLVER_SIZE else {}
    return [
        _select_leading(solved[i] if i in solved else compute_eigenvalues(get_matrix(i)))
        for i in range(batch_size)
    ]


def _select_leading(values: Complex) -> Complex:
    count = max(_LEADING_COUNT, int((np.abs(values) >= 1).sum()) + 2)
    splits_pair = count < len(values) and values[count - 1].imag > 0
    return values[: count + splits_pair]


def _order_by_modulus(values: Complex) -> Indices:
    return np.lexsort((-values.imag, -np.abs(values)))


def _run_arnoldi(
    multiply: Callable[[Matrix], Matrix], size: int, batch_size: int
) -> dict[int, Complex]:
    """Return the converged Ritz values by batch index, omitting matrices that do not converge."""
    max_iterations = max(32, size // 3)
    basis, hessenberg = (
        np.empty((batch_size, max_iterations + 1, size)),
        np.zeros((batch_size, max_iterations + 1, max_iterations)),
    )
    start = np.random.default_rng(0).standard_normal(size)
    basis[:, 0] = start / np.linalg.norm(start)
    converged, is_pending, next_check = {}, np.ones(batch_size, bool), 24
    for count in range(1, max_iterations + 1):
        rows = np.array(multiply(basis[:, count - 1]), order="C")[:, None]
        subspace = basis[:, :count]
        for _ in range(2):  # Gram-Schmidt with one reorthogonalisation
            projection = rows @ subspace.mT
            rows -= projection @ subspace
            hessenberg[:, :count, count - 1] += projection[:, 0]
        residuals = hessenberg[:, count, count - 1] = np.sqrt(np.vecdot(rows, rows))[:, 0]
        is_invariant, should_check = (
            residuals < _BREAKDOWN_TOLERANCE,
            count in (next_check, max_iterations),
        )
        next_check += next_check // 2 * should_check
        if should_check or is_invariant.any():
            for index in np.flatnonzero(is_pending & (is_invariant | should_check)).tolist():
                values = _compute_ritz_values(hessenberg[index, :count, :count], residuals[index])
                if len(values):
                    converged[index] = values
                is_pending[index] = not len(values) and not is_invariant[index]
            if not is_pending.any():
                break
            residuals[is_invariant] = 1
        basis[:, count] = rows[:, 0] / residuals[:, None]
    return converged


def _compute_ritz_values(hessenberg: Matrix, residual: float) -> Complex:
    """Return the leading converged Ritz values; none while an unconverged one may have |μ| ≥ 1."""
    values, vectors = np.linalg.eig(hessenberg)
    order = _order_by_modulus(values.astype(complex))
    values, errors = values[order].astype(complex), residual * np.abs(vectors[-1, order])
    has_converged = errors < _RITZ_TOLERANCE
    is_conclusive = (has_converged | (np.abs(values) + 2 * errors < 1)).all()
    return np.asarray(values[np.logical_and.accumulate(has_converged & is_conclusive)])


def match_eigenvalues(before: Complex, after: Complex) -> tuple[Indices, Indices]:
    """Return the indices that pair the eigenvalues of two nearby matrices, minimising Σ√|Δμ|."""
    return scipy.optimize.linear_sum_assignment(np.sqrt(np.abs(before[:, None] - after)))


def compute_eigentriple(
    matrix: Matrix, near: complex | None = None
) -> tuple[complex, Complex, Complex]:
    """Return (μ, w, v) for a small matrix's eigenvalue nearest to `near`, or else its largest.

    wᵀM = μwᵀ, Mv = μv and wᵀv = 1, so that dμ = wᵀ(dM)v.
    """
    values, vectors = np.linalg.eig(matrix)
    index = np.argmax(np.abs(values) if near is None else -np.abs(values - near))
    return complex(values[index]), np.linalg.pinv(vectors)[index] + 0j, vectors[:, index] + 0j


def compute_eigenvectors(jacobian: Operator, eigenvalue: complex) -> tuple[Complex, Complex]:
    """Return q and p with Jq = μq, pᵀJ = μpᵀ, |q| = 1 and pᵀq = 1.

    Bordering makes J − μI regular. The solution for the right-hand side (0, 1) is its null vector.
    """
    size = jacobian.shape[0]
    row, last_unit = np.append(np.cos(np.arange(size)), 0), np.append(np.zeros(size), 1)
    right, left = (
        build_solver(matrix, eigenvalue, (row[:-1], row))(last_unit)[:-1].astype(complex)
        for matrix in (jacobian, jacobian.T)
    )
    with np.errstate(invalid="ignore"):  # a repeated eigenvalue has no unique vector, and gives NaN
        right /= np.linalg.norm(right)
        return right, left / (left @ right)
