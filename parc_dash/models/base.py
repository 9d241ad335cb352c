"""The protocols of every kind of model. Inference, forecasting and plotting import no kind.

`ModelConfig.fit` returns a `LearnedMap`, which runs in closed loop on its own output. That map
consists of a reservoir, which recordings can drive in open loop, and a trained readout. Equation
numbers in this package are those of Sisodia and Jalan.

Attributes that subclasses hold as dataclass fields are declared under `TYPE_CHECKING`, because an
inherited property would block the field's assignment.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from parc_dash.arrays import Array, Matrix, Series, States
from parc_dash.config import FieldSpec
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.models.scaling import Scaling
from parc_dash.recording import Recording


class ModelKind(NamedTuple):
    """The identifier and display text of a kind of model."""

    name: str
    """The identifier in commands, URLs and model files."""
    title: str
    size_unit: str
    """What `size` counts, such as "neurons"."""
    advice: str
    """Which settings to change if validation fails."""
    has_neurons: bool = True
    """Whether the state consists of neurons with random weights."""


class ModelConfig(Protocol):
    """The immutable settings of one kind of model."""

    kind: ClassVar[ModelKind]

    @property
    def seed(self) -> int:
        """The only source of randomness."""

    @property
    def washout(self) -> int:
        """The number of initial steps of each recording that are not fitted."""

    def fit(self, recordings: Sequence[Recording]) -> tuple[LearnedMap, int | None]:
        """Return the trained map and its `memory_steps`, as `TrainedModel` defines them."""

    def estimate_matrix_order(self, variable_count: int) -> float:
        """Return the order of the largest matrix in training or analysis, as a measure of cost."""

    def restore_reservoir(self, scaling: Scaling, arrays: Mapping[str, Array]) -> BaseReservoir:
        """Invert `export_arrays`. Raise ValueError if `arrays` are invalid for these settings."""

    def generate_variants(self) -> Iterator[Self]:
        """Yield equally plausible settings, for the members of an ensemble."""

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""

    @classmethod
    def get_field_specs(cls) -> Mapping[str, FieldSpec]:
        """Return the declaration of each setting, by name."""

    def __hash__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[str, Any]]: ...


class RidgeConfig(ModelConfig, Protocol):
    """Settings of a readout fitted by ridge regression. `ridge` and `noise` must be fields."""

    @property
    def ridge(self) -> float:
        """The penalty β on the readout."""

    @property
    def noise(self) -> float:
        """The standard deviation of the noise added to the training inputs, relative to theirs."""

    def build_reservoir(self, recordings: Sequence[Recording]) -> Reservoir:
        """Return the untrained reservoir, with its scaling fitted to `recordings`."""


class BaseReservoir(Protocol):
    """A model without its readout."""

    if TYPE_CHECKING:

        @property
        def settings(self) -> ModelConfig:
            """The settings that it was built from."""

        @property
        def scaling(self) -> Scaling:
            """The conversion between the units of the data and those of the model."""

    @property
    def size(self) -> int:
        """The number of columns of the readout."""

    @property
    def output_count(self) -> int:
        """The number of rows of the readout."""
        return len(self.scaling.centre)

    def run_open_loop(self, histories: Sequence[Series], parameters: Sequence[float]) -> States:
        """Return the state after each history, from which `step_open_loop` can continue."""

    def with_readout(self, readout: Matrix) -> LearnedMap:
        """Return the closed loop with a `readout` of shape (output_count, size)."""

    def export_arrays(self) -> dict[str, Array]:
        """Return the arrays that the model file stores besides the readout."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The sufficient statistics RRᵀ and RUᵀ of the ridge regression (Eq. 2)."""

    gram: Matrix
    cross: Matrix

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.gram + other.gram, self.cross + other.cross)


class Reservoir(BaseReservoir, Protocol):
    """A reservoir whose readout is fitted by ridge regression."""

    if TYPE_CHECKING:

        @property
        def settings(self) -> RidgeConfig:
            """The settings that it was built from."""

    def compute_moments(self, recordings: Sequence[Recording]) -> tuple[Moments, int | None]:
        """Return the moments over `recordings`, and the reservoir's `memory_steps`."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """The Laplace approximation of the posterior of the flattened readout.

    The recordings are divided by ε into a few groups, and each group is also evaluated separately.
    The field names, except `sensitivity`, are array names in the model file.
    """

    evidence: float
    """The log marginal likelihood, minus that of the best candidate model."""
    covariance: Matrix
    scatter: Matrix
    """The sandwich covariance over segments, which is robust to a misspecified noise model."""
    values_of_groups: Array
    """The mean ε of each group."""
    held_out: Matrix
    """The change in the weights if a group is left out: (groups, weights)."""
    local: Matrix
    """The change in the weights if the linear terms are fitted to one group: (groups, weights)."""
    local_covariances: Array
    white: bool
    """Whether the prediction errors are nearly white noise."""
    sensitivity: Callable[[Array, float], Array]
    """Maps states (steps, dimension) and ε to ∂f/∂(ε, weights): (steps, dimension, 1 + weights)."""

    def draw_perturbation(self, rng: np.random.Generator) -> Array:
        """Draw a change in the weights from N(0, covariance + scatter)."""
        scales = np.sqrt(np.diag(self.covariance))
        # In every direction the sum bounds the maximum that `compute_standard_error` takes.
        scaled = (self.covariance + self.scatter) / np.outer(scales, scales)
        return scales * rng.multivariate_normal(0 * scales, scaled, check_valid="ignore")

    def compute_standard_error(self, gradient: Array) -> float:
        """Return the delta-method standard error of a quantity with `gradient` in the weights."""
        variances = (gradient @ matrix @ gradient for matrix in (self.covariance, self.scatter))
        return float(max(variances) ** 0.5)


class LearnedMap(ObservedMap, Protocol):
    """A reservoir in closed loop. `observe` returns its prediction of the next sample."""

    if TYPE_CHECKING:

        @property
        def reservoir(self) -> BaseReservoir:
            """The untrained part."""

        @property
        def readout(self) -> Matrix:
            """The trained part, W_out."""

    @property
    def posterior(self) -> Posterior | None:
        """The posterior of the readout, or None for a kind that has no likelihood."""
        return None

    def step_open_loop(self, states: States, samples: Series, parameters: Array) -> States:
        """Step each state with its row of `samples` as the input, instead of its prediction."""

    def step_perturbed(self, states: States, changes: Series, parameters: Array) -> States:
        """Step each state with its prediction plus its row of `changes` as the input."""
        return self.step_open_loop(states, self.observe(states.T) + changes, parameters)

    def restrict_to_line(self, scaling: Scaling, mixing: Matrix) -> LearnedMap:
        """Substitute (p, q, 1) = mixing·(p′, 1), and return the map of the one parameter p′.

        A map of two parameters can be run only after this substitution.
        """


class DataSummary(NamedTuple):
    """The properties of the recordings that proposed settings depend on."""

    variable_count: int
    parameter_centre: float
    parameter_span: float
    typical_length: float
    """In samples."""
    is_steady: bool


class SizeLimits(NamedTuple):
    """Limits on the structures that a fit tries, where something is known of the system."""

    dimension: int | None = None
    """The channels are projected on at most this many directions, which include hidden states."""
    degree: int | None = None


FitCandidates = Callable[
    [Sequence[Recording], Callable[[float], None], SizeLimits],
    tuple[Sequence[LearnedMap], int | None],
]
"""Takes recordings, a progress callback and the limits. Returns candidate
maps with posteriors, best first, and their `memory_steps`."""
ProposeConfig = Callable[[DataSummary, np.random.Generator, RidgeConfig | None], RidgeConfig]
"""Draws settings for a random search: near the given settings, or with None from the full range."""
