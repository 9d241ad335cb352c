"""What one position of the sliders shows at once, and what it is made from."""

from functools import lru_cache

import numpy as np

from parc_dash.arrays import Array, Complex
from parc_dash.dashboard.server.cache import get_or_compute, make_key
from parc_dash.dashboard.server.jobs import ProgressReporter, QueueClass
from parc_dash.dashboard.state import State
from parc_dash.dashboard.tasks.base import register_task, select_model
from parc_dash.datasets.comparison import Comparison, FreeRun, compare_run_batch, run_true_system
from parc_dash.dynamics.continuation import NoFixedPointError
from parc_dash.dynamics.linear_algebra import compute_float32_eigenvalues
from parc_dash.inference.signals import DataScales
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel, train_plane
from parc_dash.models.training import train
from parc_dash.recording import Recording, select_nearest

ORBIT_STEPS = 300


def get_recordings(state: State) -> tuple[Recording, ...]:
    """Return the training data."""
    return get_or_compute(
        state.source.make_key("recordings"), lambda: tuple(state.source.load_recordings())
    )


def get_data_scales(state: State) -> DataScales:
    """Return the scales of the training data."""
    data = get_recordings(state)
    return get_or_compute(state.source.make_key("frame"), lambda: DataScales.from_recordings(data))


def get_model(state: State) -> Model:
    """Return the trained model. Its key leaves out ε, so moving ε never retrains."""
    if state.source.plane:
        return _slice_model(get_plane_model(state), state.second)
    data = get_recordings(state)
    key = state.source.make_key("model", state.settings)
    if state.source.load_model and state.settings == state.source.default_settings:
        return get_or_compute(key, state.source.load_model)
    return get_or_compute(key, lambda: train(data, state.settings))


def get_plane_model(state: State) -> PlaneModel:
    """Return the model of two parameters. Neither of them is in its key."""
    source, plane = state.source, state.source.plane
    assert plane
    key = make_key(plane.identity, "model", state.settings, owner=source.owner)
    if plane.load_model and state.settings == source.default_settings:
        return get_or_compute(key, plane.load_model)
    return get_or_compute(key, lambda: train_plane(plane.load_recordings(), state.settings))


_slice_model = lru_cache(maxsize=4)(PlaneModel.at)


def get_true_runs(state: State, values: list[float]) -> list[FreeRun | None] | None:
    """Return the true system's runs, which are the same for every model and every visitor."""
    if (system := state.source.system) is None:
        return None
    data, steps = get_recordings(state), get_data_scales(state).run_steps
    return get_or_compute(
        state.source.make_key("truths", values),
        lambda: [
            run_true_system(system, select_nearest(data, each)[0], each, steps) for each in values
        ],
    )


def compare_at_parameters(state: State, values: list[float]) -> list[Comparison]:
    """Return the runs that follow a switch to each of these values of ε."""
    return compare_run_batch(
        get_model(state),
        np.array(values),
        get_data_scales(state).run_steps,
        get_true_runs(state, values),
    )


@register_task(
    "Training and running the model", select_model, QueueClass.INTERACTIVE, uses_parameter=True
)
def compare_runs(state: State, _: ProgressReporter) -> Comparison:
    """Return the runs that follow a switch to the current ε."""
    return compare_at_parameters(state, [state.parameter])[0]


@register_task("Finding the eigenvalues", select_model, QueueClass.INTERACTIVE)
def compute_bulk_eigenvalues(state: State, _: ProgressReporter) -> tuple[float, Complex]:
    """Return the middle training value, and all eigenvalues there. Most barely depend on ε."""
    trained = get_model(state)
    try:
        rest, parameter = trained.central_fixed_point
    except NoFixedPointError:
        return np.nan, np.empty(0, complex)
    return parameter, compute_float32_eigenvalues(trained.map.compute_jacobian(rest, parameter))


@register_task("Watching the neurons", select_model, QueueClass.INTERACTIVE, uses_parameter=True)
def compute_orbit(state: State, _: ProgressReporter) -> Array:
    """Return the reservoir's first states after a switch to the current ε."""
    return _run_orbit(state, state.parameter, max(ORBIT_STEPS, get_data_scales(state).detail_steps))


@register_task("Watching the neurons", select_model, QueueClass.INTERACTIVE)
def compute_endpoint_orbits(state: State, _: ProgressReporter) -> list[Array]:
    """Return the same at both ends of the range."""
    return [_run_orbit(state, each, ORBIT_STEPS) for each in state.source.bounds]


def _run_orbit(state: State, parameter: float, steps: int) -> Array:
    trained = get_model(state)
    return trained.map.compute_orbit(
        trained.initialise_states(np.array([parameter]))[:, 0], parameter, steps
    )
