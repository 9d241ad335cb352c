"""Settings that are declared once, for validation, controls, URLs, CLI options and docs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import MappingProxyType, NoneType
from typing import Any, Literal, Self, get_args, get_origin

import pydantic

from parc_dash.exceptions import ParcError


@dataclass(frozen=True)
class FieldSpec:
    """The description and the constraints of one setting."""

    key: str
    """Short name, used in URLs and element ids."""
    symbol: str
    """The mathematical symbol, or an empty string."""
    label: str
    meaning: str
    """The help text."""
    limits: tuple[float, float] | None = None
    """The inclusive range of valid values."""
    slider: tuple[float, float, float] | None = None
    """Low, high and step of the slider, if the setting has one."""
    choices: tuple[str, ...] = ()
    tuned: tuple[float, float] | None = None
    """The range that tuning searches, or None if the setting is not tuned."""
    is_integer: bool = False
    """Whether the field's type is `int`. `BaseConfig.get_field_specs` sets it."""

    @property
    def title(self) -> str:
        """The label, followed by the symbol."""
        return f"{self.label} {self.symbol}".strip()


def define_field(default: Any, *args: Any, **kwargs: Any) -> Any:
    """Declare a field of a `BaseConfig`. The other arguments are those of `FieldSpec`."""
    spec = FieldSpec(*args, **kwargs)
    low, high = spec.limits or (None, None)
    field = pydantic.Field(default, ge=low, le=high, description=spec.meaning)
    field.metadata.append(spec)
    return field


class BaseConfig(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Immutable, validated settings whose fields are declared with `define_field`."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise ParcError(" ".join(map(self._format_error, error.errors()))) from None

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _parse_auto(cls, value: object, info: pydantic.ValidationInfo) -> object:
        """Convert `auto` to None in an optional field, whose value is then chosen from the data."""
        is_optional = NoneType in get_args(cls.model_fields[str(info.field_name)].annotation)
        return None if is_optional and isinstance(value, str) and value == "auto" else value

    @classmethod
    @cache
    def get_field_specs(cls) -> Mapping[str, FieldSpec]:
        """Return the `FieldSpec` of each field, by field name."""
        specs = {}
        for name, field in cls.model_fields.items():
            spec = next(item for item in field.metadata if isinstance(item, FieldSpec))
            if get_origin(field.annotation) is Literal:
                spec = replace(spec, choices=get_args(field.annotation))
            is_integer = int in (field.annotation, *get_args(field.annotation))
            specs[name] = replace(spec, is_integer=is_integer)
        return MappingProxyType(specs)

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some values changed."""
        return type(self)(**dict(self) | changes)

    @classmethod
    def _format_error(cls, error: Mapping[str, Any]) -> str:
        name = str(error["loc"][0])
        spec = cls.get_field_specs().get(name)
        if spec is None:
            return f"There is no setting {name!r}; choose from {', '.join(cls.model_fields)}."
        if spec.limits:
            kind = "whole number" if spec.is_integer else "number"
            expected = "a {} from {:,.10g} to {:,.10g}".format(kind, *spec.limits)
            expected += ", or auto" * (NoneType in get_args(cls.model_fields[name].annotation))
        else:
            expected = "one of " + ", ".join(spec.choices or ("true", "false"))
        actual = str(error["input"])[:40]
        return f"{spec.title} ({name}) must be {expected}, not “{actual}”."


def format_value(value: object) -> str:
    """Return the shortest text that parses back to the setting's `value`."""
    text = "auto" if value is None else str(value)
    return text.lower().removesuffix(".0").replace("e-0", "e-")
