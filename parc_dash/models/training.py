"""Training, and the settings, random streams and ridge regression that the reservoirs share."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
lazy from scipy import linalg

from parc_dash.arrays import Matrix, copy_readonly
from parc_dash.config import BaseConfig, define_field
from parc_dash.exceptions import ParcError
from parc_dash.models.base import LearnedMap, ModelConfig, Moments, Reservoir, RidgeConfig
from parc_dash.models.model import Model
from parc_dash.recording import Recording, check_compatible
from parc_dash.threads import limit_blas_threads

# The fields of every ridge-trained reservoir. Each kind passes its own default.
define_ridge: Callable[..., Any] = partial(
    define_field, key="beta", symbol="β", label="Ridge penalty", limits=(0, 1e12),
    meaning="Regularises the readout. Larger values give a smoother, more stable fit.",
)  # fmt: skip
define_noise: Callable[..., Any] = partial(
    define_field, key="noise", symbol="η", label="Training noise", limits=(0, 1),
    meaning="Input noise, relative to each standard deviation. It makes the learned orbit stable.",
)  # fmt: skip
define_washout: Callable[..., Any] = partial(
    define_field, key="washout", symbol="", label="Washout", limits=(0, 1_000_000),
    meaning="Steps left out of the fit at the start of each recording, at most a quarter of it.",
)  # fmt: skip
define_seed: Callable[..., Any] = partial(
    define_field, key="seed", symbol="", label="Seed", limits=(0, 2**32 - 1),
    meaning="Determines the random weights and the training noise.",
)  # fmt: skip


class RandomStream(IntEnum):
    """Independent random streams, so that one setting never changes the draws for another."""

    EDGES = 0
    EDGE_WEIGHTS = 1
    INPUT = 2
    PARAMETER = 3
    BIAS = 4
    INITIAL_STATE = 5
    NOISE = 6

    def create_generator(self, seed: int) -> np.random.Generator:
        """Return this stream's generator for `seed`."""
        return np.random.default_rng([seed, self.value])


def derive_seeds(seed: int, count: int) -> list[int]:
    """Return `count` seeds for an ensemble. Not seed + 1, seed + 2, …, which users try next."""
    return list(np.random.default_rng(seed).integers(2**32, size=count).tolist())


def train(recordings: Iterable[Recording], settings: ModelConfig) -> Model:
    """Train a model of one parameter to predict each next sample."""
    recordings = check_compatible(recordings)
    learned_map, memory_steps = fit_map(recordings, settings)
    return Model(learned_map, recordings, memory_steps)


@limit_blas_threads()
def fit_map(
    recordings: Sequence[Recording], settings: ModelConfig
) -> tuple[LearnedMap, int | None]:
    """Validate the arguments, and return the trained map and its `memory_steps`."""
    if not isinstance(settings, BaseConfig):
        raise ParcError(f"settings must be an object such as NextGeneration(), not {settings!r}.")
    lengths = [len(recording) for recording in recordings]
    if min(lengths) < 2:
        raise ParcError(f"Recording {lengths.index(1)} has one sample; training needs two or more.")
    return settings.fit(recordings)


class RidgeMixin:
    """Implements `fit` for a `RidgeConfig`."""

    def fit(self: RidgeConfig, recordings: Sequence[Recording]) -> tuple[LearnedMap, int | None]:
        """Build the reservoir, accumulate its moments and fit the readout."""
        reservoir = self.build_reservoir(recordings)
        moments, memory_steps = reservoir.compute_moments(recordings)
        return reservoir.with_readout(fit_readout(moments, self.ridge)), memory_steps


def get_washout(recording: Recording, settings: ModelConfig) -> int:
    """Return `settings.washout`, limited to a quarter of `recording`."""
    return min(settings.washout, len(recording) // 4)


def build_training_data(
    reservoir: Reservoir, recordings: Sequence[Recording]
) -> tuple[Matrix, Matrix]:
    """Return the inputs (u, p, 1) with training noise added to u, and the noise-free targets u."""
    settings, variable_count = reservoir.settings, len(reservoir.scaling.centre)
    inputs = reservoir.scaling.encode_recordings(recordings)
    targets = inputs[:, :variable_count].copy()
    if settings.noise:
        noise = RandomStream.NOISE.create_generator(settings.seed).standard_normal(targets.shape)
        inputs[:, :variable_count] += settings.noise * targets.std(axis=0) * noise
    return inputs, targets


def fit_readout(moments: Moments, ridge: float) -> Matrix:
    """Return W_out = URᵀ(RRᵀ + βI)⁻¹ (Eq. 2), by Cholesky factorisation."""
    gram = moments.gram.copy()
    gram.flat[:: len(gram) + 1] += ridge
    try:
        factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise ParcError(
            f"The ridge problem is singular at β = {ridge:g}: the reservoir's signals are linearly "
            "dependent, so the data do not determine the readout. Raise β."
        ) from None
    return copy_readonly(linalg.cho_solve(factor, moments.cross, check_finite=False).T.copy())
