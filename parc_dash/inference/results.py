"""What the models and the recordings say about a range of ε, before any of it is checked.

It holds numbers and no models, so it can be cached, and checked again at no cost.
"""
# MERGED DOCSTRING: The result of the inference pipeline, and its view as a list.

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from parc_dash.arrays import Array, Mask
from parc_dash.display import Plottable, render_html
from parc_dash.dynamics.crises import EscapeTimes
from parc_dash.dynamics.diagrams import BifurcationDiagram
from parc_dash.exceptions import ParcError
from parc_dash.inference.branches import Branches, SearchInterval
from parc_dash.inference.diagram import compute_model_diagram
from parc_dash.inference.extrapolation import Indicator, Measurements, Trend
from parc_dash.inference.outcomes import (
    Diagnostic,
    Transition,
    TransitionKind,
    tabulate_transitions,
)
from parc_dash.inference.validation import Z_THRESHOLD
from parc_dash.models.model import Model
from parc_dash.recording import Labels


@dataclass(frozen=True, eq=False)
class Candidate:
    """A transition that may be reported, with the statistics that the checks read."""

    transition: Transition
    significance: float = np.inf
    """The z-score by which the recordings approach it."""
    kind_probability: float = 1
    rival_kind: TransitionKind | None = None
    """The next most probable kind."""
    agreement: float = 1
    """The fraction of the ensemble's weight that has the same transition."""
    is_successor: bool = False
    """Whether it ends a state that was never recorded, which an earlier transition leads to."""
    is_divergence: bool = False
    """Whether a collapse is due to the models' own errors."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """A classical estimate, which extrapolates a quantity that is measured without a model."""

    indicator: Indicator
    trend: Trend
    zero: float | None
    """Where the quantity vanishes, if it declines significantly."""
    candidate: Candidate | None = None
    """What happens there, for a method that can tell."""

    @classmethod
    def from_indicator(cls, indicator: Indicator) -> Self:
        """Fit the trend and find its zero."""
        zeros = indicator.draw_zeros(trend := indicator.fit_trend())
        has_zero = np.isfinite(zeros).any() and indicator.significance > Z_THRESHOLD
        return cls(indicator, trend, float(np.nanmedian(zeros)) if has_zero else None)


@dataclass(frozen=True, eq=False)
class Segment:
    """The evidence on one side of the recorded values, or between them."""

    interval: SearchInterval
    candidates: tuple[Candidate, ...] = ()
    """The models' transitions, in the order met."""
    stable_distance: float = 0
    """How far from the edge the recorded state is stable with a probability of 90%."""
    dissent: float = 0
    """The fraction of the ensemble's weight that has any transition in the interval."""
    obstacle: Diagnostic | None = None
    """Why the models cannot be asked about this interval."""
    is_interior: bool = False
    is_pending: bool = False
    """Whether it begins in chaos, and is still to be searched for a crisis."""
    decay_rates: tuple[Measurements, Measurements] | None = None
    """Of the critical mode: from each value's own recordings, and along the model's branch."""


@dataclass(frozen=True, eq=False)
class CrisisSearch:
    """The collapses of an ensemble on one side of the recorded values."""

    critical_values: tuple[float | None, ...]
    """Each reservoir's own; None for one that never collapsed."""
    escapes: EscapeTimes


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a result is decided from."""

    branches: Branches
    """Those of the primary model. With no model they hold only the ranges."""
    labels: Labels
    segments: tuple[Segment, ...] = ()
    failure: Diagnostic | None = None
    """Why the primary model fails validation."""
    baseline: Baseline | None = None
    is_white_noise: bool = False
    """Whether the recordings are hardly more than white noise."""
    crisis_searches: tuple[CrisisSearch, ...] = ()
    votes: tuple[Transition, ...] = ()
    """Every member's own transitions."""

    @property
    def span(self) -> float:
        """The range of the recorded values of ε."""
        return self.branches.training[1] - self.branches.training[0]

    def get_relative_width(self, transition: Transition) -> float:
        """Return the interval's width over its distance from the data, taken as at least span/5."""
        (first, last), (low, high) = self.branches.training, transition.limits
        distance = max(first - transition.parameter, transition.parameter - last, self.span / 5)
        return (high - low) / distance


Status = Literal["transition", "none", "unreliable"]


@dataclass(frozen=True, eq=False)
class Result:
    """What may be said about a range of ε. Every interface reports one of these."""

    evidence: Evidence
    transitions: tuple[Transition, ...] = ()
    """Those in the range that pass every check, the nearest to the data first."""
    guesses: tuple[Transition, ...] = ()
    """Candidates that fail a check. These are not answers."""
    doubts: tuple[Diagnostic, ...] = ()
    """Why the data cannot tell, for each part of the range where they cannot."""
    safe: tuple[float, float] | None = None
    """The range over which the recorded state persists. None if it changes among the recordings."""

    @property
    def status(self) -> Status:
        """`transition`; `none`, if the range can be trusted and is clear; or `unreliable`."""
        return "transition" if self.transitions else "unreliable" if self.doubts else "none"

    @property
    def reason(self) -> str:
        """The doubts in words."""
        opening = "" if self.is_learned else "The model has not learned the system: "
        return opening + " ".join(doubt.format_message(self.labels) for doubt in self.doubts)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of ε that was asked about."""
        return self.evidence.branches.bounds

    @property
    def labels(self) -> Labels:
        """The names and units."""
        return self.evidence.labels

    @property
    def is_learned(self) -> bool:
        """Whether the primary model passed validation."""
        return self.evidence.failure is None

    @property
    def is_pending(self) -> bool:
        """Whether chaos is still to be searched for a crisis."""
        return any(segment.is_pending for segment in self.evidence.segments)

    @cached_property
    def branches(self) -> Branches:
        """The primary model's branches, with only the crossings that are reported."""
        branches = self.evidence.branches
        crossings = [
            crossing
            for crossing in branches.crossings
            if any(
                branches.are_coincident(crossing.parameter, t.parameter) for t in self.transitions
            )
        ]
        return replace(branches, crossings=tuple(crossings))

    def is_past_crisis(self, parameter: float) -> bool:
        """Tell whether chaos at `parameter` is only a transient, however long it seems to last."""
        centre = sum(self.evidence.branches.training) / 2
        crises = [found.parameter for found in self.transitions if found.kind == "crisis"]
        return any((parameter - crisis) * (crisis - centre) > 0 for crisis in crises)


class ResultList[Item](list[Item], Plottable):
    """The items of a `Result` as a list, with its `status`, `reason`, `doubts` and `learned`."""

    def __init__(self, items: Iterable[Item], result: Result) -> None:
        super().__init__(items)
        self.result, self.labels, self.learned = result, result.labels, result.is_learned
        self.status, self.reason, self.doubts = result.status, result.reason, result.doubts


class Lifetimes(NamedTuple):
    """One entry for each chaotic orbit that was run in the search for a crisis."""

    parameters: Array
    times: Array
    """For how long it stayed chaotic, in the recordings' time."""
    collapsed: Mask
    """False where it was still chaotic at the end of its run."""


class Transitions(ResultList[Transition]):
    """What `find_transitions` returns: a list of transitions that can be shown and plotted."""

    def __init__(self, model: Model, result: Result) -> None:
        super().__init__(result.transitions, result)
        self.model = model

    def _repr_html_(self) -> str:
        where = self.labels.format_range(*self.result.bounds)
        verdict = {"transition": "Transitions", "none": "No transition", "unreliable": "No answer"}
        rows = tabulate_transitions(self, self.labels)
        return render_html(f"{verdict[self.status]} from {where}.", rows, [self.reason])

    @cached_property
    def diagram(self) -> BifurcationDiagram:
        """The bifurcation diagram as arrays."""
        if not self.learned:
            raise ParcError(self.reason)
        return compute_model_diagram(self.model, self.result.branches)

    @property
    def lifetimes(self) -> Lifetimes:
        """The lifetimes of the chaos as arrays, which are empty unless the data are chaotic."""
        if not (searches := self.result.evidence.crisis_searches):
            return Lifetimes(np.empty(0), np.empty(0), np.empty(0, bool))
        escapes = EscapeTimes.concatenate([search.escapes for search in searches])
        return Lifetimes(escapes.parameters, escapes.lifetimes * self.model.dt, escapes.has_escaped)
