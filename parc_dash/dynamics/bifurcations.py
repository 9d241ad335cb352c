"""Whether a bifurcation of a fixed point is gentle or a jump.

The formulas are those of Kuznetsov, Elements of Applied Bifurcation Theory, section 5.4.
"""
# MERGED DOCSTRING: Locating and classifying the points where an eigenvalue crosses the unit circle.

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
lazy import scipy

from parc_dash.arrays import Complex
from parc_dash.dynamics.continuation import (
    ArclengthCorrector,
    Branch,
    FixedPoint,
    NoFixedPointError,
)
from parc_dash.dynamics.linear_algebra import build_solver, compute_eigenvectors, select_jacobian
from parc_dash.dynamics.maps import Map

Onset = Literal["gentle", "jump", "undetermined"]
_UNIT_CIRCLE_TOLERANCE = 1e-9
"""Rounding moves an eigenvalue less than this."""
_CANCELLATION_TOLERANCE = 1e-6
"""A sum below this share of its terms is within the error of their finite differences."""
_RESONANCE_TOLERANCE = 1e-4
"""So near a root of unity, the coefficient's formula divides by almost nothing."""


@dataclass(frozen=True, eq=False)
class NormalForm:
    """The motion z ↦ μz(1 + d|z|²) along a unit eigenvector q, or z ↦ z + dz² at a fold.

    The state is near x* + zq for a real eigenvalue and x* + 2·Re(zq) for a complex pair.
    """

    coefficient: complex
    """d. Its real part is negative where the onset is gentle (supercritical)."""
    eigenvector: Complex
    caveat: str = ""
    """Why the coefficient does not settle the matter, if it does not."""


def compute_normal_form(system: Map, point: FixedPoint, eigenvalue: complex) -> NormalForm:
    """Return the normal form at a point where `eigenvalue` lies on the unit circle."""
    jacobian = select_jacobian(system, point.state, point.parameter)
    right, left = compute_eigenvectors(jacobian, eigenvalue)
    if caveat := _describe_degeneracy(point, eigenvalue):
        return NormalForm(complex(np.nan), right, caveat)

    def form(*directions: Complex) -> Complex:
        return system.apply_derivative(point.state, point.parameter, *directions)

    def response(multiplier: complex, forcing: Complex) -> Complex:
        return build_solver(jacobian, multiplier)(-(forcing if multiplier.imag else forcing.real))

    if eigenvalue.imag:
        conjugate = right.conj()
        terms = [
            form(right, right, conjugate) / 2,
            form(right, response(1, form(right, conjugate))),
            form(conjugate, response(eigenvalue**2, form(right, right))) / 2,
        ]
    elif eigenvalue.real < 0:
        terms = [form(right, right, right) / 6, form(right, response(1, form(right, right))) / 2]
    else:
        terms = [form(right, right) / 2]
    parts = np.array(terms) @ left / eigenvalue
    coefficient = complex(parts.sum())
    if abs(coefficient.real) < max(
        _CANCELLATION_TOLERANCE * np.abs(parts).sum(), _UNIT_CIRCLE_TOLERANCE / len(right)
    ):
        caveat = "Degenerate: the leading nonlinear term vanishes, so higher ones decide the onset."
    return NormalForm(coefficient, right, caveat)


def _describe_degeneracy(point: FixedPoint, eigenvalue: complex) -> str:
    if eigenvalue.imag:
        for order in (1, 2, 3, 4):
            if abs(eigenvalue**order - 1) < _RESONANCE_TOLERANCE:
                return f"Strong 1:{order} resonance: the usual normal form does not apply."
    critical = (np.abs(np.abs(point.eigenvalues) - 1) < _UNIT_CIRCLE_TOLERANCE).sum()
    if critical > (2 if eigenvalue.imag else 1):
        return "Degenerate: other eigenvalues reach the unit circle at the same parameter value."
    return ""


BifurcationKind = Literal["neimark-sacker", "flip", "fold"]
MAX_UNSTABLE_COUNT = 8
"""Unstable eigenvalues beyond which a fixed point is of no interest."""
_CROSSING_TOLERANCE = 1e-6
"""A crossing that is solved for lies far nearer to the unit circle than this."""


def classify_crossing(eigenvalue: complex) -> BifurcationKind:
    """Name a crossing: a complex pair gives Neimark-Sacker's, −1 a flip and +1 a fold."""
    if eigenvalue.imag:
        return "neimark-sacker"
    return "flip" if eigenvalue.real < 0 else "fold"


@dataclass(frozen=True, eq=False)
class Bifurcation:
    """A fixed point with an eigenvalue on the unit circle."""

    system: Map
    point: FixedPoint
    eigenvalue: complex
    """The one that crosses; of a pair, the upper one."""
    crossing_speed: float
    """d|μ|/dε. Positive where the mode is unstable above the critical value."""
    is_turning_point: bool
    """Whether the branch turns back in ε here."""
    branch_position: float
    """Where it lies along the branch, as a fractional index into its points."""

    @property
    def parameter(self) -> float:
        """The critical value."""
        return self.point.parameter

    @property
    def kind(self) -> BifurcationKind:
        """Which of the three it is."""
        return classify_crossing(self.eigenvalue)

    @property
    def rotation_number(self) -> float:
        """θ/2π: the turns per step of the critical mode."""
        return abs(float(np.angle(self.eigenvalue))) / (2 * np.pi)

    @property
    def other_unstable_count(self) -> int:
        """How many other eigenvalues are outside the circle. With none, stability changes here."""
        values = self.point.eigenvalues
        others = (values != self.eigenvalue) & (values != self.eigenvalue.conjugate())
        return int((np.abs(values[others]) > 1 + _UNIT_CIRCLE_TOLERANCE).sum())

    @cached_property
    def normal_form(self) -> NormalForm:
        """The leading nonlinear behaviour of the critical mode."""
        form = compute_normal_form(self.system, self.point, self.eigenvalue)
        if self.kind == "fold" and not self.is_turning_point:
            caveat = "Degenerate: the branch does not turn back, as where two branches cross."
            return NormalForm(form.coefficient, form.eigenvector, caveat)
        return form

    @property
    def onset(self) -> Onset:
        """Gentle (supercritical), a jump (subcritical, or a fold), or undetermined."""
        if self.normal_form.caveat:
            return "undetermined"
        gentle = self.kind != "fold" and self.normal_form.coefficient.real < 0
        return "gentle" if gentle else "jump"

    def estimate_amplitudes(self, parameter: float) -> Complex:
        """Return the complex amplitude of each coordinate on the cycle that is born here.

        It is zero on the side without that cycle and NaN where the normal form gives none.
        After a jump the cycle is unstable. The estimate holds close to the critical value.
        """
        form = self.normal_form
        if self.kind == "fold" or form.caveat:
            return form.eigenvector * np.nan
        squared = -self.crossing_speed * (parameter - self.parameter) / form.coefficient.real
        radius = float(np.sqrt(max(squared, 0))) * (2 if self.eigenvalue.imag else 1)
        return radius * form.eigenvector


def find_bifurcations(system: Map, branch: Branch) -> list[Bifurcation]:
    """Return every crossing of the unit circle, in order along the branch.

    Stretches with more than `MAX_UNSTABLE` unstable eigenvalues are passed over: nothing that
    happens there can be observed, and a chaotic network has hundreds of such crossings.
    """
    tracks, found = branch.eigenvalue_tracks, []
    outside, known = np.abs(tracks) > 1, np.isfinite(tracks)
    crosses = (outside[1:] != outside[:-1]) & known[1:] & known[:-1]
    for index, track in np.argwhere(crosses):
        ends, values = branch.points[index : index + 2], tracks[index : index + 2, track]
        if (values.imag < 0).all() or min(end.unstable_count for end in ends) > MAX_UNSTABLE_COUNT:
            continue
        if located := _locate_crossing(system, branch, int(index), values):
            found.append(located)
    return sorted(found, key=lambda each: each.branch_position)


def _locate_crossing(
    system: Map, branch: Branch, index: int, values: Complex
) -> Bifurcation | None:
    """Solve |μ| = 1 between point `index` and the next, where μ takes the two `values`."""
    ends = branch.points[index : index + 2]
    corrector = ArclengthCorrector(system, len(ends[0].state), branch.scales)
    start, stop = (np.append(end.state, end.parameter) for end in ends)
    heading = (stop - start) / corrector.compute_norm(stop - start)
    # Where a pair splits on the way, no line leads to the real one. Its rank by size stays.
    real = [end.eigenvalues == v for end, v in zip(ends, values, strict=True) if not v.imag]
    rank = int(real[0].argmax()) if len(real) == 1 else None

    @cache
    def at(share: float) -> tuple[FixedPoint, complex]:
        if share in (0, 1):
            return ends[int(share)], complex(values[int(share)])
        position = corrector.correct(start + share * (stop - start), heading)
        if position is None:
            raise NoFixedPointError
        point = corrector.build_fixed_point(position)
        expected = values[0] + share * (values[1] - values[0])
        if rank is not None and rank < len(point.eigenvalues):
            return point, complex(point.eigenvalues[rank])
        value = complex(point.eigenvalues[np.abs(point.eigenvalues - expected).argmin()])
        return point, complex(value.real, abs(value.imag))

    try:
        share = scipy.optimize.brentq(
            lambda share: abs(at(share)[1]) - 1, 0, 1, xtol=1e-9, disp=False
        )
        (before, low), (after, high) = at(share - 1e-3), at(share + 1e-3)
    except NoFixedPointError:
        return None
    point, eigenvalue = at(share)
    if abs(abs(eigenvalue) - 1) > _CROSSING_TOLERANCE or eigenvalue.imag < 0:
        return None  # the track jumped from one eigenvalue to another, or its twin has the pair
    turns = (before.parameter - point.parameter) * (after.parameter - point.parameter) > 0
    speed = np.nan if turns else (abs(high) - abs(low)) / (after.parameter - before.parameter)
    return Bifurcation(system, point, eigenvalue, speed, turns, index + share)
