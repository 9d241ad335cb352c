"""The presets' accuracy over seeds that played no part in choosing their settings."""

import warnings

import numpy as np

import parc_dash as parc
from benchmarks.tables import benchmark, format_error, map_parallel
from parc_dash.datasets.comparison import compare_lyapunov_exponents
from parc_dash.datasets.presets import PRESETS

_PAPER_PRESETS = ("paper-cycle", "paper-torus", "paper-vanderpol", "paper-small")
_LORENZ_EXPONENTS = (0.9056, 0, -14.5723)


def _find_transitions(model, preset):
    with warnings.catch_warnings(action="ignore"):
        return parc.find_transitions(model, preset.bounds, parameter_error=0)


def _score_preset(name, seed, kind="echo-state"):
    """Return the maximum error, the rotation numbers, and whether every interval covers."""
    preset = parc.preset(name)
    model = parc.train(preset.recordings(), preset.settings_for(kind).replace(seed=seed))
    transitions = _find_transitions(model, preset)
    pairs = [(estimate, preset.match_known_transition(estimate)) for estimate in transitions]
    low, high = preset.bounds
    targets = [known for known in preset.known if low < known.parameter < high]
    targets = [known for known in targets if known.kind == "crisis"] or targets
    errors = [
        min(
            (
                abs(estimate.parameter - known.parameter)
                for estimate, known in pairs
                if known == target
            ),
            default=np.inf,
        )
        for target in targets
    ]
    is_covered = all(
        known and estimate.interval[0] <= known.parameter <= estimate.interval[1]
        for estimate, known in pairs
    )
    frequencies = [estimate.frequency for estimate in transitions if estimate.frequency]
    return max(errors), sorted(frequency * model.dt for frequency in frequencies), is_covered


@benchmark("presets")
def score_presets():
    """Score the presets whose transitions are crossings of the unit circle."""
    yield (
        "Preset", "Seeds", "Median error", "Worst error", "No answer", "Intervals that miss",
        "θ/2π, lowest to highest",
    )  # fmt: skip
    for name in (*_PAPER_PRESETS, "cycle", "torus", "vanderpol", "logistic", "rossler"):
        seed_count = 100 if name == "paper-small" else 20
        scores = map_parallel(_score_preset, [(name, seed) for seed in range(seed_count)])
        errors, rotation_numbers, covers = zip(*scores, strict=True)
        finite_errors = [error for error in errors if error < np.inf]
        mode_count = len(rotation_numbers[np.argmin(errors)])
        comparable = np.array(
            [
                numbers
                for error, numbers, _ in scores
                if error < np.inf and len(numbers) == mode_count
            ]
        )
        yield (
            f"`{name}`",
            f"0 to {seed_count - 1}",
            format_error(np.median(errors)),
            format_error(max(finite_errors)),
            seed_count - len(finite_errors),
            covers.count(False),
            "; ".join(f"{mode.min():.5f} to {mode.max():.5f}" for mode in comparable.T),
        )


@benchmark("reservoirs")
def score_other_reservoirs():
    """Score the next-generation and delay-line reservoirs on every preset."""
    yield "Preset", "Next generation", "Delay line, median", "Its worst", "No answer"
    for name, preset in PRESETS.items():
        has_crisis = any(known.kind == "crisis" for known in preset.known)
        seed_count = 4 if has_crisis and name != "logistic" else 10
        jobs = [(name, 0, "next-generation")]
        jobs += [(name, seed, "delay-line") for seed in range(seed_count)]
        scores = map_parallel(_score_preset, jobs)
        next_generation_error, *delay_line_errors = (error for error, *_ in scores)
        finite_errors = [error for error in delay_line_errors if error < np.inf]
        yield (
            f"`{name}`",
            format_error(next_generation_error),
            format_error(np.median(delay_line_errors)),
            format_error(max(finite_errors, default=np.inf)),
            f"{seed_count - len(finite_errors)} of {seed_count}",
        )


def _measure_crisis_error(name, seed):
    preset = parc.preset(name)
    model = parc.train(preset.recordings(), preset.settings.replace(seed=seed))
    errors = [
        abs(transition.parameter - preset.match_known_transition(transition).parameter)
        for transition in parc.find_transitions(model, preset.bounds, parameter_error=0)
        if transition.kind == "crisis"
    ]
    return min(errors, default=np.inf)


@benchmark("crises")
def score_crises():
    """Score the chaotic presets."""
    yield "Preset", "Seeds", "Median error", "Worst error", "No answer"
    for name in ("lorenz", "ikeda", "food-chain"):
        errors = np.array(map_parallel(_measure_crisis_error, [(name, seed) for seed in range(8)]))
        cells = map(format_error, (np.median(errors), errors[np.isfinite(errors)].max()))
        yield f"`{name}`", "0 to 7", *cells, np.isinf(errors).sum()


def _score_random_settings(name, seed):
    """Return the error, the interval width and the coverage, or None if there is no transition.

    The error and the width are fractions of the extrapolation distance.
    """
    preset, rng = parc.preset(name), np.random.default_rng(seed)
    draws = {
        "size": int(rng.choice([40, 80, 150, 300])),
        "spectral_radius": rng.uniform(0, 2.5),
        "density": rng.uniform(0.03, 0.2),
        "leak_rate": rng.uniform(0.1, 1),
        "parameter_gain": rng.uniform(0.05, 3),
    }
    changes = {key: value for key, value in draws.items() if rng.random() < 0.5}
    try:
        model = parc.train(preset.recordings(), preset.settings.replace(seed=seed, **changes))
    except parc.ParcError:
        return None
    if not (transitions := _find_transitions(model, preset)):
        return None
    if (known := preset.match_known_transition(transitions[0])) is None:
        return np.inf, np.nan, False
    distance = np.abs(model.training_values - known.parameter).min()
    low, high = transitions[0].interval
    error = abs(transitions[0].parameter - known.parameter)
    return error / distance, (high - low) / distance, low <= known.parameter <= high


@benchmark("sliders")
def score_random_settings():
    """Score the transitions that are reported with randomised hyperparameters."""
    yield (
        "Preset", "Settings tried", "Answers", "Wrong kind", "Median error", "Worst",
        "Intervals that cover", "Median width",
    )  # fmt: skip
    seeds = range(600, 660)
    groups = {
        f"`{name}`": map_parallel(_score_random_settings, [(name, seed) for seed in seeds])
        for name in ("paper-cycle", "paper-torus", "cycle", "vanderpol", "logistic")
    }
    groups["**All**"] = [score for scores in groups.values() for score in scores]
    for label, scores in groups.items():
        errors, widths, covers = np.array([score for score in scores if score]).T
        max_error = errors[np.isfinite(errors)].max()
        fractions = np.median(errors), max_error, covers.mean(), np.nanmedian(widths)
        cells = (f"{fraction:.1%}" for fraction in fractions)
        yield label, len(scores), len(errors), np.isinf(errors).sum(), *cells


@benchmark("lorenz_exponent")
def measure_lorenz_exponents():
    """Measure the learned Lyapunov exponents of the Lorenz system at ρ = 28."""
    preset, spectra = parc.preset("lorenz"), []
    for seed in range(5):
        model = parc.train(preset.recordings(), preset.settings.replace(seed=seed))
        spectra.append(compare_lyapunov_exponents(model, preset.system, 28)[0])
    yield "Exponent", "Published", "Learned, seeds 0 to 4"
    pairs = zip(_LORENZ_EXPONENTS, np.transpose(spectra), strict=True)
    for rank, (published, learned) in enumerate(pairs, start=1):
        yield rank, published, f"{learned.min():.4f} to {learned.max():.4f}"
