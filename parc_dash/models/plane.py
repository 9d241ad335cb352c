"""A model of two parameters, and the ordinary models of one that it gives along straight lines."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, Complex, Matrix
from parc_dash.exceptions import ParcError, check_finite
from parc_dash.models.base import ModelConfig, Posterior
from parc_dash.models.model import PARAMETER_TOLERANCE, Model, TrainedModel
from parc_dash.models.scaling import PlaneScaling, Scaling
from parc_dash.models.training import fit_map
from parc_dash.recording import Labels, Recording, check_compatible

_MIN_ASPECT_RATIO = 0.05
"""Points that spread across a line by less than this share of their spread along it lie on it."""
_LINE_TOLERANCE = 1e-6


class ParameterLine(NamedTuple):
    """The points start + ε·direction. ε is the value of the parameter that `leads`: 0 or 1."""

    start: Array
    direction: Array
    axis: int

    @classmethod
    def from_points(cls, first: Array, second: Array, spans: Array) -> Self:
        """Return the line through two points. The parameter that moves by more spans leads."""
        leads = int(np.abs((second - first) / spans).argmax())
        if first[leads] == second[leads]:
            raise ParcError("The two ends of a path must differ.")
        direction = (second - first) / (second - first)[leads]
        return cls(first - first[leads] * direction, direction, leads)

    def evaluate(self, parameters: ArrayLike) -> Array:
        """Return the points at some values of ε, along a last axis of two."""
        return np.asarray(self.start + np.asarray(parameters)[..., None] * self.direction)

    def restrict_labels(self, own: Labels) -> Labels:
        """Return the labels with the leading parameter as the only one."""
        name, unit = own.parameters[self.axis]
        return replace(own, parameter=name, parameter_unit=unit, second="", second_unit="")


@dataclass(frozen=True, eq=False)
class TrainingRegion:
    """Recordings at points of a plane."""

    recordings: tuple[Recording, ...]

    @classmethod
    def from_recordings(cls, recordings: Iterable[Recording]) -> Self:
        """Refuse recordings whose points cannot tell the two parameters apart."""
        survey = cls(check_compatible(recordings, parameter_count=2))
        spread = np.zeros(2)
        if survey.spans.all():
            spread = np.linalg.svd((survey.points - survey.centre) / survey.spans, compute_uv=False)
        if spread[1] <= _MIN_ASPECT_RATIO * spread[0]:
            first, second = (each.name for each in survey.recordings[0].labels.parameters)
            raise ParcError(
                f"The training points lie on one line, so they cannot tell the effect of {first} "
                f"from that of {second}. Record at points off that line, or use one parameter."
            )
        return survey

    @cached_property
    def points(self) -> Matrix:
        """The distinct points: (count, 2)."""
        return np.unique([each.point for each in self.recordings], axis=0)

    @cached_property
    def centre(self) -> Array:
        """Their mean."""
        return np.asarray(self.points.mean(axis=0))

    @cached_property
    def spans(self) -> Array:
        """The recorded range of each parameter."""
        return np.asarray(np.ptp(self.points, axis=0))

    @property
    def extended_bounds(self) -> Matrix:
        """The recorded range of each parameter, with as much again on each side."""
        return np.transpose([self.points.min(0) - self.spans, self.points.max(0) + self.spans])

    @cached_property
    def whitening(self) -> Matrix:
        """Takes a step in the plane to where the points are spread alike in every direction."""
        return np.linalg.inv(np.linalg.cholesky(np.cov(self.points.T, bias=True))).T

    def measure_extrapolation(self, points: Array) -> Array:
        """Return how far points lie past the data, in the recorded range of their direction."""
        steps = (points - self.centre) @ self.whitening
        lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
        own = steps / (lengths + 1e-300) @ ((self.points - self.centre) @ self.whitening).T
        return np.asarray((lengths[..., 0] - own.max(axis=-1)) / (np.ptp(own, axis=-1) + 1e-300))

    def compute_contour(self, spans: float) -> Matrix:
        """Return the closed curve that is so many spans away."""
        angles = np.linspace(0, 2 * np.pi, 73)
        headings = np.column_stack([np.cos(angles), np.sin(angles)])
        own = headings @ ((self.points - self.centre) @ self.whitening).T
        lengths = own.max(axis=1) + spans * np.ptp(own, axis=1)
        return np.asarray(self.centre + lengths[:, None] * headings @ np.linalg.inv(self.whitening))

    def project_recordings(
        self, line: ParameterLine, *, on_line_only: bool = False
    ) -> tuple[Recording, ...]:
        """Return the recordings nearest to a line, as if they were made at their feet on it."""
        along = line.direction @ self.whitening
        offsets = (self.points - line.start) @ self.whitening
        feet = offsets @ along / (along @ along)
        gaps = np.linalg.norm(offsets - np.outer(feet, along), axis=1)
        for reach in [0.0] if on_line_only else np.sort(gaps)[2:].tolist():
            chosen = gaps <= reach + _LINE_TOLERANCE
            if np.ptp(feet[chosen]) >= np.ptp(feet) / 2:
                break
        # Twelve digits make a recording that is on the line keep its own value.
        places = {
            tuple(p): float(f"{at:.12g}")
            for p, at in zip(self.points[chosen], feet[chosen], strict=True)
        }
        labels = line.restrict_labels(self.recordings[0].labels)
        return tuple(
            each.with_parameter(places[each.point], labels)
            for each in self.recordings
            if each.point in places
        )


@dataclass(frozen=True, eq=False, repr=False)
class PlaneModel(TrainedModel):
    """A reservoir that has learned two parameters. Make one with `train`."""

    def __repr__(self) -> str:
        return f"PlaneModel({self.settings!r}, points={self.region.points.tolist()})"

    @cached_property
    def region(self) -> TrainingRegion:
        """Where it was trained."""
        return TrainingRegion(self.recordings)

    def along(self, start: ArrayLike, end: ArrayLike) -> SliceModel:
        """Return the model on the straight line through two points, as a model of one parameter.

        That parameter is whichever of the two changes more, measured in its recorded range.
        So give ranges in its own units, and not as shares of the way.
        """
        return self.restrict_to_line(
            ParameterLine.from_points(check_point(start), check_point(end), self.region.spans)
        )

    def at(self, second: float) -> SliceModel:
        """Return the model of the first parameter, with the second held at a value."""
        return self.along((0, second), (1, second))

    def predict(self, point: ArrayLike, *args: Any, **options: Any) -> Array:
        """Run freely at a pair of values, as `Model.predict` does at one."""
        first, second = check_point(point)
        return self.at(second).predict(first, *args, **options)

    def follow(self, points: ArrayLike, *args: Any, **options: Any) -> Array:
        """Run as `Model.follow` does, through points (steps, 2) that lie on one straight line."""
        path, spans = check_finite(points, "points"), self.region.spans
        if path.ndim != 2 or path.shape[1] != 2 or not len(path):
            raise ParcError("There are two parameters, so give a pair for each step.")
        furthest = path[np.abs((path - path[0]) / spans).sum(axis=1).argmax()]
        model = (
            self.at(path[0, 1]) if (furthest == path[0]).all() else self.along(path[0], furthest)
        )
        values = path[:, model.line.axis]
        if (np.abs(model.line.evaluate(values) - path) > _LINE_TOLERANCE * spans).any():
            raise ParcError("The points must lie on one straight line.")
        return model.follow(values, *args, **options)

    def eigenvalues(self, point: ArrayLike) -> Complex:
        """Return all eigenvalues at the fixed point for a pair of values."""
        first, second = check_point(point)
        return self.at(second).eigenvalues(first)

    def restrict_to_line(self, line: ParameterLine, *, on_line_only: bool = False) -> SliceModel:
        """Return the model on a line, with the recordings that are near it or `only_on` it."""
        own = self.map.reservoir.scaling
        assert isinstance(own, PlaneScaling)
        offsets, spans = np.transpose([(own.offset, own.span), own.second])
        scaling = Scaling(own.centre, own.scale, offsets[line.axis], spans[line.axis])
        slopes = line.direction * scaling.span / spans
        mixing = np.array([[*slopes, 0], [*(line.evaluate(scaling.offset) - offsets) / spans, 1]]).T
        recordings = self.region.project_recordings(line, on_line_only=on_line_only)
        learned = self.map.restrict_to_line(scaling, mixing)
        return SliceModel(
            learned, recordings, self.memory_steps, self.stored_provenance, plane=self, line=line
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SliceModel(Model):
    """A `PlaneModel` on one line. Its recordings only say where runs start."""

    plane: PlaneModel
    line: ParameterLine

    def is_training_value(self, parameter: float) -> bool:
        """Tell whether a point of the line is one of the training points."""
        survey = self.plane.region
        gaps = np.abs(survey.points - self.line.evaluate(parameter)) / survey.spans
        return bool(gaps.max(axis=1).min() <= PARAMETER_TOLERANCE)

    @property
    def posterior(self) -> Posterior | None:
        """That of the whole model."""
        return self.plane.posterior

    @property
    def provenance(self) -> dict[str, Any]:
        """That of the whole model."""
        return self.plane.provenance


def train_plane(recordings: Iterable[Recording], settings: ModelConfig) -> PlaneModel:
    """Teach a reservoir to predict each next sample from two parameters."""
    given = TrainingRegion.from_recordings(recordings).recordings
    learned, memory = fit_map(given, settings)
    return PlaneModel(learned, given, memory)


def check_point(point: ArrayLike) -> Array:
    """Return a pair of values, or refuse anything else."""
    if (pair := check_finite(point, "A point")).shape != (2,):
        raise ParcError("There are two parameters, so give each point as a pair, such as (3.6, 5).")
    return pair
