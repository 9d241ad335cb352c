"""Figure panels of the trained map: runs, eigenvalues, bifurcations, ensembles and ramps of ε."""

from dataclasses import replace

import numpy as np

from parc_dash.arrays import Array
from parc_dash.dashboard.context import RenderContext, ResultPendingError
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.state import NotApplicableError
from parc_dash.dashboard.tasks import model_analysis, predictions, radius_scans
from parc_dash.datasets.comparison import Comparison
from parc_dash.datasets.ramps import RAMP_RUN_COUNT
from parc_dash.exceptions import ParcError
from parc_dash.inference.diagram import truncate_at_collapse
from parc_dash.plotting import bifurcations, eigenvalues, ensembles, lyapunov, style, trajectories

_TRANSIENT_STEPS = 20
"""Initial steps that are skipped, in which the neurons respond to the switch of ε."""
_TIPPING_PHRASES = {"Actual": "the true runs tip", "Predicted": "the model's runs tip"}


def _require_steady_runs(context: RenderContext) -> Comparison:
    """Return the runs after their transients, or the short runs while those are pending."""
    short_runs = context.require_result(predictions.compare_runs)
    settled = context.get_result(model_analysis.settle_runs)
    return settled[1] if settled else short_runs


def _require_neuron_states(context: RenderContext) -> Array:
    if not context.state.settings.kind.has_neurons:
        raise NotApplicableError(
            "This kind of model has no neurons, only polynomials of its variables."
        )
    return context.require_result(predictions.compute_orbit)


def _require_final_analysis(context: RenderContext) -> None:
    if (analysis := context.require_analysis()).is_pending:
        raise ResultPendingError
    if not analysis.is_learned:
        raise ParcError(analysis.reason)


@register_panel("series", "Actual and predicted", drag="sweep")
def render_series(context: RenderContext) -> PanelContent:
    """Both start from the end of the nearest training recording, and ε is then switched.

    From there the model sees only its own output. On the left are the first oscillations. On the
    right are the highest and lowest values of the whole run, which show slow growth or decay.
    """
    state, runs = context.state, context.require_result(predictions.compare_runs)
    analysis, settled = context.get_analysis(), context.get_result(model_analysis.settle_runs)
    context.silence_dependencies(except_task=predictions.compare_runs)
    scales, source, notes = context.scales, state.source, []
    if runs.actual is None and source.system:
        notes.append("The true system diverges at this ε.")
    elif runs.actual is None:
        location = source.labels.format_parameter(state.parameter, 7)
        notes.append(f"Nothing was recorded at {location}.")
    series, is_learned = runs.predicted.series, analysis and analysis.is_learned
    if is_past_crisis := analysis and analysis.is_past_crisis(state.parameter):
        series = truncate_at_collapse(series, scales.envelope)
    if len(series) < len(runs.predicted.series):
        runs = replace(runs, predicted=replace(runs.predicted, series=series))
        notes.append("The prediction ends where it leaves its training data.")
    elif is_past_crisis or (
        is_learned and settled and settled[0].is_distinct_from(runs.predicted, scales)
    ):
        notes.append("This run ends before the model reaches the state that is named above.")
    figure = trajectories.plot_series(runs, scales, state.view.variable)
    return {"figure": figure, "text": " ".join(notes)}


@register_panel("eigenvalues", "Eigenvalues and the unit circle", drag="sweep")
def render_eigenvalues(context: RenderContext) -> PanelContent:
    """Each dot is an eigenvalue μ of the trained map at its fixed point.

    A small disturbance is multiplied by |μ| and turned by the angle θ at every step, so the point
    is stable while all dots lie inside the circle. The dots come in mirror-image pairs. The zoom
    shows the upper ones, with the circle straightened into a line; the trail is the path over ε.
    Diamonds say the same of a cycle, once per period. They are called Floquet multipliers.
    """
    runs, analysis = context.require_result(predictions.compare_runs), context.get_analysis()
    leading, bulk, multipliers, stale_label = runs.eigenvalues, np.empty(0, complex), None, ""
    if settled := context.get_result(model_analysis.settle_runs):
        bulk, cycle = settled[0].eigenvalues, settled[0].regime.cycle
        multipliers = cycle.multipliers if cycle else None
    elif context.state.is_lightweight and not runs.fixed_point_error:
        parameter, bulk = context.require_result(predictions.compute_bulk_eigenvalues)
        stale_label = context.state.source.labels.format_parameter(parameter)
    figure = eigenvalues.plot_eigenvalues(analysis, bulk, leading, multipliers, stale_label)
    return {"figure": figure, "text": runs.fixed_point_error}


@register_panel("spectrum", "Fourier spectra", drag="sweep")
def render_spectrum(context: RenderContext) -> PanelContent:
    """The frequencies in the motion that remains once transients have died away.

    A cycle has one peak and its harmonics, a torus has two unrelated peaks, and chaos is broad.
    The dotted lines are the angles of the leading eigenvalues: they predict the peaks.
    """
    runs, settled = _require_steady_runs(context), context.get_result(model_analysis.settle_runs)
    if settled and settled[0].regime.name == "collapse":
        empty_run = replace(runs.predicted, series=runs.predicted.series[:0], fixed_point=None)
        runs = replace(runs, predicted=empty_run)
        text = "A prediction that has left its data has no spectrum."
    else:
        text = trajectories.describe_spectrum(runs, context.scales)
    figure = trajectories.plot_spectrum(runs, context.scales, context.state.view.variable)
    return {"figure": figure, "text": text}


@register_panel("lyapunov", "Lyapunov exponent against ρ", x="rho", drag="keep")
def render_exponent_overview(context: RenderContext) -> PanelContent:
    """The rate at which nearby states of this network separate; positive means chaos.

    Free is with no input. Driven is with the training data as input, and must be negative for the
    reservoir to forget its initial state. Closed loop is the trained model at this ρ and ε, and
    should match the true system. Click to set ρ.
    """
    curves = context.require_result(radius_scans.scan_slider_range)
    settled = context.get_result(model_analysis.settle_runs)
    closed_loop = next(iter(settled[0].regime.exponents.tolist()), None) if settled else None
    radius = context.state.network_settings.spectral_radius
    return {"figure": lyapunov.plot_exponent_overview(*curves, radius, closed_loop)}


@register_panel("diagram", "Bifurcation diagram, true and learned", wide=True, x="eps", drag="keep")
def render_diagram(context: RenderContext) -> PanelContent:
    """The highest and lowest values of the steady state at each ε.

    One line is a fixed point, a pair of lines a cycle, and a cloud a torus or chaos. Faint
    dotted branches are unstable. The model has seen only the shaded range. The symbols along the
    top name the regime that it predicts. Where a system has mirror-image branches, the model
    follows one of them. Click to set ε.
    """
    source, variable = context.state.source, context.state.view.variable
    true = context.get_result(model_analysis.build_true_diagram) if source.system else None
    learned = context.get_result(model_analysis.build_learned_diagram)
    if true is None and learned is None:
        raise ResultPendingError
    analysis = context.get_analysis()
    transitions = analysis.transitions if analysis else ()
    regimes = [
        (parameter, "collapse" if analysis and analysis.is_past_crisis(parameter) else name)
        for parameter, name in (learned.regimes if learned else ())
    ]
    diagram, training = learned.diagram if learned else None, source.training_values
    y_range = bifurcations.compute_diagram_range(context.scales, variable, true)
    figure = bifurcations.plot_diagram(
        true,
        diagram,
        source.labels,
        variable,
        training,
        source.bounds,
        y_range,
        transitions,
        regimes,
    )
    figure["data"].append(style.make_cursor("ε", context.state.parameter, y_range))
    note = "Past the crisis, a cloud is a transient that outlasted the run."
    return {"figure": figure, "text": note if any(t.kind == "crisis" for t in transitions) else ""}


@register_panel("modulus", "Modulus of the eigenvalues against ε", x="eps", drag="keep")
def render_moduli(context: RenderContext) -> PanelContent:
    """The modulus |μ| of the largest eigenvalue, and of those nearest to the circle, as ε changes.

    The predicted transition is where a line crosses 1. A cycle is followed outwards from the
    shaded training values. Click to set ε.
    """
    state, analysis = context.state, context.require_analysis()
    return {"figure": eigenvalues.plot_moduli(analysis, state.parameter, state.source.known_values)}


@register_panel("phase", "Phase portrait", drag="sweep")
def render_phase_portrait(context: RenderContext) -> PanelContent:
    """The steady state, with one variable against another.

    The section keeps only the moments at which the first variable rises through its middle. A
    cycle leaves one point there, a torus points along a loop, and chaos a thin cloud.
    """
    scales, runs = context.scales, _require_steady_runs(context)
    return {"figure": trajectories.plot_phase_portrait(runs, scales, context.state.view.variable)}


@register_panel("neurons", "Inside the reservoir", drag="sweep")
def render_neuron_pair(context: RenderContext) -> PanelContent:
    """Two of the m neurons against each other, one dot per step.

    Past a Neimark-Sacker bifurcation the dots fill a closed invariant curve. Every neuron then
    shares one period, and so does every output, since an output is a weighted sum of neurons.
    """
    states = _require_neuron_states(context)[_TRANSIENT_STEPS : predictions.ORBIT_STEPS + 1]
    endpoint_orbits = context.require_result(predictions.compute_endpoint_orbits)
    reference = np.vstack([orbit[_TRANSIENT_STEPS:] for orbit in endpoint_orbits])
    if (settled := context.get_result(model_analysis.compute_settled_orbit)) is not None:
        states = settled
    return {"figure": trajectories.plot_neuron_pair(states, reference)}


@register_panel("ripples", "Six of the neurons", drag="sweep")
def render_neuron_series(context: RenderContext) -> PanelContent:
    """Each line is the state of one neuron while the model runs on its own.

    All have the same period, each with its own shape and delay. The readout adds up all m of
    them, with a weight for each, to give the prediction.
    """
    states = _require_neuron_states(context)[: context.scales.detail_steps]
    return {"figure": trajectories.plot_neuron_series(states, context.scales)}


@register_panel("ensemble", "Many random reservoirs", drag="keep")
def render_ensemble(context: RenderContext) -> PanelContent:
    """The same experiment repeated with consecutive seeds, each a different random network.

    Their critical values scatter, but the angle at which the eigenvalues cross hardly does: it
    is the system's own frequency. Agreement between reservoirs is not yet accuracy, since they
    all learn from the same data.
    """
    if not context.state.settings.kind.has_neurons:
        raise NotApplicableError("This reservoir has no random weights to draw again.")
    source, dt = context.state.source, context.scales.dt
    members = context.require_result(model_analysis.train_ensemble)
    figure = ensembles.plot_ensemble(members, source.known_transitions, dt, source.labels)
    return {"figure": figure, "text": ensembles.describe_ensemble(members, dt)}


@register_panel("survival", "Survival of the chaos", x="eps", drag="keep")
def render_survival(context: RenderContext) -> PanelContent:
    """Orbits of the reservoirs that agree, each followed for about 3,000 steps.

    Past a crisis the chaos is only a transient. Its mean lifetime grows without bound towards
    the critical value, so a short run there looks perfectly safe. Click to set ε.
    """
    analysis, known_crises = context.require_analysis(), context.state.source.known_crises
    if not analysis.evidence.crisis_searches:
        if analysis.is_pending:
            raise ResultPendingError
        if analysis.reason:
            raise ParcError(analysis.reason)
    return {"figure": ensembles.plot_survival(analysis, known_crises, context.scales.dt)}


@register_panel("plane", "The safe region", x="eps", y="eps2", drag="keep")
def render_boundary(context: RenderContext) -> PanelContent:
    """Drag the dot, and the other panels follow.

    The model has seen only the triangles, on the safe side. Its curve is where the recorded
    behaviour ends, as seen from them, and the band is how far other models of the same recordings
    put it elsewhere. Nothing is looked for past the dotted limit of trust, if that is in view.
    """
    state = context.state
    if not (plane := state.source.plane):
        raise NotApplicableError("This needs recordings with two parameters.")
    boundary = context.get_result(model_analysis.find_learned_boundary)
    true = context.get_result(model_analysis.find_true_curves) if plane.preset else None
    ranges, cursor = np.array([state.source.bounds, plane.bounds]), (state.parameter, state.second)
    figure = bifurcations.plot_boundary(
        plane.points, ranges, plane.labels, boundary, true or (), cursor
    )
    if boundary is None:
        return {"figure": figure}
    return {"figure": figure, "text": boundary.reason if boundary else str(boundary)}


@register_panel("ramp", "A ramp of ε", drag="keep")
def render_ramp(context: RenderContext) -> PanelContent:
    """The parameter moves steadily through the transition and back, with the same noise for both.

    The lines are the highest and lowest values of one run. A new motion needs time to grow, so it
    comes late, and later the faster the ramp. On the way back the old motion lingers too. The speed
    is in slider ranges per 1,000 steps, and the noise in standard deviations of the data per step.
    """
    _require_final_analysis(context)
    ramp = context.require_result(model_analysis.run_single_ramp)
    variable = context.state.view.variable
    figure = bifurcations.plot_ramp(
        ramp.parameters, ramp.results, ramp.critical_values, context.scales, variable
    )
    text = f"Each way takes {len(ramp.parameters):,} steps, a speed of {ramp.speed:.2g}."
    if np.isnan(ramp.results["Predicted"][..., variable]).any():
        text += " The prediction ends where it leaves its data."
    return {"figure": figure, "text": text}


@register_panel("tipping", "Chance of having tipped", drag="keep")
def render_tipping_probability(context: RenderContext) -> PanelContent:
    """The fraction of many runs on that ramp that have left their fixed point, or chaos, by each ε.

    Each run has its own noise. It counts as tipped once it is half the data's standard deviation
    from the fixed point. More noise makes that sooner, and can bring it before the transition.
    """
    _require_final_analysis(context)
    ramp = context.require_result(model_analysis.run_ramp_ensemble)
    if not ramp.results:
        raise NotApplicableError(
            "Runs are counted only on a ramp past a Hopf point, a flip, a fold or a crisis."
        )
    figure = bifurcations.plot_tipping_probability(
        ramp.parameters, ramp.results, ramp.critical_values, context.state.source.labels
    )
    return {"figure": figure, "text": f"Of {RAMP_RUN_COUNT} runs each."}


@register_panel("delay", "When it tips", plot=False, drag="keep")
def render_tipping_delay(context: RenderContext) -> PanelContent:
    """Where half of the runs on the ramp have tipped, beside the transition."""
    _require_final_analysis(context)
    ramp = context.require_result(model_analysis.run_ramp_ensemble)
    context.silence_dependencies()
    if not ramp.results:
        return {"text": ""}
    format_parameter, clauses = context.state.source.labels.format_parameter, []
    for role, median in ramp.medians.items():
        when = "only after the ramp" if median is None else f"by {format_parameter(median, 4)}"
        clauses.append(f"{_TIPPING_PHRASES[role]} {when}")
    text = f"The transition is at {format_parameter(ramp.critical_values[0], 4)}."
    return {"text": style.format_signs(f"{text} Half of {', and half of '.join(clauses)}.")}
