"""The parser for every number that is typed into a box or a URL.

A comma may be a decimal mark, a thousands separator or a list separator. Text that has two such
readings is refused, with a message that shows how to write each.
"""

import math
import re

from parc_dash.exceptions import ParcError

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_LEADING_ZERO = re.compile(r"0\d")
_MAX_LENGTH = 400
"""Longer text is refused unmatched, which bounds the backtracking of `_NUMBER`."""


class AmbiguousNumberError(ParcError):
    """The text has two readings with different values."""


def parse_number(text: str, name: str, *, integer: bool = False) -> float:
    """Return the finite number in `text`, whose decimal mark may be a point or a comma.

    `name` is the subject of the error message. Where an `integer` is expected, the point in `2.000`
    is as ambiguous as the comma in `2,000`; the caller checks that the result is an integer.
    """
    normalized = _normalize(text)
    if (match := _THOUSANDS.fullmatch(normalized)) and (match[1] == "," or integer):
        thousands, decimal = normalized.replace(match[1], ""), normalized.replace(",", ".")
        raise AmbiguousNumberError(
            f"{name} is ambiguous: “{normalized}” could mean {thousands} or {float(decimal):g}. "
            "Type one of those."
        )
    is_number = len(normalized) <= _MAX_LENGTH and _NUMBER.fullmatch(normalized)
    if not is_number or not math.isfinite(value := float(normalized.replace(",", "."))):
        raise ParcError(f"{name} must be a number, not “{text.strip()[:40]}”.")
    return value


def parse_number_list(text: str, name: str, *, allow_single: bool = True) -> list[float]:
    """Return the numbers in `text`, separated by semicolons, commas or whitespace.

    In a list with a semicolon, `2,2` has a decimal comma. Elsewhere it could also be two numbers
    and is refused, unless it is the whole text and `allow_single` is false. `name` is the subject
    of the error message about one number.
    """
    words = _normalize(text).replace(";", " ").split()
    tokens = [token for word in words if (token := word.rstrip(","))]
    must_split = len(tokens) == 1 and not allow_single
    values = []
    for token in tokens:
        parts = token.split(",")
        if len(parts) == 2 and _NUMBER.fullmatch(token[:_MAX_LENGTH]) and not must_split:
            if ";" not in text:
                raise AmbiguousNumberError(
                    f"{name} is ambiguous: “{token[:40]}” could be one number or two. Use a "
                    "decimal point, and separate numbers with a comma and a space."
                )
            parts = [token]
        elif any(_LEADING_ZERO.match(part) for part in parts[1:]):  # as in 1,000,000
            raise AmbiguousNumberError(
                f"{name} is ambiguous: “{token[:40]}” could be one number or several. Leave out "
                "thousands separators, and use a decimal point."
            )
        values += [parse_number(part, name) for part in parts if part]
    return values


def _normalize(text: str) -> str:
    return text.strip().replace("−", "-")
