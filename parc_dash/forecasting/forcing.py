"""Recordings of a forced system, one of whose channels is its sinusoidal drive.

Seen once in each period of the drive, the system is a map, and its steady response a fixed point.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix
from parc_dash.io.column_statistics import MIN_RUN_LENGTH
from parc_dash.recording import Labels, Recording

_MAX_RESIDUAL, _MAX_WHITE_RESIDUAL, _MAX_WHITE_CORRELATION = 0.02, 0.3, 0.25
"""A drive leaves this share of a sinusoid unexplained, or the second share if that is white noise,
with at most the third as its correlation from step to step."""
_DRIVE_TOLERANCE = 0.02
"""A drive's size and pitch are constant, or in proportion to ε, to this share."""
_MIN_PERIOD_SAMPLES = 6
"""In a period."""
_MIN_RESPONSE = 0.1
"""Another channel must move at the pitch of the drive by this share of its spread."""
_SUBSET_SIZE = 8
_PHASE_BIN_COUNT, _PATTERN_COUNT = 10, 2
"""A period is averaged over so many parts, and described by so many numbers."""


class _Sinusoid(NamedTuple):
    frequency: float
    """Radians in a step."""
    phasor: complex
    is_pure: bool


def find_drives(recordings: Sequence[Recording]) -> list[int]:
    """Return the channels that are a drive, if there are others that respond to it."""
    some = recordings[:: max(1, len(recordings) // _SUBSET_SIZE)]
    values, variables = np.array([each.parameter for each in some]), some[0].values.shape[1]

    def is_set(measured: Array) -> bool:
        laws = (np.ones(len(values)), np.abs(values))
        return any(
            np.abs(measured * law.sum() / measured.sum() - law).max()
            < _DRIVE_TOLERANCE * law.mean()
            for law in laws
        )

    def is_drive(channel: int) -> bool:
        waves = []
        for each in some:
            waves.append(_fit_sinusoid(each.values[:50_000, channel]))
            if not waves[-1].is_pure:
                return False
        pitches = np.array(
            [wave.frequency / each.dt for wave, each in zip(waves, some, strict=True)]
        )
        return is_set(pitches) and is_set(np.abs([each.phasor for each in waves]))

    drives = list(filter(is_drive, range(variables))) if variables > 1 else []
    if not 0 < len(drives) < variables:
        return []
    samples = some[0].values[:50_000]
    others = np.delete(samples - samples.mean(axis=0), drives, axis=1)
    turning = np.exp(-1j * _fit_sinusoid(samples[:, drives[0]]).frequency * np.arange(len(samples)))
    responds = np.abs(turning @ others) / len(others) > _MIN_RESPONSE * others.std(axis=0)
    return drives if responds.any() else []


@dataclass(frozen=True, eq=False)
class DriveSampler:
    """Makes one sample of each period of a drive: its coordinates on the leading patterns."""

    drives: tuple[int, ...]
    """The indices of the channels that are a drive."""
    projection: Matrix
    """Takes the mean response in each part of a period to the patterns: (parts·channels, 2)."""
    dt: float
    labels: Labels

    @classmethod
    def fit(cls, recordings: Sequence[Recording], drives: Sequence[int]) -> Self:
        """Find the patterns by which periods differ, and which persist from one to the next."""
        _, shapes, periods = zip(*_split_periods(recordings, drives), strict=True)
        scales = np.tile(np.concatenate(shapes).std(axis=(0, 1)), _PHASE_BIN_COUNT)
        rows = [shape.reshape(len(shape), -1) / scales for shape in shapes]
        lagged = sum((r[1:] - r.mean(axis=0)).T @ (r[:-1] - r.mean(axis=0)) for r in rows)
        patterns = np.linalg.svd(lagged)[2][:_PATTERN_COUNT].T
        names = tuple(f"pattern {index + 1}" for index in range(_PATTERN_COUNT))
        labels = replace(recordings[0].labels, variables=names, units=())
        return cls(tuple(drives), patterns / scales[:, None], float(np.median(periods)), labels)

    def transform(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Return one row for each period. Recordings of too few periods are left out."""
        return [
            Recording(
                parameters, shape.reshape(len(shape), -1) @ self.projection, self.dt, self.labels
            )
            for parameters, shape, _ in _split_periods(recordings, self.drives)
        ]


def _split_periods(
    recordings: Sequence[Recording], drives: Sequence[int]
) -> Iterator[tuple[Array, Array, float]]:
    """Yield ε in each period, the mean response (periods, parts, channels), and the period."""
    for recording in recordings:
        wave = _fit_sinusoid(recording.values[:, drives[0]])
        steps = 2 * np.pi / wave.frequency
        first, within = (
            -np.angle(wave.phasor) / wave.frequency % steps,
            int(np.ceil(steps / _PHASE_BIN_COUNT)),
        )
        if (count := int((len(recording) - 1 - first) / steps)) >= MIN_RUN_LENGTH:
            times = first + steps * np.arange(count * _PHASE_BIN_COUNT * within) / (
                _PHASE_BIN_COUNT * within
            )
            responses = np.delete(recording.values, drives, axis=1)
            spline = scipy.interpolate.make_interp_spline(np.arange(len(recording)), responses, 5)
            shape = spline(times).reshape(count, _PHASE_BIN_COUNT, within, -1).mean(axis=2)
            parameters = recording.parameters[times[:: _PHASE_BIN_COUNT * within].astype(int)]
            yield parameters, shape, steps * recording.dt


def _fit_sinusoid(samples: Array) -> _Sinusoid:
    """Fit the strongest sinusoid."""
    centred, steps = samples - samples.mean(), np.arange(len(samples))
    peak = 1 + int(np.abs(np.fft.rfft(centred, 2 * len(samples)))[1:].argmax())

    def fitted(pitch: float) -> tuple[Array, Array]:
        basis = np.column_stack(
            [np.cos(pitch * steps), -np.sin(pitch * steps), np.ones(len(steps))]
        )
        weights = np.linalg.lstsq(basis.T @ basis, basis.T @ centred)[0]
        return weights, centred - basis @ weights

    step = np.pi / len(samples)
    best = scipy.optimize.minimize_scalar(
        lambda shift: np.square(fitted((peak + shift) * step)[1]).sum(), bounds=(-1, 1)
    )
    pitch = float((peak + best.x) * step)
    weights, rest = fitted(pitch)
    share, memory = rest.std() / (centred.std() or 1), rest[1:] @ rest[:-1] / (rest @ rest or 1)
    long_enough = peak > 2 * (MIN_RUN_LENGTH + 1) and pitch < 2 * np.pi / _MIN_PERIOD_SAMPLES
    is_pure = long_enough and (
        share < _MAX_RESIDUAL or (share < _MAX_WHITE_RESIDUAL and memory < _MAX_WHITE_CORRELATION)
    )
    return _Sinusoid(pitch, complex(*weights[:2]), bool(is_pure))
