"""Everything that an equation can do."""
# MERGED DOCSTRING: Formulas as a straight list of operations, and functions that carry them out.
# MERGED DOCSTRING: No text of a user's gets this far. A list holds only numbers, operations from `OPERATIONS` and
# MERGED DOCSTRING: names that it has made itself, so that is all that its functions can hold.

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """A function of one or two numbers."""

    scalar_function: Callable[..., float]
    array_function: Callable[..., Any]
    partial_derivatives: tuple[str, ...]
    """Its derivative in each argument, written in the arguments a and b and the result v.

    A root's stays finite at 0, so that a product such as x·√|x| has its slope of 0 there.
    """


_ARITHMETIC = {
    "add": Operation(operator.add, np.add, ("1", "1")),
    "subtract": Operation(operator.sub, np.subtract, ("1", "-1")),
    "multiply": Operation(operator.mul, np.multiply, ("b", "a")),
    "divide": Operation(operator.truediv, np.divide, ("1/b", "-v/b")),
    "power": Operation(math.pow, np.power, ("b*(a + 1e-300)^(b - 1)", "v*log(a)")),
}
FUNCTIONS = {
    "sin": Operation(math.sin, np.sin, ("cos(a)",)),
    "cos": Operation(math.cos, np.cos, ("-sin(a)",)),
    "tan": Operation(math.tan, np.tan, ("1 + v^2",)),
    "asin": Operation(math.asin, np.arcsin, ("1/sqrt(1 - a^2)",)),
    "acos": Operation(math.acos, np.arccos, ("-1/sqrt(1 - a^2)",)),
    "atan": Operation(math.atan, np.arctan, ("1/(1 + a^2)",)),
    "atan2": Operation(math.atan2, np.arctan2, ("b/(a^2 + b^2)", "-a/(a^2 + b^2)")),
    "sinh": Operation(math.sinh, np.sinh, ("cosh(a)",)),
    "cosh": Operation(math.cosh, np.cosh, ("sinh(a)",)),
    "tanh": Operation(math.tanh, np.tanh, ("1 - v^2",)),
    "exp": Operation(math.exp, np.exp, ("v",)),
    "log": Operation(math.log, np.log, ("1/a",)),
    "log10": Operation(math.log10, np.log10, ("1/(a*log(10))",)),
    "sqrt": Operation(math.sqrt, np.sqrt, ("0.5/(v + 1e-150)",)),
    "abs": Operation(math.fabs, np.absolute, ("sign(a)",)),
    "sign": Operation(lambda a: math.copysign(a != 0, a), np.sign, ("0",)),
    "step": Operation(lambda a: float(a >= 0), lambda a: np.heaviside(a, 1), ("0",)),
    "min": Operation(min, np.minimum, ("step(b - a)", "1 - step(b - a)")),
    "max": Operation(max, np.maximum, ("step(a - b)", "1 - step(a - b)")),
    "mod": Operation(operator.mod, np.remainder, ("1", "(v - a)/b")),
}
OPERATIONS = _ARITHMETIC | FUNCTIONS
FUNCTION_ALIASES = {
    "ln": "log",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "heaviside": "step",
}
NAMED_CONSTANTS = {"pi": math.pi, "π": math.pi}

Operand = float | str
"""A number, or the name of an input or of an earlier result."""
Instruction = tuple[str, tuple[Operand, ...]]
"""An operation and its arguments."""

_AST_OPERATORS = {"add": ast.Add, "subtract": ast.Sub, "multiply": ast.Mult, "divide": ast.Div}
_MAX_UNROLLED_POWER = 8
"""Whole powers up to this are quicker as products."""


@dataclass(frozen=True, eq=False)
class Program:
    """A function from some numbers to some others."""

    inputs: tuple[str, ...]
    instructions: Mapping[str, Instruction]
    """In order, by the name of the result."""
    outputs: tuple[Operand, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return Program, (self.inputs, self.instructions, self.outputs)

    def __call__(self, *values: float) -> Sequence[float]:
        """Work them out for single numbers. What overflows or is undefined is inf or NaN."""
        try:
            return self._scalar_function(*values)
        except ArithmeticError, ValueError:
            with np.errstate(all="ignore"):
                return [float(each) for each in self.array_function(*np.array(values))]

    @cached_property
    def array_function(self) -> Callable[..., Sequence[Any]]:
        """The function for arrays that broadcast. A constant output stays a number."""
        return FunctionType(self._code, {k: each.array_function for k, each in OPERATIONS.items()})

    @cached_property
    def _scalar_function(self) -> Callable[..., Sequence[float]]:
        return FunctionType(self._code, {k: each.scalar_function for k, each in OPERATIONS.items()})

    @cached_property
    def _code(self) -> CodeType:
        def read(value: Operand) -> ast.expr:
            return ast.Name(value, ast.Load()) if isinstance(value, str) else ast.Constant(value)

        def work(operation: str, given: tuple[Operand, ...]) -> ast.expr:
            if operation in _AST_OPERATORS:
                return ast.BinOp(read(given[0]), _AST_OPERATORS[operation](), read(given[1]))
            return ast.Call(read(operation), list(map(read, given)), [])

        module = ast.parse("def formulas(): pass")
        function: Any = module.body[0]
        function.args.args = [ast.arg(each) for each in self.inputs]
        function.body = [
            *(
                ast.Assign([ast.Name(k, ast.Store())], work(*s))
                for k, s in self.instructions.items()
            ),
            ast.Return(ast.Tuple(list(map(read, self.outputs)), ast.Load())),
        ]
        whole = compile(ast.fix_missing_locations(module), "<formulas>", "exec")
        return next(each for each in whole.co_consts if isinstance(each, CodeType))


class Tape:
    """Formulas while they are being written. Nothing is written twice."""

    def __init__(self, inputs: int) -> None:
        self.inputs = tuple(f"in{index}" for index in range(inputs))
        self._result_names: dict[Instruction, str] = {}

    def __len__(self) -> int:
        return len(self._result_names)

    def apply(self, operation: str, *given: Operand) -> Operand:
        """Return the result of an operation: at once, if that needs no input."""
        if not any(isinstance(each, str) for each in given):
            with np.errstate(all="ignore"):
                return float(OPERATIONS[operation].array_function(*given))
        match operation, *given:
            case ("multiply", 0, _) | ("multiply", _, 0):
                return 0.0
            case ("add", 0, same) | ("add" | "subtract", same, 0) | ("multiply", 1, same):
                return same
            case "multiply" | "divide" | "power", same, 1:
                return same
            case "power", base, float(count) if count in range(2, _MAX_UNROLLED_POWER + 1):
                return self.apply("multiply", self.apply("power", base, count - 1), base)
        return self._result_names.setdefault((operation, given), f"v{len(self)}")

    def inline_program(self, formulas: Program, given: Sequence[Operand]) -> list[Operand]:
        """Write other formulas here, with `given` as their inputs, and return their outputs."""
        values: dict[Operand, Operand] = dict(zip(formulas.inputs, given, strict=True))
        for name, (operation, arguments) in formulas.instructions.items():
            values[name] = self.apply(operation, *(values.get(each, each) for each in arguments))
        return [values.get(each, each) for each in formulas.outputs]

    def build_program(self, outputs: Sequence[Operand]) -> Program:
        """Return the formulas for these results, without any step that they do not need."""
        needed, steps = set(outputs), {}
        for step, name in reversed(self._result_names.items()):
            if name in needed:
                steps[name] = step
                needed.update(step[1])
        return Program(self.inputs, dict(reversed(steps.items())), tuple(outputs))
