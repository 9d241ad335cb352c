"""Reading the right side of an equation, by recursive descent."""
# MERGED DOCSTRING: Reading a set of equations: which names are variables, and what each stands for.

import math
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from parc_dash.exceptions import ParcError
from parc_dash.systems.definition import NAME_PATTERN, SUPERSCRIPT_DIGITS, SystemDefinition
from parc_dash.systems.tape import (
    FUNCTION_ALIASES,
    FUNCTIONS,
    NAMED_CONSTANTS,
    Operand,
    Program,
    Tape,
)

_MAX_DEPTH, _MAX_EXPONENT = 40, 100
_TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)"
    rf"|(?P<name>{NAME_PATTERN})(?:\[ *n *\])?|(?P<raised>[{SUPERSCRIPT_DIGITS}]+)|\*\*|\S"
)
_SYMBOL_ALIASES = {"**": "^", "−": "-", "–": "-", "·": "*", "⋅": "*", "×": "*"}
_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_SYMBOL_HINTS = {
    "": "The line ends too soon.",
    ")": "This bracket closes nothing, or a value is missing before it.",
    ",": "Write a decimal point, and give each equation its own line.",
    "=": "Give each equation its own line.",
    "[": "Use round brackets. For an earlier step, add a variable such as y[n+1] = x.",
    "'": "A rate cannot stand on the right side. Put its own right side in its place.",
    "|": "Write abs(x) for |x|.",
    ".": "Write a function by its name alone, such as sin(x).",
}
_CONTEXT_LENGTH = 50
"""Characters on each side of a mistake."""


class SourceLine(NamedTuple):
    """Some typed text, and what messages call it."""

    title: str
    text: str

    def make_error(self, column: int, hint: str) -> ParcError:
        """Return an error that points at a place in the text."""
        start = max(0, column - _CONTEXT_LENGTH)
        shown = re.sub(r"\s", " ", self.text[start : column + _CONTEXT_LENGTH])
        return ParcError(f"{self.title}: {hint}\n  {shown}\n  {' ' * (column - start)}^")


class Token(NamedTuple):
    """A number, a name or a sign. The empty one ends the line."""

    kind: str
    text: str
    column: int


NameResolver = Callable[[Token, int], Operand]
"""Returns what a name stands for, given how deeply it is nested."""


def parse_expression(
    line: SourceLine, start: int, tape: Tape, resolve: NameResolver, depth: int = 0
) -> Operand:
    """Write on the tape what the line says from the column `start` on, and return the result."""
    reader = _ExpressionParser(line, start, tape, resolve)
    value = reader.parse_sum(depth)
    reader.expect("")
    return value


class _ExpressionParser:
    def __init__(self, line: SourceLine, start: int, tape: Tape, resolve: NameResolver) -> None:
        self.line, self.tape, self.resolve = line, tape, resolve
        tokens = [
            Token(m.lastgroup or "sign", _SYMBOL_ALIASES.get(m[0], m[m.lastgroup or 0]), m.start())
            for m in _TOKEN_PATTERN.finditer(line.text, start)
        ]
        self.remaining = [Token("sign", "", len(line.text)), *reversed(tokens)]

    def parse_sum(self, depth: int) -> Operand:
        value = self.parse_product(depth)
        while sign := self.accept("+", "-"):
            value = self.apply(sign, _OPERATORS[sign.text], value, self.parse_product(depth))
        return value

    def parse_product(self, depth: int) -> Operand:
        value = self.parse_factor(depth)
        while sign := self.accept("*", "/"):
            value = self.apply(sign, _OPERATORS[sign.text], value, self.parse_factor(depth))
        return value

    def parse_factor(self, depth: int) -> Operand:
        if depth > _MAX_DEPTH:
            raise self.make_error(
                self.remaining[-1], f"This is nested more than {_MAX_DEPTH} deep."
            )
        if sign := self.accept("+", "-"):
            return self.apply(
                sign, "multiply", float(f"{sign.text}1"), self.parse_factor(depth + 1)
            )
        base = self.parse_atom(depth)
        if sign := self.accept("^"):
            exponent = self.parse_factor(depth + 1)
        elif (sign := self.remaining[-1]).kind == "raised":
            exponent = float(
                "".join(str(SUPERSCRIPT_DIGITS.index(each)) for each in self.remaining.pop().text)
            )
        else:
            return base
        if isinstance(base, str) and isinstance(exponent, float) and abs(exponent) > _MAX_EXPONENT:
            raise self.make_error(sign, f"The highest power is {_MAX_EXPONENT}.")
        return self.apply(sign, "power", base, exponent)

    def parse_atom(self, depth: int) -> Operand:
        token = self.remaining.pop()
        if token.kind == "number":
            return self.apply(token, "add", 0.0, float(token.text.replace("−", "-")))
        if token.kind == "name":
            function = FUNCTION_ALIASES.get(token.text.lower(), token.text.lower())
            if function in FUNCTIONS and self.accept("("):
                return self.parse_call(token, function, depth)
            return self.parse_name(token, depth)
        if token.text != "(":
            raise self.make_error(
                token, _SYMBOL_HINTS.get(token.text, "A number or a name must come here.")
            )
        value = self.parse_sum(depth + 1)
        self.expect(")", token)
        return value

    def parse_name(self, token: Token, depth: int) -> Operand:
        try:
            return self.resolve(token, depth)
        except ParcError:
            if self.remaining[-1].text == ".":
                raise self.make_error(token, _SYMBOL_HINTS["."]) from None
            if self.remaining[-1].text != "(":
                raise
        close = "".join(f"Is it {k}? " for k in get_close_matches(token.text, FUNCTIONS, 1))
        hint = f"{close}The functions are {', '.join(FUNCTIONS)}."
        raise self.make_error(token, f"“{token.text}” is no function. {hint}")

    def parse_call(self, token: Token, function: str, depth: int) -> Operand:
        given, count = [self.parse_sum(depth + 1)], len(FUNCTIONS[function].partial_derivatives)
        while self.accept(","):
            given.append(self.parse_sum(depth + 1))
        self.expect(")", token)
        if len(given) != count:
            raise self.make_error(token, f"{function} takes {count} value{'s' * (count > 1)}.")
        return self.apply(token, function, *given)

    def accept(self, *signs: str) -> Token | None:
        return self.remaining.pop() if self.remaining[-1].text in signs else None

    def expect(self, sign: str, opening: Token | None = None) -> None:
        if self.accept(sign):
            return
        token = self.remaining[-1]
        if opening and not token.text:
            raise self.make_error(opening, "This bracket is never closed.")
        if token.kind in ("number", "name") or token.text == "(":
            raise self.make_error(token, "A * is missing here. If this is a unit, leave it out.")
        raise self.make_error(
            token, _SYMBOL_HINTS.get(token.text, "The signs are + - * / ^ and brackets.")
        )

    def apply(self, token: Token, operation: str, *given: Operand) -> Operand:
        value = self.tape.apply(operation, *given)
        by_zero = operation == "divide" and given[1] == 0
        if by_zero or (isinstance(value, float) and not math.isfinite(value)):
            raise self.make_error(token, "This gives no finite number.")
        return value

    def make_error(self, token: Token, hint: str) -> ParcError:
        return self.line.make_error(token.column, hint)


_MAX_VARIABLES, _MAX_OPERATIONS = 20, 1000
_LEFT_SIDE_PATTERN = re.compile(
    rf"\s*(?:d(?P<rate>{NAME_PATTERN}) */ *dt|(?P<name>{NAME_PATTERN})"
    r"(?: *(?P<prime>['’′])| *(?P<next>\[ *n *\+ *1 *\]))?)\s*="
)
_EQUATION_SYNTAX_HINT = (
    "Start it with x' = for a flow, with x[n+1] = for a map, or with a = to name a term."
)
_LEFT_SIDE_HINTS = {
    "[^=]*['’′]{2}": "Write a second derivative as two equations: x' = v, and v' = the right side.",
    "[^=]*(['’′]|/ *dt)": "The rate must stand alone. Divide the right side by any factor.",
    r"\w+ *\(": "Name a term without its arguments: m = and not m(V) =. Then use it as m.",
    "": _EQUATION_SYNTAX_HINT,
}
_EXPLICIT_TIME_HINT = (
    "Time cannot appear. For a drive cos(w*t), use a variable c with c' = c*(1 - c^2 - s^2) - w*s "
    "and s' = s*(1 - c^2 - s^2) + w*c."
)


class ParsedEquations(NamedTuple):
    """What a set of equations says."""

    variables: tuple[str, ...]
    is_flow: bool
    rule: Program
    """Takes the variables and then ε, and returns a flow's rates or a map's next state."""


class _RightSide(NamedTuple):
    line: SourceLine
    start: int


def parse_equations(definition: SystemDefinition) -> ParsedEquations:
    """Parse the equations, or point at the first mistake in them."""
    terms = {
        name: _RightSide(SourceLine(f"The constant {name}", f"{name} = {value}"), len(name) + 3)
        for name, value in definition.constants.items()
    }
    if definition.parameter in terms:
        raise ParcError(f"{definition.parameter} is the parameter, so it cannot be a constant too.")
    changes: dict[str, _RightSide] = {}
    is_map = False
    for line in _number_lines(definition.equations):
        if not (left := _LEFT_SIDE_PATTERN.match(line.text)):
            raise line.make_error(
                0, next(v for k, v in _LEFT_SIDE_HINTS.items() if re.match(k, line.text))
            )
        name = left["rate"] or left["name"]
        if name == definition.parameter:
            raise line.make_error(0, f"{name} is the parameter, so it cannot have an equation.")
        if name in terms or name in changes:
            raise line.make_error(0, f"{name} is defined twice.")
        changing = left["rate"] or left["prime"] or left["next"]
        if changing and changes and is_map != bool(left["next"]):
            raise line.make_error(0, "A system is a flow, with x' =, or a map, but not both.")
        is_map |= bool(left["next"])
        (changes if changing else terms)[name] = _RightSide(line, left.end())
    if not 0 < len(changes) <= _MAX_VARIABLES:
        raise ParcError(
            f"Give equations for 1 to {_MAX_VARIABLES} variables. {_EQUATION_SYNTAX_HINT}"
        )
    rule = _Scope(definition, changes, terms).build_program()
    if idle := [each for each in definition.start if each not in changes]:
        raise ParcError(f"{idle[0]} has a start but no equation.")
    if unset := [each for each in changes if each not in definition.start]:
        raise ParcError(f"Give a start for {', '.join(unset)}.")
    used = {*rule.outputs, *(each for _, given in rule.instructions.values() for each in given)}
    if rule.inputs[-1] not in used:
        raise ParcError(f"The parameter {definition.parameter} has no effect on the equations.")
    return ParsedEquations(tuple(changes), not is_map, rule)


def _number_lines(equations: Iterable[str]) -> list[SourceLine]:
    texts = filter(None, (each.partition("#")[0].strip() for each in equations))
    return [SourceLine(f"Equation {number}", text) for number, text in enumerate(texts, start=1)]


class _Scope:
    """Writes each named term when it is first used, so that they may come in any order."""

    def __init__(
        self,
        definition: SystemDefinition,
        changes: Mapping[str, _RightSide],
        terms: Mapping[str, _RightSide],
    ) -> None:
        self.initial_state, self.equations, self.terms = definition.start, changes, terms
        self.tape = Tape(len(changes) + 1)
        own = [*changes, definition.parameter]
        self.values: dict[str, Operand] = {
            k: v for k, v in NAMED_CONSTANTS.items() if k not in terms
        }
        self.values |= dict(zip(own, self.tape.inputs, strict=True))
        self.visited: set[str] = set()

    def build_program(self) -> Program:
        results = [self.parse_right_side(each, 0) for each in self.equations.values()]
        for name in [each for each in self.terms if each not in self.values]:
            self.resolve_term(name, 0)  # a mistake in one that is not used is still a mistake
        if len(self.tape) > _MAX_OPERATIONS:
            raise ParcError(f"The equations have more than {_MAX_OPERATIONS:,} operations.")
        return self.tape.build_program(results)

    def parse_right_side(self, side: _RightSide, depth: int) -> Operand:
        def resolve(token: Token, depth: int) -> Operand:
            if (name := token.text) in self.values:
                return self.values[name]
            if name not in self.terms:
                raise side.line.make_error(token.column, self.describe_unknown_name(name))
            if name in self.visited:
                raise side.line.make_error(
                    token.column, f"{name} depends on itself. {_EQUATION_SYNTAX_HINT}"
                )
            return self.resolve_term(name, depth + 1)

        return parse_expression(*side, self.tape, resolve, depth)

    def resolve_term(self, name: str, depth: int) -> Operand:
        self.visited.add(name)
        self.values[name] = self.parse_right_side(self.terms[name], depth)
        return self.values[name]

    def describe_unknown_name(self, name: str) -> str:
        names = sorted({*self.values, *self.terms}, key=len, reverse=True)
        parts = re.findall("|".join(map(re.escape, names)), name)
        alike = [each for each in names if each.lower() == name.lower()]
        if name in self.initial_state:
            return f"The variable {name} has no equation."
        if "".join(parts) == name:
            return f"A * may be missing: is it {'*'.join(parts)}?"
        if name in FUNCTIONS:
            return f"A function needs brackets, as in {name}(x)."
        if name == "t":
            return _EXPLICIT_TIME_HINT
        if name == "e":
            return "Write exp(x) for e^x."
        guess = "".join(f" Is it {k}?" for k in alike[:1] or get_close_matches(name, names, 1))
        return f"“{name}” is not known.{guess} Give it a value as a constant, or an equation."
