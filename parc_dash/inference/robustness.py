"""The same experiment on many random reservoirs."""
# MERGED DOCSTRING: Several kinds of reservoir on the same recordings, to see whether they cross alike.

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from timeit import timeit

from parc_dash.exceptions import ParcError
from parc_dash.inference import crises
from parc_dash.inference.branches import follow_branches
from parc_dash.inference.crises import search_crises
from parc_dash.inference.outcomes import Transition
from parc_dash.inference.pipeline import Member, infer_transitions
from parc_dash.inference.validation import validate_model
from parc_dash.models.base import ModelConfig, ModelKind
from parc_dash.models.training import train
from parc_dash.recording import Recording


@dataclass(frozen=True)
class SeedResult:
    """What one reservoir says on its own."""

    seed: int
    transitions: tuple[Transition, ...]
    failure: str = ""
    """Why there are no transitions, if there are none."""


def analyze_seed(
    recordings: Sequence[Recording], settings: ModelConfig, bounds: tuple[float, float]
) -> SeedResult:
    """Train and analyse one reservoir. In chaos, the collapse of this one alone is reported."""
    try:
        model = train(recordings, settings)
    except ParcError:
        return SeedResult(settings.seed, (), "could not be trained")
    if not (validation := validate_model(model)).is_learned:
        return SeedResult(settings.seed, (), "did not learn")
    branches = follow_branches(model, bounds, validation.resolution)
    collapses = [
        crises.find_model_collapse(model, side).parameter for side in branches.chaotic_sides
    ]
    every = branches.list_transitions(validation.resolution)
    every += [Transition("crisis", value) for value in collapses if value is not None]
    centre = sum(branches.training) / 2
    every.sort(key=lambda transition: abs(transition.parameter - centre))
    found = tuple(t for t in every if min(bounds) <= t.parameter <= max(bounds))
    return SeedResult(settings.seed, found, "" if found else "found no transition")


def scan_seeds(
    recordings: Sequence[Recording],
    settings: ModelConfig,
    bounds: tuple[float, float],
    count: int,
) -> Iterator[SeedResult]:
    """Yield the outcomes of `count` consecutive seeds, starting with that of `settings`."""
    for offset in range(count):
        yield analyze_seed(
            recordings, settings.replace(seed=(settings.seed + offset) % 2**32), bounds
        )


@dataclass(frozen=True)
class KindResult:
    """What one kind of reservoir finds, and at what cost."""

    kind: ModelKind
    transition: Transition | None = None
    """The nearest to the data; of a double Hopf bifurcation, the slower pair."""
    reason: str = ""
    size: int = 0
    training_seconds: float = 0
    """To train it."""


def analyze_kind(
    recordings: Sequence[Recording],
    settings: ModelConfig,
    bounds: tuple[float, float],
    parameter_error: float | None,
) -> KindResult:
    """Train one reservoir and find its transition."""
    try:
        model = train(recordings, settings)
    except ParcError as error:
        return KindResult(settings.kind, reason=str(error))
    seconds = timeit(lambda: train(recordings, settings), number=1)  # the first loaded libraries
    member = Member(model, validate_model(model))
    result = search_crises(member, infer_transitions(member, bounds, parameter_error))
    found = result.transitions
    pairs = [each for each in found if each.kind == found[0].kind == "neimark-sacker"]
    first = min(pairs, key=lambda each: each.frequency or 0, default=found[0] if found else None)
    return KindResult(settings.kind, first, result.reason, model.size, seconds)


def are_consistent(transitions: Sequence[Transition]) -> bool:
    """Tell whether transitions are of one kind and frequency, with a value in all the intervals."""
    first = transitions[0]
    lows, highs = zip(*(transition.limits for transition in transitions), strict=True)
    return max(lows) <= min(highs) and all(map(first.has_same_mode, transitions))
