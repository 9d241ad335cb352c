"""New formulas from old: exact derivatives, and a step of integration."""
# MERGED DOCSTRING: Solving equations from a start, with a bounded amount of work.

import warnings
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Series, State
from parc_dash.systems.parser import SourceLine, parse_expression
from parc_dash.systems.tape import OPERATIONS, Operand, Program, Tape


def differentiate_program(formulas: Program) -> Program:
    """Turn (x, ε) ↦ f into (x, v, ε) ↦ (f, ∂f/∂x·v), by the chain rule."""
    count = len(formulas.outputs)
    tape = Tape(2 * count + 1)
    state, tangent = (*tape.inputs[:count], tape.inputs[-1]), tape.inputs[count:-1]
    values: dict[Operand, Operand] = dict(zip(formulas.inputs, state, strict=True))
    changes: dict[Operand, Operand] = dict(zip(formulas.inputs[:-1], tangent, strict=True))
    for name, (operation, arguments) in formulas.instructions.items():
        given = [values.get(each, each) for each in arguments]
        values[name], changes[name] = tape.apply(operation, *given), 0.0
        known = dict(zip("vab", [values[name], *given], strict=False))
        for argument, text in zip(
            arguments, OPERATIONS[operation].partial_derivatives, strict=True
        ):
            if change := changes.get(argument):
                part = tape.apply("multiply", _record_partial_derivative(text, known, tape), change)
                changes[name] = tape.apply("add", changes[name], part)
    results = [values.get(each, each) for each in formulas.outputs]
    return tape.build_program([*results, *(changes.get(each, 0.0) for each in formulas.outputs)])


def _record_partial_derivative(text: str, known: dict[str, Operand], tape: Tape) -> Operand:
    line = SourceLine("The derivative of the equations", text)
    return parse_expression(line, 0, tape, lambda token, _: known[token.text])


def build_rk4_step(rates: Program, step: float) -> Program:
    """Return one step of the classical Runge-Kutta method."""
    tape = Tape(len(rates.inputs))
    *state, parameter = tape.inputs

    def moved(points: list[Operand], by: float, slopes: list[Operand]) -> list[Operand]:
        shifts = (tape.apply("multiply", by, each) for each in slopes)
        return [tape.apply("add", *pair) for pair in zip(points, shifts, strict=True)]

    slopes: list[Operand] = [0.0] * len(state)
    total = slopes
    for share, weight in ((0, 1.0), (0.5, 2.0), (0.5, 2.0), (1, 1.0)):
        slopes = tape.inline_program(rates, [*moved([*state], share * step, slopes), parameter])
        total = moved(total, weight, slopes)
    return tape.build_program(moved([*state], step / 6, total))


class EvaluationLimitError(Exception):
    """An orbit has needed more work than it was allowed."""


def iterate_map(rule: Program, state: State, parameter: float, steps: int) -> Series:
    """Return a map's state and its next images."""
    rows: list[Sequence[float]] = [state.tolist()]
    for _ in range(steps):
        rows.append(rule(*rows[-1], parameter))
    return np.array(rows)


def integrate_flow(
    rule: Program, state: State, parameter: float, times: Array,
    tolerance: float, sizes: Array, allowed: Callable[[float], float],
) -> Series:  # fmt: skip
    """Return a flow's states at the times; NaN if it fails.

    The tolerance is relative to each variable's size. `allowed` gives the evaluations that it may
    take to reach a time.
    """
    calls, limit = count(), allowed(0)
    floor: Any = tolerance * sizes

    def rates(point: State, time: float) -> Sequence[float]:
        nonlocal limit
        if (done := next(calls)) > limit and done > (limit := allowed(time)):
            raise EvaluationLimitError
        return rule(*point.tolist(), parameter)

    with warnings.catch_warnings(action="ignore", category=scipy.integrate.ODEintWarning):
        values, report = scipy.integrate.odeint(
            rates, state, times, rtol=tolerance, atol=floor, mxstep=10**7,
            full_output=True,
        )  # fmt: skip
    return values if report["message"] == "Integration successful." else values * np.nan
