"""Whether a model has learned its recordings well enough to be asked about other values of ε.

A small one-step error proves nothing, so the model runs freely from points in its own training
data. It must stay near the data and keep their spread. Its error must also be small beside the
effect that ε has on it, since that effect is what gets extrapolated.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from parc_dash.arrays import Array, Series
from parc_dash.inference.extrapolation import MAX_EXTRAPOLATION
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode
from parc_dash.inference.signals import estimate_noise_variance, has_noise, is_noise_driven
from parc_dash.models.model import Model
from parc_dash.models.plane import ParameterLine, PlaneModel, SliceModel
from parc_dash.threads import limit_blas_threads

_MAX_RESOLUTION = 0.05
"""The largest error, as the share of the training range by which ε would have to shift to match."""
Z_THRESHOLD = 3
"""An error counts as explained up to this many times its expected size."""
_NEGLIGIBLE_NOISE = 1e-3
"""Noise below this share of the spread moves no answer."""
_MAX_ROUGHNESS = 0.1
"""How far predictions may stray from a smooth curve in ε, as a share of its effect."""
_MAX_EXCURSION = 0.5
"""A run that leaves the data by this share of their extent has diverged."""
_AMPLITUDE_RATIO_BOUNDS, _MIN_AMPLITUDE = (0.7, 1.4), 0.05
"""How far a free run's swings may differ from those that stand out of the data's spread."""
_HORIZON, _PADDING_STEPS = 500, 20
"""Steps of a free run, and of a constant input before the history that starts it."""
_PARAMETER_STEP = 1e-3
"""The shift of ε, in training ranges, by which its effect is measured."""


@dataclass(frozen=True)
class ModelValidation:
    """The outcome of running a model freely on its own training data."""

    failure: Diagnostic | None = None
    resolution: float = np.inf
    """The shift of ε, as a share of the training range, that is as large as the model's error."""
    is_noisy: bool = False
    """Whether its first steps are as good as noise in the recordings allows, and no better."""

    @property
    def is_learned(self) -> bool:
        """Whether the model may be asked for a critical value."""
        return self.failure is None


_plane_validations: WeakKeyDictionary[PlaneModel, ModelValidation] = WeakKeyDictionary()


def validate_model(model: Model) -> ModelValidation:
    """Validate a model. One of two parameters is tested as a whole, on a line near its data."""
    if not isinstance(model, SliceModel):
        return _validate_free_runs(model)
    feet = model.line.evaluate(model.training_values)
    if model.plane.region.measure_extrapolation(feet).min() > MAX_EXTRAPOLATION:
        return ModelValidation(Diagnostic(DiagnosticCode.LINE_TOO_FAR))
    return validate_plane(model.plane)


@limit_blas_threads()
def validate_plane(plane: PlaneModel) -> ModelValidation:
    """Return the worse validation on the two diagonal chords across the training points."""
    if plane not in _plane_validations:
        points, spans = plane.region.points, plane.region.spans
        diagonals = np.array([[1, 1], [1, -1]]) @ (points @ plane.region.whitening).T
        chords = (
            ParameterLine.from_points(points[d.argmin()], points[d.argmax()], spans)
            for d in diagonals
        )
        found = [
            _validate_free_runs(plane.restrict_to_line(chord, on_line_only=True))
            for chord in chords
        ]
        worst = max(found, key=lambda result: (not result.is_learned, result.resolution))
        _plane_validations[plane] = replace(
            worst, is_noisy=any(result.is_noisy for result in found)
        )
    return _plane_validations[plane]


@np.errstate(all="ignore")
def _validate_free_runs(model: Model) -> ModelValidation:
    """Check the model against its training data at the lowest, middle and highest ε."""
    span, advice = float(np.ptp(model.training_values)), model.settings.kind.advice
    if span == 0:
        return ModelValidation(Diagnostic(DiagnosticCode.ONE_VALUE))
    if not any(np.ptp(each.values, axis=0).any() for each in model.recordings):
        return ModelValidation(Diagnostic(DiagnosticCode.CONSTANT))
    parameters, histories, futures = _select_starts(model)
    horizon = futures.shape[2]
    states = model.compute_states_after(histories, parameters.ravel().tolist())
    both = np.append(parameters, parameters + _PARAMETER_STEP * span)
    outputs = model.map.run(np.hstack([states, states]), both, _HORIZON)[0]
    runs, nudged = outputs.reshape(2, *parameters.shape, _HORIZON, -1)
    if np.allclose(runs[:, :, :3], nudged[:, :, :3], rtol=0, atol=1e-14 * model.channel_scales):
        return ModelValidation(Diagnostic(DiagnosticCode.INSENSITIVE))
    posterior = model.posterior
    if not posterior and _measure_roughness(model, histories[len(histories) // 2]) > _MAX_ROUGHNESS:
        return ModelValidation(Diagnostic(DiagnosticCode.ERRATIC, detail=advice))
    resolution, noisy = 0.0, False
    for parameter, future, run, other in zip(parameters[:, 0], futures, runs, nudged, strict=True):
        is_explained = bool(posterior and posterior.white)
        if not is_explained and model.envelope.compute_excess(run).max() > _MAX_EXCURSION:
            return ModelValidation(
                Diagnostic(DiagnosticCode.DIVERGES, (float(parameter),), detail=advice)
            )
        predicted = run[:, :horizon]
        errors = _compute_mean_squares((predicted - future) / model.channel_scales)
        scaled = model.get_recordings_at(parameter)[0].values / model.channel_scales
        noise = Z_THRESHOLD**2 * estimate_noise_variance(
            model.get_samples_at(parameter) / model.channel_scales
        )
        if errors[:3].mean() < noise / (2 * Z_THRESHOLD) ** 2:
            noise = 0  # the model predicts what the linear fit cannot, so that was no noise
        noisy = noisy or (
            _NEGLIGIBLE_NOISE**2 < errors[0] < noise
            and has_noise(model.get_recordings_at(parameter), model.channel_scales)
        )
        if is_explained:
            continue
        if posterior and is_noise_driven(scaled):
            return ModelValidation(
                Diagnostic(DiagnosticCode.UNEXPLAINED, (float(parameter),), detail=advice)
            )
        if errors[0] < noise and is_noise_driven(scaled):
            continue  # a free run rightly dies away, and only its start can be right
        swing = _compute_amplitude(future, model.channel_scales)
        visible = swing > _MIN_AMPLITUDE and errors.mean() > noise / Z_THRESHOLD
        ratio = _compute_amplitude(predicted, model.channel_scales) / swing if visible else 1
        if not _AMPLITUDE_RATIO_BOUNDS[0] < ratio < _AMPLITUDE_RATIO_BOUNDS[1]:
            return ModelValidation(
                Diagnostic(DiagnosticCode.WRONG_AMPLITUDE, (float(parameter),), ratio, advice)
            )
        effects = _compute_mean_squares(
            (other - run)[:, :horizon] / model.channel_scales / _PARAMETER_STEP
        )
        # In chaos both grow exponentially, and their ratio holds only until the error saturates.
        useful = max(3, int(np.logical_and.accumulate(effects < 1).sum()))
        if (excess := errors[:useful].mean() - noise) > 0:
            resolution = max(resolution, float(np.sqrt(excess / effects[:useful].mean())))
    if posterior:  # its intervals hold the noise, and this covers what clean data show it to miss
        return ModelValidation(None, min(resolution, _MAX_RESOLUTION), noisy)
    if resolution > _MAX_RESOLUTION:
        return ModelValidation(
            Diagnostic(DiagnosticCode.COARSE, (), resolution, advice), resolution
        )
    return ModelValidation(None, resolution, noisy)


def _measure_roughness(model: Model, history: Series) -> float:
    """Return how far a prediction strays between training values, as a share of ε's effect on it.

    The yardstick is the polynomial through the predictions at those values. A model that has only
    memorised each of them is free to do anything in between, and beyond.
    """
    values = model.training_values
    nodes = values[np.unique(np.linspace(0, len(values) - 1, 5).round().astype(int))]
    grid = np.append(nodes, np.linspace(nodes[:-1], nodes[1:], 4)[1:-1])
    states = model.compute_states_after([history] * len(grid), grid.tolist())
    outputs, places = (
        model.map.observe(states.T) / model.channel_scales,
        (grid - grid[0]) / np.ptp(grid),
    )
    powers = np.vander(places, len(nodes))
    smooth = powers @ np.linalg.lstsq(powers[: len(nodes)], outputs[: len(nodes)])[0]
    return float(np.abs(outputs - smooth).max() / np.ptp(outputs, axis=0).max())


def _select_starts(model: Model) -> tuple[Array, list[Series], Array]:
    """Pick starts in the data: ε (values, starts), the histories, and what follows each."""
    values = model.training_values
    chosen = np.unique(values[[0, len(values) // 2, -1]])
    groups = [sorted(model.get_recordings_at(each), key=len, reverse=True)[:8] for each in chosen]
    shortest = min(len(group[0]) for group in groups)
    lead = max(1, min(max(model.settings.washout, model.memory_steps or _HORIZON), shortest // 4))
    horizon = min(_HORIZON, shortest - lead)
    starts, histories, futures = 2 if horizon > 100 else 8, [], []
    for group in groups:
        usable = [each.values for each in group if len(each) >= shortest]
        for index in range(starts):
            series = usable[index % len(usable)]
            start = lead + (index // len(usable)) * (len(series) - lead - horizon) // (starts - 1)
            # A start other than that of training exposes a readout that leans on the start.
            histories.append(np.pad(series[:start], ((_PADDING_STEPS, 0), (0, 0)), "edge"))
            futures.append(series[start : start + horizon])
    shape = (len(chosen), starts, horizon, -1)
    return np.repeat(chosen[:, None], starts, axis=1), histories, np.reshape(futures, shape)


def _compute_mean_squares(values: Array) -> Array:
    """Return the mean square of (starts, steps, variables) at each step."""
    squares: Array = np.square(values).mean(axis=(0, 2))
    return squares


def _compute_amplitude(runs: Array, spread: Array) -> float:
    return float(np.sqrt((runs.var(axis=1) / spread**2).mean()))
