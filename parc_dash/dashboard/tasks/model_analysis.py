"""Slow studies of the trained model."""
# MERGED DOCSTRING: Studies of the whole plane of two parameters. None depends on the point that is chosen.
# MERGED DOCSTRING: Studies of the model and the true system on a ramp of ε.
# MERGED DOCSTRING: Scoring and improving the settings that the sliders hold.

from dataclasses import dataclass, field, replace

import numpy as np

from parc_dash.api import analyze_model, complete_analysis, find_boundary
from parc_dash.arrays import Array, Matrix
from parc_dash.dashboard import sources
from parc_dash.dashboard.server.cache import get_or_compute
from parc_dash.dashboard.server.jobs import ProgressReporter, QueueClass
from parc_dash.dashboard.state import NotApplicableError, State
from parc_dash.dashboard.tasks import predictions
from parc_dash.dashboard.tasks.base import register_task, select_model
from parc_dash.datasets import exact_model
from parc_dash.datasets.comparison import (
    Comparison,
    SteadyState,
    compare_lyapunov_exponents,
    compute_steady_state,
    compute_true_steady_state,
    measure_forecast_horizon,
)
from parc_dash.datasets.ground_truth import iter_true_boundary
from parc_dash.datasets.ramps import Ramp
from parc_dash.dynamics.diagrams import BifurcationDiagram
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.backtesting import CrossValidator, Trial, check_regression
from parc_dash.forecasting.model_selection import (
    TUNING_TRIAL_COUNT,
    ScoreMap,
    compute_score_map,
    list_score_axes,
    refine_settings,
)
from parc_dash.inference import diagram
from parc_dash.inference.boundary import Boundary
from parc_dash.inference.results import Result
from parc_dash.inference.robustness import KindResult, SeedResult, analyze_kind, scan_seeds
from parc_dash.models.registry import RESERVOIR_DEFAULTS


@register_task("Following the branches", select_model, QueueClass.SHORT)
def analyze_branches(state: State, _: ProgressReporter) -> Result:
    """Check that the model has learned, and analyse its fixed point and its cycles."""
    return analyze_model(
        predictions.get_model(state), state.source.bounds, state.source.parameter_error
    )


@register_task("Searching for a crisis", select_model, prerequisite=analyze_branches)
def search_for_crisis(state: State, report: ProgressReporter) -> Result:
    """Complete the analysis of a chaotic model."""
    result = complete_analysis(
        predictions.get_model(state), analyze_branches.get_result(state), report
    )
    if (preset := state.source.preset) and not preset.name and not state.source.plane:
        sources.find_true_crises(preset)
    return result


@register_task(
    "Letting the runs settle",
    select_model,
    QueueClass.SHORT,
    uses_parameter=True,
    prerequisite=analyze_branches,
)
def settle_runs(state: State, _: ProgressReporter) -> tuple[SteadyState, Comparison]:
    """Name the regime, and return it with both runs after their transients."""
    now, frame, at = (
        predictions.compare_runs.get_result(state),
        predictions.get_data_scales(state),
        state.parameter,
    )
    later = compute_steady_state(
        predictions.get_model(state),
        analyze_branches.get_result(state).branches,
        at,
        now.predicted,
        frame,
    )
    if (system := state.source.system) and (actual := now.actual):
        key = state.source.make_key("settled truth", at)
        now = replace(
            now,
            actual=get_or_compute(
                key, lambda: [compute_true_steady_state(system, actual, at, frame)]
            )[0],
        )
    return later, replace(now, predicted=later.run)


@register_task(
    "Letting the runs settle",
    select_model,
    QueueClass.SHORT,
    uses_parameter=True,
    prerequisite=settle_runs,
)
def compute_settled_orbit(state: State, _: ProgressReporter) -> Array:
    """Return the reservoir's states on the attractor."""
    start = settle_runs.get_result(state)[0].regime.state
    return predictions.get_model(state).map.compute_orbit(
        start, state.parameter, predictions.ORBIT_STEPS
    )


@register_task(
    "Solving the true equations", lambda state: (state.source.identity, state.source.bounds)
)
def build_true_diagram(state: State, _: ProgressReporter) -> BifurcationDiagram:
    """Compute the true system's bifurcation diagram."""
    if state.source.system is None:
        raise ParcError("The true system is not known.")
    return exact_model.compute_true_diagram(
        state.source.system, state.source.bounds, predictions.get_recordings(state)
    )


@dataclass(frozen=True, eq=False)
class LearnedDiagram:
    """The model's diagram, with its regime at a row of parameter values."""

    diagram: BifurcationDiagram
    regimes: tuple[tuple[float, str], ...] = ()


@register_task("Sweeping ε", select_model, prerequisite=analyze_branches)
def build_learned_diagram(state: State, report: ProgressReporter) -> LearnedDiagram:
    """Compute the model's bifurcation diagram, then name its regimes."""
    model, analysis = predictions.get_model(state), analyze_branches.get_result(state).branches
    result = LearnedDiagram(diagram.compute_model_diagram(model, analysis))
    report(0.4, result)
    return replace(result, regimes=diagram.scan_regimes(model, analysis))


@register_task(
    "Training reservoirs",
    lambda state: (state.model_spec, state.view.member_count),
    QueueClass.MANUAL,
    prompt="Repeat the experiment with other random networks, to see how far they agree.",
)
def train_ensemble(state: State, report: ProgressReporter) -> tuple[SeedResult, ...]:
    """Repeat the experiment with consecutive seeds."""
    if "seed" not in state.settings.get_field_specs():
        raise NotApplicableError("Nothing in this kind of model is random, so it has no seeds.")
    count, done = state.view.member_count, []
    for each in scan_seeds(
        predictions.get_recordings(state), state.settings, state.source.bounds, count
    ):
        done.append(each)
        report(len(done) / count, tuple(done))
    return tuple(done)


@register_task(
    "Training each kind",
    select_model,
    QueueClass.MANUAL,
    prompt="Train each kind of reservoir on these recordings, and compare their crossings.",
)
def compare_kinds(state: State, report: ProgressReporter) -> tuple[KindResult, ...]:
    """Try the kind that is shown as it is set, and the others with their own settings."""
    entries: list[KindResult] = []
    for kind in (each.kind.name for each in RESERVOIR_DEFAULTS):
        shown = kind == state.settings.kind.name
        settings = state.settings if shown else state.source.get_default_settings(kind)
        entries.append(
            analyze_kind(
                predictions.get_recordings(state),
                settings,
                state.source.bounds,
                state.source.parameter_error,
            )
        )
        report(len(entries) / len(RESERVOIR_DEFAULTS), tuple(entries))
    return tuple(entries)


@dataclass(frozen=True, eq=False)
class Predictability:
    """Exponents per unit time, and the time for which a forecast holds."""

    learned: Array
    true: Array
    horizon: float


@register_task("Measuring exponents", select_model, uses_parameter=True)
def measure_predictability(state: State, _: ProgressReporter) -> Predictability:
    """Set the learned exponents beside the true ones, and measure the forecast horizon."""
    model, system = predictions.get_model(state), state.source.system
    if system is None:
        raise ParcError("The true system is not known.")
    horizon = measure_forecast_horizon(model, system, state.parameter) * model.dt
    return Predictability(*compare_lyapunov_exponents(model, system, state.parameter), horizon)


_TRUE_BOUNDARY_ROW_COUNT = 9
"""Values of the second parameter at which the equations are analysed."""


def _select_plane(state: State) -> object:
    return state.source.plane and state.source.plane.identity, state.source.bounds


@register_task("Finding the boundary", lambda state: (_select_plane(state), state.settings))
def find_learned_boundary(state: State, _: ProgressReporter) -> Boundary:
    """Find the boundary, as `find_boundary` does in Python."""
    assert state.source.plane
    return find_boundary(
        predictions.get_plane_model(state), state.source.bounds, state.source.plane.bounds
    )


@register_task("Solving the true equations", _select_plane)
def find_true_curves(state: State, report: ProgressReporter) -> list[Matrix]:
    """Analyse the equations at a row of values of the second parameter."""
    plane = state.source.plane
    assert plane
    assert plane.preset
    seconds = np.linspace(*plane.bounds, _TRUE_BOUNDARY_ROW_COUNT).tolist()
    for done, curves in enumerate(iter_true_boundary(plane.preset, seconds), start=1):
        report(done / _TRUE_BOUNDARY_ROW_COUNT, curves)
    return curves


@dataclass(frozen=True, eq=False)
class RampResult:
    """What came of a ramp."""

    parameters: Array
    speed: float
    critical_values: list[float]
    results: dict[str, Array]
    """By role: actual, if that is known, and predicted."""
    medians: dict[str, float | None] = field(default_factory=dict)


def _select_ramp(state: State) -> object:
    return state.model_spec, state.view.ramp_speed, state.view.ramp_noise


def _plan_ramp(state: State) -> tuple[Ramp, RampResult, dict[str, ObservedMap | None]]:
    analysis = analyze_branches.get_result(state)
    analysis = search_for_crisis.get_result(state) if analysis.is_pending else analysis
    ramp = Ramp.from_result(predictions.get_model(state), analysis, state.view.ramp_speed)
    critical = [ramp.transition.parameter] if ramp.transition else []
    systems: dict[str, ObservedMap | None] = (
        {"Actual": state.source.system} if state.source.system else {}
    )
    return (
        ramp,
        RampResult(ramp.parameters, ramp.speed, critical, {}),
        systems | {"Predicted": None},
    )


@register_task("Running the ramp", _select_ramp, prerequisite=analyze_branches)
def run_single_ramp(state: State, _: ProgressReporter) -> RampResult:
    """Run once there and back."""
    ramp, blank, systems = _plan_ramp(state)
    runs = {
        role: ramp.run_round_trip(each, state.view.ramp_noise) for role, each in systems.items()
    }
    return replace(blank, results=runs)


@register_task("Running many ramps", _select_ramp, prerequisite=analyze_branches)
def run_ramp_ensemble(state: State, _: ProgressReporter) -> RampResult:
    """Count the runs that have tipped."""
    ramp, blank, systems = _plan_ramp(state)
    if not ramp.can_tip:
        return blank
    chances = {
        role: ramp.compute_tipping_probability(each, state.view.ramp_noise)
        for role, each in systems.items()
    }
    return replace(
        blank,
        results=chances,
        medians={k: ramp.find_median_tipping_value(v) for k, v in chances.items()},
    )


def get_grid_axes(state: State) -> tuple[str, str]:
    """Return the names of the two settings that the map of scores is over."""
    knobs = state.settings.get_field_specs()
    names = {knobs[name].key: name for name in list_score_axes(check_regression(state.settings))}
    spare = sorted(names.values(), key=lambda name: not knobs[name].tuned)
    across = names.get(state.query.get("across", ""), spare[0])
    spare.remove(across)
    return across, names.get(state.query.get("up", ""), spare[0])


def _get_validation(state: State) -> CrossValidator:
    source, data = state.source, predictions.get_recordings(state)
    preset = source.preset if len(source.training_values) > 1 else None
    return get_or_compute(
        source.make_key("validation"),
        lambda: CrossValidator.from_recordings(
            data, preset.simulate_validation_runs(source.training_values) if preset else ()
        ),
    )


@register_task("Scoring", select_model)
def score_current_settings(state: State, _: ProgressReporter) -> float:
    """Score the settings as they are."""
    return _get_validation(state).run_trial(check_regression(state.settings)).score


@register_task(
    "Tuning",
    select_model,
    QueueClass.MANUAL,
    prompt="Move the sliders to the best settings that a search finds.",
)
def tune_settings(state: State, report: ProgressReporter) -> Trial:
    """Search from the current settings."""
    trials = refine_settings(
        _get_validation(state), check_regression(state.settings), TUNING_TRIAL_COUNT
    )
    for done, best in enumerate(trials, start=1):
        report(done / TUNING_TRIAL_COUNT, best)
    return best


@register_task(
    "Scoring",
    lambda state: (state.model_spec, state.query.get("across"), state.query.get("up")),
    QueueClass.MANUAL,
    prompt="Train a model at each point of a grid.",
)
def score_grid(state: State, report: ProgressReporter) -> ScoreMap:
    """Score a grid of two settings."""
    return compute_score_map(
        _get_validation(state), check_regression(state.settings), get_grid_axes(state), report
    )
