"""The edge of the safe region in a plane of two parameters.

Rays go out from the middle of the training points, and each is analysed as a model of one
parameter. The first transition on each is a point of the boundary. Rays are added where it ends or
changes in kind, and wherever its points lie far apart.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, Matrix
from parc_dash.display import render_html
from parc_dash.exceptions import check_range
from parc_dash.inference.branches import (
    Branches,
    SearchInterval,
    describe_crossing,
    follow_branches,
    follow_fixed_point,
)
from parc_dash.inference.checks import decide_result
from parc_dash.inference.extrapolation import MAX_EXTRAPOLATION
from parc_dash.inference.outcomes import (
    KIND_NAMES,
    Diagnostic,
    DiagnosticCode,
    Transition,
    TransitionKind,
)
from parc_dash.inference.pipeline import Member, infer_transitions
from parc_dash.inference.results import Evidence, Result, ResultList
from parc_dash.inference.validation import validate_plane
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel
from parc_dash.threads import limit_blas_threads

_OVERSHOOT, _EDGE_TOLERANCE = 0.3, 0.01
"""Rays go on by this share of each range, so that a curve is seen to leave the rectangle. To
call it clear they need only reach its edge."""
_MAX_BISECTIONS = 5
"""Of the angle between two rays, to fill a curve in or find its end, which a ray may only graze."""
_MAX_SPACING = 0.2
"""The longest step along a curve, as a share of the ranges."""
_INITIAL_TARGETS = [(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)]
"""The first rays go to the corners and to the middles of the sides."""
_GRAZING_CODES = (DiagnosticCode.LITTLE_MARGIN, DiagnosticCode.OUT_OF_REACH)
"""Doubts that go without saying beside a curve, since some ray always passes close to it."""


@dataclass(frozen=True, eq=False)
class BoundaryCurve:
    """Where the recorded state ends in one way."""

    kind: TransitionKind
    points: Matrix
    """In their order along the curve: (count, 2)."""
    inner: Matrix
    """The edge of the 90% band that is nearer to the data, beside each point."""
    outer: Matrix
    frequencies: Array
    """In cycles per unit of time; NaN where there is none."""


class Boundary(ResultList[BoundaryCurve]):
    """A list of curves, with the `status` and the `reason` that a list of transitions has."""

    def __init__(
        self,
        curves: Sequence[BoundaryCurve],
        doubts: Sequence[Diagnostic],
        model: PlaneModel,
        box: Matrix,
    ) -> None:
        failure = validate_plane(model).failure
        ranges = Branches.from_ranges(box[:, 0], model.region.points[:, 0])
        kinds = tuple(Transition(curve.kind, float(curve.points[0, 0])) for curve in curves)
        evidence = Evidence(ranges, model.labels, failure=failure)
        unique = tuple(dict.fromkeys([failure] if failure else doubts))
        super().__init__(curves, Result(evidence, kinds, doubts=unique))
        self.model, self.ranges = model, box.T

    @property
    def reach(self) -> Matrix:
        """The outline beyond which nothing is looked for, since it is too far from the data."""
        return self.model.region.compute_contour(MAX_EXTRAPOLATION)

    def as_dict(self) -> dict[str, Any]:
        """Return the numbers in a form that JSON can hold."""
        curves = [
            {"kind": c.kind, **{k: getattr(c, k).tolist() for k in ("points", "inner", "outer")}}
            for c in self
        ]
        return {"status": self.status, "reason": self.reason, "curves": curves}

    def __str__(self) -> str:
        ends = ([self.labels.format_point(each.points[i], 4) for i in (0, -1)] for each in self)
        sentences = [
            f"A {KIND_NAMES[each.kind]} runs from ({first}) to ({last})."
            for each, (first, last) in zip(self, ends, strict=True)
        ]
        return (
            " ".join([*sentences, self.reason]).strip()
            or "The recorded channels show no transition in this rectangle."
        )

    def _repr_html_(self) -> str:
        return render_html(str(self))


class _Ray(NamedTuple):
    angle: float
    hit: Transition | None = None
    position: Array = np.full(2, np.nan)
    """Of the hit, in the rectangle's own coordinates, which run from 0 to 1."""
    interval_ratios: Array = np.ones(2)
    """The ends of its interval, as shares of its distance from the middle."""

    def is_on_same_curve(self, other: _Ray) -> bool:
        first, second = self.hit, other.hit
        if not first or not second:
            return False
        return first.has_same_mode(second)

    @property
    def is_inside(self) -> bool:
        return bool((np.abs(self.position - 0.5) <= 0.5).all())


@limit_blas_threads()
def trace_boundary(model: PlaneModel, first: ArrayLike, second: ArrayLike) -> Boundary:
    """Return the boundary of a model within a range of each parameter."""
    box = np.transpose([check_range(first), check_range(second)])
    if not validate_plane(model).is_learned:
        return Boundary([], [], model, box)
    fan = _RayCaster(model, box)
    curves = list(fan.trace_curves())
    if not curves:  # to find nothing needs the ensemble's support too
        curves = list((fan := _RayCaster(model, box, thorough=True)).trace_curves())
    doubts = [each for each in fan.doubts if each.cause not in _GRAZING_CODES]
    if not curves and len(doubts) < len(fan.doubts):
        doubts.append(Diagnostic(DiagnosticCode.NOT_CLEAR))
    ends = np.reshape([(each.points[[0, -1]] - fan.corner) / fan.size for each in curves], (-1, 2))
    stops_short = (np.abs(ends - 0.5) < 0.5 - _EDGE_TOLERANCE).all(axis=1).any()
    if stops_short and any(each.cause is DiagnosticCode.OUT_OF_REACH for each in fan.doubts):
        doubts.append(Diagnostic(DiagnosticCode.MAY_CONTINUE))
    return Boundary(curves, doubts, model, box)


class _RayCaster:
    """Rays from the middle of the data."""

    def __init__(self, model: PlaneModel, box: Matrix, *, thorough: bool = False) -> None:
        self.thorough, self.validation = thorough, validate_plane(model)
        self.model, self.corner, self.size = model, box[0], box[1] - box[0]
        self.middle = (model.region.centre - self.corner) / self.size
        self.doubts: list[Diagnostic] = []

    def trace_curves(self) -> Iterator[BoundaryCurve]:
        aims = np.array(_INITIAL_TARGETS) - self.middle
        angles = np.unique(np.arctan2(aims[:, 1], aims[:, 0]).round(9)).tolist()
        coarse = [self._cast_ray(each, self._infer_transitions) for each in angles]
        coarse.append(coarse[0]._replace(angle=angles[0] + 2 * np.pi))
        rays = [coarse[0]]
        for before, after in pairwise(coarse):
            around = after.angle - before.angle < np.pi
            rays += [*(self._bisect(before, after) if around else [_Ray(np.nan)]), after]
        breaks = [i for i in range(1, len(rays)) if not rays[i - 1].is_on_same_curve(rays[i])]
        runs = [rays[start:stop] for start, stop in pairwise([0, *breaks, len(rays)])]
        if len(runs) > 1:  # the last ray is the first one again
            runs[0] = runs.pop() + runs[0][1:]
        for run in runs:
            if run[0].hit:
                yield from self._clip_curve(run, run[0].hit.kind)

    def _bisect(self, before: _Ray, after: _Ray, depth: int = 0) -> list[_Ray]:
        if before.is_on_same_curve(after):
            return self._refine_curve(before, after)
        if depth == _MAX_BISECTIONS or not (before.is_inside or after.is_inside):
            return []
        ray = self._cast_ray((before.angle + after.angle) / 2, self._infer_transitions)
        return [*self._bisect(before, ray, depth + 1), ray, *self._bisect(ray, after, depth + 1)]

    def _refine_curve(self, before: _Ray, after: _Ray, depth: int = 0) -> list[_Ray]:
        """Add the model's own points between two that the ensemble bears out."""
        low, high = np.sort([before.position, after.position], axis=0)
        near = (low <= 1).all() and (high >= 0).all()
        if (
            depth == _MAX_BISECTIONS
            or not near
            or np.hypot(*(high - low)) < _MAX_SPACING
            or not before.hit
        ):
            return []
        step = (before.position + after.position) / 2 - self.middle
        turn = (np.arctan2(step[1], step[0]) - before.angle) % (2 * np.pi)
        ray = self._cast_ray(
            before.angle + turn, partial(self._list_unchecked_transitions, before.hit.kind)
        )
        if not (ray.is_on_same_curve(before) and ray.is_on_same_curve(after)):
            return [_Ray(ray.angle)]
        ray = ray._replace(interval_ratios=(before.interval_ratios + after.interval_ratios) / 2)
        return [
            *self._refine_curve(before, ray, depth + 1),
            ray,
            *self._refine_curve(ray, after, depth + 1),
        ]

    def _list_unchecked_transitions(
        self, kind: TransitionKind, line: Model, way: SearchInterval
    ) -> list[Transition]:
        """Return the model's unchecked transitions, by the least work that finds one of `kind`."""
        if kind in ("neimark-sacker", "flip", "fold"):
            crossings = follow_fixed_point(line, way).crossings
            return [describe_crossing(line, crossing).transition for crossing in crossings]
        resolution = self.validation.resolution
        return follow_branches(line, way, resolution).list_transitions(resolution)

    def _infer_transitions(self, line: Model, way: SearchInterval) -> Sequence[Transition]:
        """Run the pipeline, which an empty ray needs only if the rectangle may be called clear."""
        resolution = self.validation.resolution
        branches = follow_branches(line, way, resolution)
        is_asked = self.thorough or branches.list_transitions(resolution)
        result = (
            infer_transitions(Member(line, self.validation), way, branches=branches)
            if is_asked
            else decide_result(Evidence(branches, line.labels))
        )
        self.doubts += [
            *result.doubts,
            *[Diagnostic(DiagnosticCode.CHAOTIC)] * bool(branches.chaotic_sides),
        ]
        return result.transitions

    def _cast_ray(
        self, angle: float, find: Callable[[Model, SearchInterval], Sequence[Transition]]
    ) -> _Ray:
        heading = np.array([np.cos(angle), np.sin(angle)])
        half = 0.5 + (_EDGE_TOLERANCE if self.thorough else _OVERSHOOT)
        with np.errstate(divide="ignore"):
            length = ((0.5 + np.copysign(half, heading) - self.middle) / heading).min()
        centre = self.model.region.centre
        end = centre + max(length, _EDGE_TOLERANCE) * heading * self.size
        line = self.model.along(centre, end)
        way = SearchInterval(float(centre[line.line.axis]), float(end[line.line.axis]))
        ahead = [found for found in find(line, way) if way.contains(found.parameter)]
        if not (hit := min(ahead, key=lambda t: abs(t.parameter - way.edge), default=None)):
            return _Ray(angle)
        ends = np.array(hit.limits)
        shares = np.sort((ends - way.edge) / (hit.parameter - way.edge))
        return _Ray(
            angle, hit, (line.line.evaluate(hit.parameter) - self.corner) / self.size, shares
        )

    def _clip_curve(self, run: list[_Ray], kind: TransitionKind) -> Iterator[BoundaryCurve]:
        """Yield the parts of a run of hits that lie in the rectangle, up to its very edges."""
        rows = np.array(
            [[*r.position, *r.interval_ratios, (r.hit and r.hit.frequency) or np.nan] for r in run],
            float,
        )
        cuts = [float(each) for each in range(len(rows))]
        for index, (start, stop) in enumerate(pairwise(rows[:, :2])):
            with np.errstate(divide="ignore", invalid="ignore"):
                shares = ((np.array([[0], [1]]) - start) / (stop - start)).ravel()
            cuts += (index + shares[(shares > 0) & (shares < 1)]).tolist()
        rows = np.transpose([np.interp(sorted(cuts), range(len(rows)), each) for each in rows.T])
        inside = (np.abs(rows[:, :2] - 0.5) <= 0.5 + 1e-9).all(axis=1)
        centre = self.model.region.centre
        for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(inside)) + 1):
            if inside[own[0]]:
                points = self.corner + self.size * rows[own, :2].clip(0, 1)
                inner, outer = centre + rows[own, 2:4].T[..., None] * (points - centre)
                yield BoundaryCurve(kind, points, inner, outer, rows[own, 4])
