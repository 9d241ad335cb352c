"""The main page: a trained reservoir under six sliders."""
# MERGED DOCSTRING: The spectral radius and Lyapunov explorer.

from dataclasses import replace

from dash.development.base_component import Component
from markupsafe import Markup

from parc_dash.dashboard import layout, sources
from parc_dash.dashboard.controls import build_control, build_input_control
from parc_dash.dashboard.pages.base import Page
from parc_dash.dashboard.panels import configuration, dynamics, explorer, summaries
from parc_dash.dashboard.state import State
from parc_dash.plotting.markup import render_button

FIRST_SCREEN_PANELS = (
    summaries.verdict, dynamics.series, dynamics.eigenvalues, dynamics.spectrum, dynamics.lyapunov,
)  # fmt: skip


def _render_edit_link(state: State) -> Markup:
    """Return the link that opens the form on the source's equations."""
    source = state.source
    if not (preset := source.plane.preset if source.plane else source.preset):
        return Markup()
    keys = (
        {"train": source.training_values, "range": preset.bounds, "dt": None} if preset.name else {}
    )
    fields = sources.format_definition(preset.system.definition.model_copy(update=keys))
    target = layout.format_url("equations", {"constants": "", **fields})
    return layout.build_link("Edit", target, class_="button", title="Start from these equations")


def _build_main_controls(state: State) -> list[Component | Markup]:
    knobs, preset, plane = (
        state.settings.get_field_specs().values(),
        state.source.preset,
        state.source.plane,
    )
    rest = ["train"] * bool(preset and preset.name) + [k.key for k in knobs if not k.slider]
    reseed = [render_button("New random reservoir", "reseed")] * ("seed" in rest)
    tune = [] if plane else [render_button("Tune", "tune", title="Search for better settings")]
    return [
        *(build_control(key, state) for key in ["preset", "eps"] + ["eps2"] * bool(plane)),
        layout.build_button_row(
            render_button("Play", "play"),
            render_button("Pin", "pin", title="Keep this result to compare with the next"),
            render_button("Reset", "reset"),
        ),
        *(build_control(each.key, state) for each in knobs if each.slider),
        layout.build_button_row(*tune, _render_edit_link(state)),
        build_control("reservoir", state),
        layout.build_details("More", [*(build_control(key, state) for key in rest), *reseed]),
    ]


def _render_one_parameter_cards(state: State) -> list[Markup]:
    """Return the panels that train other models on the same recordings, or tell how to."""
    exercise = render_button("Make an exercise", "exercise") if state.source.preset else Markup()
    return [
        layout.build_card(dynamics.ensemble, build_input_control("members", state)),
        layout.build_card(summaries.transitions),
        layout.build_card(summaries.kinds),
        layout.build_card(configuration.tune),
        layout.build_card(configuration.scores),
        layout.build_card(configuration.equations, exercise),
        layout.build_card(summaries.snippet, layout.build_content_button("Copy", "copy")),
    ]


def _build_main_layout(state: State) -> Component:
    preset, plane = state.source.preset, state.source.plane
    verdict, series, *others = FIRST_SCREEN_PANELS
    chaos = [dynamics.survival, summaries.predictability] if preset and preset.is_chaotic else []
    further = [dynamics.diagram, *chaos, dynamics.modulus, dynamics.phase]
    return layout.build_sidebar_page(
        "A parameter-aware reservoir computer",
        _build_main_controls(state),
        layout.build_first_screen(
            verdict,
            layout.build_card(dynamics.plane, eager=True) if plane else Markup(),
            layout.build_card(series, build_input_control("var", state), eager=True),
            *(layout.build_card(each, eager=True) for each in others),
        ),
        layout.build_grid(
            *map(layout.build_card, further),
            layout.build_card(dynamics.ramp, build_input_control("speed", state)),
            layout.build_card(dynamics.tipping, build_input_control("jolt", state)),
            layout.build_card(dynamics.neurons),
            *(
                [layout.build_card(summaries.transitions)]
                if plane
                else _render_one_parameter_cards(state)
            ),
        ),
    )


MAIN_PAGE = Page("", "Reservoir", _build_main_layout)

_NETWORK_PRESETS = {
    "Sparse": {"sigma": "0.02", "weights": "gaussian", "scaling": "rescaled"},
    "Dense": {"sigma": "1", "weights": "gaussian", "scaling": "rescaled"},
    "Flooded": {"sigma": "0.026", "weights": "positive", "scaling": "raw"},
}
_EXPLORER_INTRODUCTION = (
    "Stronger links amplify a nudge, but they also saturate the neurons (B), which then pass "
    "nothing on. That cuts a sparse network's few loops, so its chaos peaks and dies (A). A dense "
    "one always has loops left."
)


def _build_explorer_layout(state: State) -> Component:
    controls = [
        layout.build_choice_buttons(_NETWORK_PRESETS, active_keys=("sigma", "weights")),
        build_control("mode", state),
        build_control("rho", state, slider=(0, 20, 0.05)),
        *(build_control(key, state) for key in ("gain", "sigma", "weights", "scaling")),
        layout.build_details(
            "More",
            [
                *(
                    build_control(key, state)
                    for key in ("m", "alpha", "window", "count", "preset", "seed")
                ),
                render_button("New random network", "reseed"),
            ],
        ),
        layout.build_button_row(
            layout.build_link("Open in the main page", "", class_="button", id="carry"),
            render_button("Pin", "pin"),
        ),
    ]
    graphs = (explorer.curve, explorer.saturation, explorer.separation, explorer.heatmap)
    first = [
        replace(g, title=f"{letter}. {g.title}") for letter, g in zip("ABCD", graphs, strict=True)
    ]
    return layout.build_sidebar_page(
        "Why does a large ρ kill chaos?",
        controls,
        layout.build_first_screen(
            explorer.stability, *(layout.build_card(each, eager=True) for each in first)
        ),
        layout.build_grid(layout.build_card(explorer.skill), layout.build_card(explorer.leading)),
        about=_EXPLORER_INTRODUCTION,
    )


EXPLORER_PAGE = Page(
    "lyapunov",
    "Edge of chaos",
    _build_explorer_layout,
    {"rho": "3", "sigma": "0.02", "weights": "gaussian"},
    persistent_keys=(
        "m",
        "rho",
        "sigma",
        "alpha",
        "weights",
        "seed",
        "scaling",
        "gain",
        "mode",
        "window",
        "count",
    ),
)
