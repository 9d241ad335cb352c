"""What defines a system, as a system file holds it."""
# MERGED DOCSTRING: Writing down a Python function as equations, by calling it with symbols.

import inspect
import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from parc_dash.config import format_value
from parc_dash.exceptions import ParcError
from parc_dash.systems.tape import FUNCTIONS

SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME_PATTERN = rf"[^\W\d{SUPERSCRIPT_DIGITS}][^\W{SUPERSCRIPT_DIGITS}]*"

MAX_TEXT_LENGTH, _MAX_TRAINING_VALUES = 10_000, 12
"""Characters in a system, and values of the parameter to record."""

_Name = Annotated[str, pydantic.Field(max_length=40)]
_Number = Annotated[float, pydantic.Field(ge=-1e15, le=1e15)]
_Time = Annotated[float, pydantic.Field(gt=1e-30, lt=1e30)]
_SECOND_PARAMETER_KEYS = ("second", "second_train", "second_range")
_KEY_DESCRIPTIONS = {
    "name": "a text of at most 80 characters",
    "parameter": "the name of the control parameter, such as b",
    "equations": "a list of lines such as x' = b*x - x^3",
    "constants": "names with their values, such as a = 1",
    "start": "each variable with a number, such as x = 1",
    "train": f"3 to {_MAX_TRAINING_VALUES} different values of the parameter, all on the safe side",
    "range": "two different values of the parameter, between which to look",
    "second": "the name of one of the constants, which then is a second parameter",
    "second_train": "2 to 5 different values of the second parameter",
    "second_range": "two different values of the second parameter, between which to look",
    "dt": "a positive number",
    "settling_time": "a positive number",
    "substep": "a positive number",
}


class SystemDefinition(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The keys of a system file. docs/equations.md describes them."""

    name: Annotated[str, pydantic.Field(max_length=80)] = "Your system"
    parameter: _Name
    equations: tuple[str, ...]
    constants: dict[_Name, float | str] = {}
    start: dict[_Name, _Number]
    train: Annotated[tuple[_Number, ...], pydantic.Field(max_length=_MAX_TRAINING_VALUES)]
    range: tuple[_Number, _Number]
    second: _Name | None = None
    second_train: Annotated[tuple[_Number, ...], pydantic.Field(max_length=5)] | None = None
    second_range: tuple[_Number, _Number] | None = None
    dt: _Time | None = None
    settling_time: _Time | None = None
    substep: _Time | None = None

    @pydantic.field_validator("equations", mode="before")
    @classmethod
    def _split_lines(cls, given: object) -> object:
        return given.splitlines() if isinstance(given, str) else given

    @pydantic.field_validator("parameter", "constants", "start")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        if not all(
            re.fullmatch(NAME_PATTERN, k) for k in ([given] if isinstance(given, str) else given)
        ):
            raise ValueError
        return given

    @pydantic.field_validator("train", "range", "second_train", "second_range")
    @classmethod
    def _sort_distinct_values(
        cls, given: tuple[float, ...] | None, info: pydantic.ValidationInfo
    ) -> tuple[float, ...] | None:
        if given is None:
            return None
        values, fewest = tuple(sorted(set(given))), 3 if info.field_name == "train" else 2
        if len(values) < fewest or values[-1] - values[0] < 1e-9 * max(*map(abs, values), 1e-20):
            raise ValueError
        return values

    @classmethod
    def from_mapping(cls, keys: Mapping[str, Any]) -> Self:
        """Check the keys, and name the first that is wrong."""
        try:
            definition = cls.model_validate(keys)
        except pydantic.ValidationError as error:
            problem = min(error.errors(), key=lambda each: each["loc"][0] in _KEY_DESCRIPTIONS)
            if (key := str(problem["loc"][0])) not in _KEY_DESCRIPTIONS:
                message = (
                    f"There is no key “{key[:40]}”. The keys are {', '.join(_KEY_DESCRIPTIONS)}."
                )
                raise ParcError(message) from None
            absent = " is missing. It" * (key not in keys)
            raise ParcError(f"“{key}”{absent} must be {_KEY_DESCRIPTIONS[key]}.") from None
        check_text_length(definition.toml_text)
        for key in _SECOND_PARAMETER_KEYS * any(
            getattr(definition, each) for each in _SECOND_PARAMETER_KEYS
        ):
            if not getattr(definition, key) or definition.second not in definition.constants:
                raise ParcError(f"“{key}” must be {_KEY_DESCRIPTIONS[key]}.")
        return definition

    def bind_second_parameter(self, value: float) -> Self:
        """Return it with the second parameter as a constant of that value."""
        constants = {**self.constants, str(self.second): value}
        return self.model_copy(
            update={**dict.fromkeys(_SECOND_PARAMETER_KEYS), "constants": constants}
        )

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Read the text of a system file."""
        check_text_length(text)
        try:
            keys = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise ParcError(f"This is no system file, which is written in TOML: {error}.") from None
        return cls.from_mapping({key.lower(): value for key, value in keys.items()})

    @property
    def toml_text(self) -> str:
        """The system file."""
        lines = [f"{key} = {_format_toml_value(value)}" for key, value in self if value]
        return "\n".join(lines) + "\n"


def check_text_length(text: str) -> None:
    """Refuse the text of a system if it is too long."""
    if len(text) > MAX_TEXT_LENGTH:
        raise ParcError(f"A system may be at most {MAX_TEXT_LENGTH:,} characters long.")


def _format_toml_value(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    if isinstance(value, dict):
        pairs = (
            f"{k if k.isascii() else _format_toml_value(k)} = {_format_toml_value(v)}"
            for k, v in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, tuple) and isinstance(value[0], str):
        return "[\n" + "".join(f"  {_format_toml_value(each)},\n" for each in value) + "]"
    return (
        f"[{', '.join(map(_format_toml_value, value))}]"
        if isinstance(value, tuple)
        else format_value(value)
    )


_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_UFUNC_FORMATS: dict[Any, tuple[str, int, tuple[int, ...]]] = {
    np.add: ("{} + {}", _SUM, (_SUM, _PRODUCT)),
    np.subtract: ("{} - {}", _SUM, (_SUM, _PRODUCT)),
    np.multiply: ("{}*{}", _PRODUCT, (_PRODUCT, _POWER)),
    np.divide: ("{}/{}", _PRODUCT, (_PRODUCT, _POWER)),
    np.negative: ("-{}", _PRODUCT, (_POWER,)),
    np.positive: ("{}", _ATOM, (_ATOM,)),
    np.power: ("{}^{}", _POWER, (_ATOM, _ATOM)),
    np.square: ("{}^2", _POWER, (_ATOM,)),
    np.heaviside: ("step({})", _ATOM, (_SUM, _SUM)),
} | {
    each.array_function: (
        f"{name}({', '.join('{}' for _ in each.partial_derivatives)})",
        _ATOM,
        (_SUM, _SUM),
    )
    for name, each in FUNCTIONS.items()
}
"""How each of NumPy's functions is written, how tightly that binds, and what its arguments must."""


@dataclass(frozen=True, eq=False)
class _Symbol:
    text: str
    precedence: int = _ATOM

    def __array_ufunc__(self, function: np.ufunc, _: str, *given: Any) -> Any:
        if any(isinstance(each, np.ndarray) for each in given):
            return function(*(np.array(each, object) for each in given))
        if function not in _UFUNC_FORMATS:
            raise TypeError(f"it uses {function.__name__}")
        form, binding, wanted = _UFUNC_FORMATS[function]
        parts = zip(map(_to_symbol, given), wanted, strict=False)
        text = form.format(*(s.text if s.precedence >= w else f"({s.text})" for s, w in parts))
        if len(text) > MAX_TEXT_LENGTH:
            raise ParcError(
                f"Written out, the function is over {MAX_TEXT_LENGTH:,} characters long."
            )
        return _Symbol(text, binding)

    def __getattr__(self, name: str) -> Any:
        """Serve NumPy, which applies a function to an array of objects by calling their method."""
        if not isinstance(function := getattr(np, name, None), np.ufunc):
            raise AttributeError(name)
        return lambda *others: function(self, *others)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a variable")

    def _apply(self, function: np.ufunc, *others: Any) -> Any:
        return function(self, *others)

    def _apply_reflected(self, function: np.ufunc, other: Any) -> Any:
        return function(other, self)

    __add__, __radd__ = partialmethod(_apply, np.add), partialmethod(_apply_reflected, np.add)
    __sub__, __rsub__ = (
        partialmethod(_apply, np.subtract),
        partialmethod(_apply_reflected, np.subtract),
    )
    __mul__, __rmul__ = (
        partialmethod(_apply, np.multiply),
        partialmethod(_apply_reflected, np.multiply),
    )
    __truediv__, __rtruediv__ = (
        partialmethod(_apply, np.divide),
        partialmethod(_apply_reflected, np.divide),
    )
    __pow__, __rpow__ = partialmethod(_apply, np.power), partialmethod(_apply_reflected, np.power)
    __neg__, __pos__ = partialmethod(_apply, np.negative), partialmethod(_apply, np.positive)
    __abs__, __mod__ = partialmethod(_apply, np.absolute), partialmethod(_apply, np.remainder)
    __eq__ = partialmethod(_apply, np.equal)


def _to_symbol(value: Any) -> _Symbol:
    if isinstance(value, _Symbol):
        return value
    return _Symbol(format_value(float(value)), _PRODUCT if value < 0 else _ATOM)


def get_required_arguments(function: Callable[..., Any]) -> list[str]:
    """Return the names of the arguments that have no default."""
    given = inspect.signature(function).parameters.values()
    return [each.name for each in given if each.default is each.empty]


def trace_function(
    function: Callable[..., Any], names: Sequence[str], *, is_flow: bool
) -> list[str]:
    """Return the equations of a function of the variables and then the parameter."""
    try:
        results = function(*map(_Symbol, names))
        sides = [_to_symbol(each).text for each in np.array(results, object).ravel()]
    except (TypeError, AttributeError) as error:
        raise ParcError(
            f"The function cannot be written as equations: {error}. It must take each variable and "
            "then the parameter, and use arithmetic and NumPy's functions: np.exp and not "
            "math.exp, and abs, np.maximum or np.heaviside in place of if."
        ) from error
    if len(sides) != len(names) - 1:
        raise ParcError(f"The function must return a value for each of {', '.join(names[:-1])}.")
    left = "{}' = {}" if is_flow else "{}[n+1] = {}"
    return [left.format(*each) for each in zip(names, sides, strict=False)]
