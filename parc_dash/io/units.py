"""Units: telling them from names, and converting between multiples of one."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from parc_dash.recording import Quantity

_PREFIXES = {
    "p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3,
    "K": 1e3, "M": 1e6, "Meg": 1e6, "G": 1e9,
}  # fmt: skip
_PREFIX_NAMES = {"nano": 1e-9, "micro": 1e-6, "milli": 1e-3, "kilo": 1e3}
_SYMBOLS = "s m g A K V W N T F H J S L l M Hz Pa bar Ω rad mol Nm eV Sa Vpp Vrms".split()  # noqa: SIM905
_UNIT_NAMES = {
    word: (size, base)
    for words, size, base in (
        ("sec second sekunde sekunden", 1, "s"), ("msec", 1e-3, "s"),
        ("usec μsec", 1e-6, "s"),
        ("min minute", 60, "s"), ("h hr hour", 3600, "s"), ("d day", 86_400, "s"),
        ("week", 604_800, "s"), ("yr year", 31_557_600, "s"), ("volt", 1, "V"),
        ("amp ampere", 1, "A"), ("ohm", 1, "Ω"), ("kohm", 1e3, "Ω"), ("hz hertz", 1, "Hz"),
        ("khz", 1e3, "Hz"), ("metre meter", 1, "m"), ("° deg degree", 1, "°"),
        ("°c degc celsius", 1, "°C"), ("°f degf", 1, "°F"), ("radian", 1, "rad"),
    )
    for word in words.split()
}  # fmt: skip
_UNCONVERTED_UNIT = re.compile(
    r"[-1%C]|rpm|db\w?|pp[mb]|psi|atm|torr|mmhg|in|ft|lbf?|a\.?u\.?|counts?|(μ|u)?(ε|strain)|%rh"
    r"|‰|per ?mil|ka|[km]yr|(cal )?([km]a|[km]?yrs?|years?) ?(bp|b2k)"
    r"|[dmyhs]+([-:/. ]+[dmyhsf]+)+",  # the last is a pattern for dates, as in hh:mm:ss
    re.IGNORECASE,
)
"""Units that are never converted."""
_BRACKETED = re.compile(r"(.*?)([\s_]*)[\[(]([^\[(]*)[\])]")
_SUFFIXED = re.compile(r"(.+?)(?:\s*/\s*| in )(.+)")


class Measure(NamedTuple):
    """A number with its unit, if that is known."""

    value: float
    unit: str = ""


def parse_quantity(title: str) -> Quantity:
    """Split a column's title into its name and its unit.

    >>> [tuple(quantity(each)) for each in ("Länge (mm)", "time/s", "V(out)")]
    [('Länge', 'mm'), ('time', 's'), ('V(out)', '')]
    """
    match = _BRACKETED.fullmatch(title.translate(str.maketrans("（）", "()")))
    if match and match[1] and ((match[2] and ":" not in match[3]) or is_unit(match[3])):
        return Quantity(match[1], match[3].strip())
    if (match := _SUFFIXED.fullmatch(title)) and is_unit(match[2]):
        return Quantity(match[1], match[2])
    return Quantity(title)


def is_unit(text: str) -> bool:
    """Tell whether `text` is a known unit, or a product or quotient of them."""
    factors = re.split(r"[/*·]", re.sub(r"\^?[-⁻]?[23²³]|\^?[-⁻][1¹]", "", text))
    return all(_parse_unit(each) or _UNCONVERTED_UNIT.fullmatch(each) for each in factors) or bool(
        _UNCONVERTED_UNIT.fullmatch(text)
    )


def to_base_unit(unit: str) -> Measure:
    """Return a unit as a multiple of one without a prefix."""
    first, slash, rest = unit.partition("/")
    size, base = _parse_unit(first) or (1, first)
    return Measure(size, base + slash + rest)


def get_seconds_per_unit(unit: str) -> float | None:
    """Return the length of a unit of time, or None for any other unit."""
    size, base = to_base_unit(unit)
    return size if base == "s" else None


def find_common_unit(units: Sequence[str]) -> tuple[str, list[float]] | None:
    """Return one unit for all and the factor that converts each to it, if there is one.

    >>> common_unit(["mV", "V"]), common_unit(["", "k"]), common_unit(["V", "A"])
    (('V', [0.001, 1]), ('', [1, 1000.0]), None)
    """
    if len(set(units)) == 1:
        return units[0], [1] * len(units)
    multiples = [to_base_unit(each) for each in units]
    bare = [unicodedata.normalize("NFKC", each) for each in units]
    if all(each in _PREFIXES or not each for each in bare):  # then m is milli and K is kilo
        multiples = [Measure(_PREFIXES.get(each, 1)) for each in bare]
    if len({each.unit for each in multiples}) > 1:
        return None
    if len(set(multiples)) == 1:
        return units[0], [1] * len(units)
    return multiples[0].unit, [each.value for each in multiples]


def _parse_unit(unit: str) -> tuple[float, str] | None:
    unit = unicodedata.normalize("NFKC", unit).replace(" ", "")
    if unit in _SYMBOLS:
        return 1, unit
    for prefix, size in _PREFIXES.items():
        if unit.startswith(prefix) and unit[len(prefix) :] in _SYMBOLS:
            return size, unit[len(prefix) :]
    word = unit.casefold() if len(unit) > 1 else unit
    for prefix, size in {"": 1, **_PREFIX_NAMES}.items():
        rest = word.removeprefix(prefix)
        if known := _UNIT_NAMES.get(rest) or (
            len(rest) > 2 and _UNIT_NAMES.get(rest.removesuffix("s"))
        ):
            return size * known[0], known[1]
    return None
