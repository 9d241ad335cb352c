"""The typed outcomes of inference, and their text: transitions and diagnostics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from parc_dash.display import render_html
from parc_dash.dynamics.bifurcations import Onset
from parc_dash.recording import Labels

TransitionKind = Literal[
    "neimark-sacker", "flip", "fold", "transcritical", "pitchfork", "period-doubling", "cycle-fold",
    "torus", "crisis",
]  # fmt: skip

KIND_NAMES: dict[str, str] = {
    "neimark-sacker": "Hopf bifurcation",
    "flip": "flip",
    "fold": "fold",
    "transcritical": "transcritical point",
    "pitchfork": "pitchfork",
    "period-doubling": "period doubling",
    "cycle-fold": "fold of cycles",
    "torus": "birth of a torus",
    "crisis": "crisis",
}
CYCLE_KINDS: dict[str, TransitionKind] = {
    "flip": "period-doubling",
    "fold": "cycle-fold",
    "neimark-sacker": "torus",
}
"""The kind of a cycle's transition, by the kind of bifurcation of its return map."""
FREQUENCY_TOLERANCE = 0.15
"""The relative difference up to which two frequencies belong to the same mode."""


@dataclass(frozen=True)
class Transition:
    """A bifurcation or crisis, with its critical value of ε."""

    kind: TransitionKind
    parameter: float
    frequency: float | None = None
    """The frequency of the motion that appears or ends here, in cycles per unit of time."""
    onset: Onset = "undetermined"
    """`gentle` if it is continuous (supercritical), and `jump` if it is abrupt (subcritical)."""
    interval: tuple[float, float] | None = None
    """A 90% interval for `parameter`. Only the vote of one member of an ensemble lacks one."""
    note: str = ""
    labels: Labels = field(default=Labels(), repr=False, compare=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields other than `labels`, in a JSON-serialisable form."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.compare}

    def has_same_mode(self, other: Transition) -> bool:
        """Tell whether `other` has the same kind and about the same frequency."""
        first, second = self.frequency or 0, other.frequency or 0
        return self.kind == other.kind and abs(first - second) <= FREQUENCY_TOLERANCE * second

    @property
    def limits(self) -> tuple[float, float]:
        """The interval, or the value twice if there is none."""
        return self.interval or (self.parameter, self.parameter)

    @property
    def rounded_values(self) -> tuple[str, ...]:
        """The value and the ends of its interval, to the last digit that the interval supports."""
        if self.interval is None:
            return (f"{self.parameter:.7g}",)
        low, high = self.interval
        magnitude = max(abs(low), abs(high))
        exponent = math.floor(math.log10(max((high - low) / 3, 1e-12 * magnitude, 1e-300)))
        unit, notation = 10**exponent, "f" if 1e-4 <= magnitude < 1e9 else "e"
        # The ends are rounded outwards, so that the printed interval contains the exact one.
        mantissas = round(self.parameter / unit), math.floor(low / unit), math.ceil(high / unit)
        return tuple(format(Decimal(mantissa).scaleb(exponent), notation) for mantissa in mantissas)

    @property
    def value_text(self) -> str:
        """The value with the parameter's name and unit."""
        labels = self.labels
        return f"{labels.parameter} = {self.rounded_values[0]} {labels.parameter_unit}".rstrip()

    @property
    def interval_text(self) -> str:
        """The interval as "low to high", or an empty string if there is none."""
        return " to ".join(self.rounded_values[1:])

    def _repr_html_(self) -> str:
        return render_html(str(self))

    def __str__(self) -> str:
        parts = [f"{KIND_NAMES[self.kind]} at {self.value_text}"]
        if self.interval:
            parts.append(f"90% interval {self.interval_text}")
        if self.frequency is not None:
            parts.append(f"frequency {self.labels.format_frequency(self.frequency)}")
        if self.onset != "undetermined":
            parts.append("continuous onset" if self.onset == "gentle" else "abrupt onset")
        return ", ".join(parts) + (f". {self.note}" if self.note else "")


def tabulate_transitions(transitions: Iterable[Transition], labels: Labels) -> list[list[str]]:
    """Return a header and one row per transition, or an empty list if there are none."""
    rows = []
    for transition in transitions:
        frequency = labels.format_frequency(transition.frequency) if transition.frequency else ""
        numbers = transition.rounded_values[0], transition.interval_text, frequency
        rows.append([KIND_NAMES[transition.kind], *numbers, transition.onset, transition.note])
    header = ["Kind", labels.parameter_axis, "90% interval", "Frequency", "Onset", "Basis"]
    return [header, *rows] if rows else []


class DiagnosticCode(Enum):
    """A reason for giving no answer, or only a partial one.

    Each value is a message template, in which {0} and {1} are values of the parameter.
    """

    # A model fails validation. These complete "The model has not learned the system: ".
    ONE_VALUE = "it was trained at a single value of {parameter}. Train it at two or more."
    CONSTANT = "its recordings are constant. Record the recovery from a disturbance."
    DIVERGES = "running freely, it diverges at the training value {0}. {detail}"
    WRONG_AMPLITUDE = "its amplitude is {fraction:.0%} of the recorded one at {0}. {detail}"
    UNEXPLAINED = "its errors at {0} are not noise, so it lacks part of the system. {detail}"
    INSENSITIVE = (
        "it does not respond to {parameter} at all. Raise the gain or the degree of that input."
    )
    ERRATIC = "between the training values it changes erratically with {parameter}. {detail}"
    COARSE = (
        "its error is as large as the effect of shifting {parameter} by {fraction:.0%} of the "
        "training range, too coarse to extrapolate. {detail}"
    )
    LINE_TOO_FAR = "this line passes too far from the points that it was trained at."

    # No model is usable.
    TWO_VALUES = "With two values of {parameter}, no forecast can be tested. Record at a third."
    NO_MODEL = "No model reproduces the recordings when it runs freely."
    EMPTY_BAND = "No mode was identified in the frequency band. Those outside it: {detail}."
    ONLY_NOISE = "The recordings are little but white noise, which says nothing about stability."
    STEADY_STATE = (
        "The oscillation does not shrink towards zero, and a steady one does not show how stable "
        "it is."
    )
    REGRESSION_BIAS = (
        "Noise in the recordings makes a reservoir look more stable than the system is, and no "
        "state-space model explains them."
    )
    SUSTAINED_LINE = (
        "The line at {detail} decays at some recorded values, but not at {0}. It is a tone, or "
        "else a transition lies among those values."
    )
    CONTRADICTED = "The model oscillates at {0}, where the recordings return to a fixed point."

    # A candidate fails a check.
    UNCONFIRMED = "Left out: a {detail} of this model, which others do not confirm."
    NO_SLOWING = (
        "The model has a {detail} near {0}, but recovery does not measurably slow on the way there."
    )
    AMBIGUOUS_KIND = "Stability is lost near {0}, but the recordings fit {detail} alike."
    BREAKDOWN = (
        "Past {0} the reservoirs diverge through their own errors. That is the limit of "
        "extrapolation, and no crisis."
    )

    # A range cannot be called clear.
    OUT_OF_REACH = "The search covers {between}; further out is too far from the data."
    BEFORE_RANGE = "A {detail} near {0} comes before the range. Widen it."
    DISPUTED = "The models disagree on whether anything happens from {between}."
    LITTLE_MARGIN = "Nothing was found, but a transition from {between} cannot be ruled out."
    CLASSICAL_DIFFERS = "The models find nothing, but the {detail} heads for zero near {0}."
    CHAOTIC = "The motion is chaotic. A crisis is looked for only along one line at a time."
    NOT_CLEAR = "Nothing was found, but part of the rectangle is too far out to be called clear."
    MAY_CONTINUE = "A curve that ends inside the rectangle may go on, too far from the data to see."
    BEHIND = "A {detail} lies between the recordings and the whole path. Start it nearer to them."
    CUT_OFF = "Nothing was found on the path, but a transition may lie between it and the data."


@dataclass(frozen=True)
class Diagnostic:
    """A diagnostic code, with the arguments of its message template."""

    cause: DiagnosticCode
    values: tuple[float, ...] = ()
    fraction: float = 0
    detail: str = ""

    def format_message(self, labels: Labels) -> str:
        """Return the message, with the names and units of `labels`."""
        fields = {"parameter": labels.parameter, "fraction": self.fraction, "detail": self.detail}
        between = labels.format_range(min(self.values), max(self.values)) if self.values[1:] else ""
        values = (labels.format_parameter(value, 5) for value in self.values)
        return self.cause.value.format(*values, between=between, **fields)
