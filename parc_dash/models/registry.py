"""The kinds of reservoir. Commands, pages and the model file offer whatever is listed here."""

from parc_dash.exceptions import ParcError
from parc_dash.models.base import ModelConfig
from parc_dash.models.delay_line import DelayLine
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.next_generation import NextGeneration
from parc_dash.models.state_space.observer import StateSpace

RESERVOIR_DEFAULTS: tuple[ModelConfig, ...] = (Hyperparameters(), NextGeneration(), DelayLine())
"""Those that train fast enough for a slider."""
DEFAULT_SETTINGS = {each.kind.name: each for each in (*RESERVOIR_DEFAULTS, StateSpace())}
"""The default settings of each kind, by its name."""
ECHO_STATE = Hyperparameters.kind.name


def get_default_settings(kind: str) -> ModelConfig:
    """Return the default settings of the kind with that name."""
    if kind not in DEFAULT_SETTINGS:
        raise ParcError(
            f"There is no reservoir {kind!r}; choose from {', '.join(DEFAULT_SETTINGS)}."
        )
    return DEFAULT_SETTINGS[kind]
