"""Options for reading files, and the `Question` that is raised when a file is ambiguous."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from parc_dash.exceptions import ParcError, check_number

Role = Literal["variable", "parameter", "second", "time", "age", "run", "ignored"]
FileValues = Sequence[float | None] | Mapping[str, float]
"""A parameter value for each file, by index or by name."""


@dataclass(frozen=True)
class ChoiceOption:
    """An option of `read` with a fixed set of values."""

    label: str
    description: str
    values: tuple[str, ...]


CHOICES = {
    "decimal": ChoiceOption("Decimal mark", "The decimal mark.", (".", ",")),
    "time_format": ChoiceOption(
        "Times are",
        "How to read 03/05/24, or 14:07.",
        ("day-first", "month-first", "year-first", "hours-minutes", "minutes-seconds"),
    ),
    "match": ChoiceOption(
        "Match columns by", "How the columns of different files correspond.", ("name", "position")
    ),
    "same_value": ChoiceOption(
        "Files at one value are", "What files at one value of ε hold.", ("runs", "channels")
    ),
}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read`. An option that is None is inferred from the files."""

    parameters: FileValues | None = None
    parameter_from: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    dt: float | None = None
    decimal: str | None = None
    time_format: str | None = None
    match: str | None = None
    same_value: str | None = None
    second_parameters: FileValues | None = None
    """The second parameter's value for each file."""

    def __post_init__(self) -> None:
        for name, choice in CHOICES.items():
            if (actual := getattr(self, name)) not in (None, *choice.values):
                expected = " or ".join(f"“{value}”" for value in choice.values)
                raise ParcError(f"{name} must be {expected}, not “{actual}”.")
        for role in self.columns.values():
            if role not in get_args(Role):
                raise ParcError(
                    f"“{role}” is no role for a column; choose from {', '.join(get_args(Role))}."
                )
        if self.dt is not None and check_number(self.dt, "The time step") <= 0:
            raise ParcError(f"The time step must be positive, not {self.dt}.")


@dataclass(frozen=True)
class Answer:
    """One way to resolve a `Question`: an option of `read` and its value."""

    option: str
    value: str = ""
    """Empty if the user must supply it."""
    column: str = ""
    """The title of the column that gets the role `value`, if `option` is "columns"."""
    label: str = ""
    """The text of a menu entry, if `value` is not self-explanatory."""

    def format_argument(self) -> str:
        """Format the answer as a keyword argument of `read`."""
        if self.column:
            return f"{self.option}={ {self.column: self.value}!r}"
        placeholder = "[...]" if self.option == "parameters" else "<number>"
        return f"{self.option}={repr(self.value) if self.value else placeholder}"


class Question(ParcError):  # noqa: N818
    """The files can be read in several ways that would give different results.

    Attributes
    ----------
    doubt
        A description of the ambiguity and of the candidates.
    answers
        The options, any one of which resolves it.
    """

    def __init__(self, doubt: str, answers: Sequence[Answer]) -> None:
        super().__init__(doubt, answers)
        self.doubt, self.answers = doubt, tuple(answers)

    def format_message(self, format_answer: Callable[[Answer], str]) -> str:
        """Return `doubt`, followed by the answers in the syntax of `format_answer`."""
        options = format_list([*map(format_answer, self.answers)], "or")
        return f"{self.doubt} To settle it, pass {options}."

    def __str__(self) -> str:
        return self.format_message(Answer.format_argument)


def suggest_role(role: Role, *columns: str) -> list[Answer]:
    """Return one answer per column, which assigns `role` to it."""
    return [Answer("columns", role, title) for title in columns]


def suggest_roles(title: str, *roles: Role) -> list[Answer]:
    """Return one answer per role, which assigns it to the column `title`."""
    return [Answer("columns", role, title) for role in roles]


def format_list(items: Sequence[str], conjunction: str = "and", max_items: int = 12) -> str:
    """Join `items` as in `a, b and c`. Beyond `max_items`, end with a count of the remainder."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
