"""Panels of the spectral radius and Lyapunov explorer."""

from urllib.parse import urlencode

import numpy as np

from parc_dash.config import format_value
from parc_dash.dashboard.context import RenderContext
from parc_dash.dashboard.panels.base import PanelContent, register_panel
from parc_dash.dashboard.state import SOURCE_KEYS
from parc_dash.dashboard.tasks import radius_scans
from parc_dash.dynamics.lyapunov import compute_entropy_rate, restore_infinities
from parc_dash.models.echo_state.radius_scan import compute_mean_field_exponent
from parc_dash.models.scan_results import RadiusScan
from parc_dash.plotting import lyapunov
from parc_dash.plotting.lyapunov import plot_activations, plot_saturation
from parc_dash.plotting.style import format_error, format_signs


def _format_exponent(exponent: float) -> str:
    return format_signs(f"{restore_infinities(exponent):z.3f}".replace("-inf", "−∞"))


def _get_radius(scene: RenderContext) -> float:
    """Return ρ, or the network's own spectral radius if its weights are left raw."""
    if scene.state.view.scaling == "raw":
        return float(scene.require_result(radius_scans.measure_at_radius).scan.radii[0])
    return scene.state.network_settings.spectral_radius


def _get_point_scan(scene: RenderContext) -> RadiusScan | None:
    found = scene.get_result(radius_scans.measure_at_radius)
    return found.scan if found else None


@register_panel("Verdict", plot=False)
def stability(scene: RenderContext) -> PanelContent:
    """What the network does at the chosen spectral radius."""
    scan, _, same = scene.require_result(radius_scans.measure_at_radius)
    value, error = float(scan.exponents[0]), float(scan.measured.standard_error[0])
    if scan.is_neutral[0]:
        meaning = "about zero, so nearby states neither part nor converge"
    elif value > 0:
        meaning = "positive, so nearby states part: this is chaos"
    else:
        meaning = "negative, so nearby states converge: this is order, not chaos"
    doubt = "" if scan.measured.has_converged[0] else ", not converged"
    raw = " (the raw network's own)" if scene.state.view.scaling == "raw" else ""
    state = scene.state

    keys = {
        each.key: format_value(getattr(same, name))
        for name, each in same.get_field_specs().items()
        if getattr(same, name) != getattr(state.source.get_default_settings(same.kind.name), name)
    }
    return PanelContent(
        values={
            "rho": f"{scan.radii[0]:.3g}"
            if raw
            else format_value(state.network_settings.spectral_radius)
        },
        link=urlencode({key: state.query[key] for key in SOURCE_KEYS if key in state.query} | keys),
        text=f"At ρ = {scan.radii[0]:.3g}{raw} the {scan.mode} exponent is "
        f"{_format_exponent(value)} per step "
        f"(±\u00a0{error:.3f}{doubt}). It is {meaning}. {scan.saturation[0]:.0%} of the neurons "
        "are "
        f"saturated. {scan.note}".strip(),
    )


@register_panel("Largest exponent against ρ", x="rho")
def curve(scene: RenderContext) -> PanelContent:
    """Positive is chaos, and negative means that nearby trajectories converge.

    A sparse network peaks and then falls, because saturated neurons cut its few loops. A dense
    signed one keeps rising along the mean-field curve, and one with positive weights never turns
    chaotic. So no spectral radius is ideal for all networks. In closed loop each dot is a model
    that was trained at that ρ, and neighbours can differ widely. Click to choose ρ.
    """
    state, settings = scene.state, scene.state.network_settings
    scans = scene.require_result(radius_scans.scan_seeds)
    signed_and_dense = settings.weights != "positive" and settings.size * settings.density >= 30
    theory = None
    if state.view.mode == "free" and signed_and_dense and settings.leak_rate == 1:
        theory = np.array(
            [compute_mean_field_exponent(state.view.gain * each) for each in scans[0].radii]
        )
    figure = lyapunov.plot_exponent_scan(
        scans, _get_point_scan(scene), state.view.window, _get_radius(scene), theory
    )
    return PanelContent(figure=figure)


@register_panel("Saturation", x="rho")
def saturation(scene: RenderContext) -> PanelContent:
    """A neuron near ±1 sits on the flat part of tanh and passes on almost no disturbance.

    On the left is the share of such neurons at each ρ. On the right is how the activations are
    spread at the chosen ρ. Click to choose ρ.
    """
    scan = scene.require_result(radius_scans.scan_seeds)[0]
    return PanelContent(figure=plot_saturation(scan, _get_point_scan(scene), _get_radius(scene)))


@register_panel("The neurons' states")
def activations(scene: RenderContext) -> PanelContent:
    """How many neurons are in each state at this ρ. Those near ±1 are saturated."""
    return PanelContent(
        figure=plot_activations(scene.require_result(radius_scans.measure_at_radius).scan)
    )


@register_panel("Two nearby trajectories")
def separation(scene: RenderContext) -> PanelContent:
    """The distance between two copies of the network that start almost alike, for eight pairs.

    On this logarithmic scale the slope is the largest exponent. The distance levels off at the
    size of the attractor, or at rounding error, and the fit stops before either.
    """
    scan, result, _ = scene.require_result(radius_scans.measure_at_radius)
    slope = _format_exponent(result.slope) if result.fitted_steps > 1 else "too steep to fit"
    text = f"Slope here: {slope}. Over a long run: {_format_exponent(scan.exponents[0])}."
    return PanelContent(figure=lyapunov.plot_separation(result), text=text)


@register_panel("Gain and spectral radius", x="rho", y="gain")
def heatmap(scene: RenderContext) -> PanelContent:
    """The largest exponent for every pair of gain and ρ; warm colours are chaos.

    With no input only the product gρ matters, so the ρ of the peak is inversely proportional to the
    gain: a hyperbola, which these logarithmic axes straighten. Click to choose both.
    """
    cells, scans = (
        scene.require_result(radius_scans.scan_gain_and_radius),
        scene.get_result(radius_scans.scan_seeds),
    )
    scan, gain = scans[0] if scans else None, scene.state.view.gain
    figure = lyapunov.plot_exponent_heatmap(
        cells, scan, _get_point_scan(scene), _get_radius(scene), gain
    )
    text = "Each cell is one model, trained at its centre. The ring is another, and may differ."
    return PanelContent(figure=figure, text=text * (scene.state.view.mode == "closed-loop"))


@register_panel("Is prediction best at the edge of chaos?", x="rho")
def skill(scene: RenderContext) -> PanelContent:
    """A model is trained on the chosen example at each ρ, and then scored.

    The horizon is how long its forecast at a training value holds, up to 2,000 steps. The error
    is that of its critical value. Compare both with where the largest exponent crosses zero.
    The paper works at ρ = 0.18. Click to choose ρ.
    """
    skills, scans = (
        scene.require_result(radius_scans.scan_forecast_skill),
        scene.get_result(radius_scans.scan_seeds),
    )
    edges = scans[0].zero_crossings if scans else np.empty(0)
    scored = [each for each in skills if np.isfinite(each.error)]
    text = "No model gives a critical value."
    if scored:
        best = min(scored, key=lambda each: each.error)
        text = format_signs(
            f"The smallest error in ε, {format_error(best.error)}, is at ρ = {best.radius:.2g}."
        )
        text += f" Of those tried, none above ρ = {scored[-1].radius:.2g} gives one." * (
            scored[-1] != skills[-1]
        )
    return PanelContent(figure=lyapunov.plot_skill(skills, _get_radius(scene), edges), text=text)


@register_panel("The leading exponents")
def leading(scene: RenderContext) -> PanelContent:
    """The k largest exponents at the chosen ρ, one for each direction of stretching.

    The positive ones add up to the entropy rate, the information lost per step. The Kaplan-Yorke
    dimension is the number of directions it takes for the sum to fall back to zero.
    """
    scan = scene.require_result(radius_scans.measure_leading_exponents)
    values = scan.spectra[0]
    dimension = scan.dimensions[0]
    size = f"above {len(values)} (raise k to find it)" if dimension is None else f"{dimension:.2f}"
    bound = "at least " if values[-1] > 0 else ""
    text = f"Kaplan-Yorke dimension: {size}. Entropy rate: {bound}{compute_entropy_rate(values):.3f} per step."
    if scan.is_neutral[0]:
        text = "The largest is about zero, as on a cycle or a torus: no chaos, and no fractal."
    return PanelContent(figure=lyapunov.plot_leading_exponents(scan), text=text)
