"""The Python within a formula, such as `np.log(x + 1)`, as a tree of the few things that it may do.

The tree is walked here, and nothing is ever compiled or given to `eval`. So a formula from a
stranger's file can do no more than arithmetic on the data's columns.
"""

import ast
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from seqppl.data.formulas._basis import Basis, module_of
from seqppl.data.formulas._functions import (
    ARITHMETIC,
    BASES,
    CONSTANTS,
    ELEMENTWISE,
    LOGIC,
    TREATMENTS,
)
from seqppl.data.formulas._levels import Text
from seqppl.runtime._arguments import counted

_DEEPEST = 50


class Variable(NamedTuple):
    name: str


class Operation(NamedTuple):
    """`function` is the name of one of NumPy's."""

    function: str
    arguments: tuple


class Call(NamedTuple):
    """A basis, not yet learned, of its `argument`. `text` is the call as it was written."""

    text: str
    basis: Basis
    argument: Any


Expression = Variable | Operation | Call | float | str


def column_name(node: ast.Name) -> str:
    """Backticks let a name hold spaces and the like."""
    return node.id.strip("`")


def checked(node: ast.expr, depth: int = 0) -> Expression:
    """The expression that a syntax tree stands for, or else a ValueError."""
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")

    def operation(function: str, *arguments: ast.expr) -> Operation:
        return Operation(function, tuple(_single(x, depth + 1) for x in arguments))

    operators = ARITHMETIC | LOGIC
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    match node:
        case ast.Name() if not node.id.startswith("__"):
            return Variable(column_name(node))
        case ast.Constant(value=str(text)):
            return text
        case ast.Constant(value=int(number) | float(number)):
            return float(number)
        case ast.Attribute() if ast.unparse(node) in CONSTANTS:
            return CONSTANTS[ast.unparse(node)]
        case ast.UnaryOp() if type(node.op) in operators:
            return operation(operators[type(node.op)], node.operand)
        case ast.BinOp() if type(node.op) in operators:
            return operation(operators[type(node.op)], node.left, node.right)
        case ast.Compare(ops=[test], comparators=[right]) if type(test) in operators:
            return operation(operators[type(test)], node.left, right)
        case ast.Call() if name in BASES:
            return _call(node, BASES[name], depth)
        case ast.Call(args=[inner], keywords=[]) if name == "I":
            return _single(inner, depth + 1)
        case ast.Call() if (name := name.removeprefix("np.")) in ELEMENTWISE:
            if node.keywords or len(node.args) != ELEMENTWISE[name]:
                takes = counted(ELEMENTWISE[name], "argument")
                raise ValueError(f"in {_shown(node)}, {name} takes {takes}")
            return operation(name, *node.args)
        case ast.Call():
            known = ", ".join(["I", *BASES, *ELEMENTWISE])
            raise ValueError(f"{_shown(node)} is not allowed. The functions are {known}")
    advice = " Put backticks around the name of a column." * isinstance(node, ast.Attribute)
    raise ValueError(f"{_shown(node)} is not allowed.{advice}".removesuffix("."))


def _shown(node: ast.expr) -> str:
    return f"{ast.unparse(node):.80}"


def _single(node: ast.expr, depth: int) -> Expression:
    found = checked(node, depth)
    if isinstance(found, Call) and not found.basis.is_one_column:
        raise ValueError(f"{found.text} has several columns, so it must stand alone in its term")
    return found


def _call(node: ast.Call, kind: type[Basis], depth: int) -> Call:
    text = ast.unparse(node)
    try:
        if not node.args:
            raise ValueError("it needs a variable")
        options = {x.arg or "**": _option(x.value, depth + 1) for x in node.keywords}
        known = [name for name in inspect.signature(kind).parameters if name != "state"]
        for name in options.keys() - set(known):
            raise ValueError(f"it takes {', '.join(known) or 'one variable'}, and no {name}")
        arguments = [_option(x, depth + 1) for x in node.args[1:]]
        inspect.signature(kind).bind(*arguments, **options)
        basis = kind(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"in {text:.80}, {error}") from None
    return Call(text, basis, _single(node.args[0], depth + 1))


def _option(node: ast.expr, depth: int) -> Any:
    """A setting of a basis: a constant, a list of them, or arithmetic such as `2 * np.pi`."""
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str()):
            return node.value
        case ast.List() | ast.Tuple() if depth <= _DEEPEST:
            return tuple(_option(x, depth + 1) for x in node.elts)
        case ast.Call() if ast.unparse(node.func) in TREATMENTS and depth <= _DEEPEST:
            given = [*node.args, *(x.value for x in node.keywords)]
            return _option(given[0], depth + 1) if given else None
    if variables_of(expression := checked(node, depth)) or any(calls_in(expression)):
        raise ValueError(f"{_shown(node)} must be written out as a number, text or a list")
    return float(evaluated(expression, {}, {}))


def variables_of(expression: Expression) -> tuple[str, ...]:
    return tuple(dict.fromkeys(x.name for x in _walk(expression) if isinstance(x, Variable)))


def calls_in(expression: Expression) -> Iterator[Call]:
    """From the inside out."""
    return (x for x in _walk(expression) if isinstance(x, Call))


def _walk(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Call):
        yield from _walk(expression.argument)
    for argument in expression.arguments if isinstance(expression, Operation) else ():
        yield from _walk(argument)
    yield expression


def evaluated(expression: Expression, values: Mapping[str, Any], bases: Mapping[str, Basis]) -> Any:
    """Numbers `[N]`, `Text`, a constant or, for a basis of several columns, `[N, C]`.

    `bases` has the learned basis of each call, by its text.
    """
    if isinstance(expression, Variable):
        return values[expression.name]
    if isinstance(expression, Call):
        with np.errstate(all="ignore"):
            columns = bases[expression.text].columns(argument_of(expression, values, bases))
        return columns[:, 0] if expression.basis.is_one_column else columns
    if not isinstance(expression, Operation):
        return expression
    function, arguments = expression
    found = [evaluated(x, values, bases) for x in arguments]
    if function in ("equal", "not_equal") and {type(x) for x in found} == {Text, str}:
        text, level = found if isinstance(found[0], Text) else found[::-1]
        return text.recoded([(x == level) == (function == "equal") for x in text.levels])
    _require_numbers(arguments, found)
    xp = module_of(*found)
    with np.errstate(all="ignore"):
        result = getattr(xp, function)(*found)
    if function in LOGIC.values():
        return xp.where(xp.isnan(found[0]) | xp.isnan(found[1]), np.nan, result)
    return result


def argument_of(call: Call, values: Mapping[str, Any], bases: Mapping[str, Basis]) -> Any:
    """What the call's basis is given."""
    x = evaluated(call.argument, values, bases)
    if not call.basis.reads_levels:
        _require_numbers([call.argument], [x])
    return x


def _require_numbers(expressions: Any, values: list[Any]) -> None:
    for expression, x in zip(expressions, values, strict=True):
        if isinstance(x, Text | str):
            raise ValueError(f"{getattr(expression, 'name', x)!r} is text, where a number belongs")
