"""From a formula's text to its terms. formulaic parses it, and evaluates none of it."""

import ast
import re
from functools import lru_cache
from typing import Any, NamedTuple

from seqppl.data.formulas._basis import Basis
from seqppl.data.formulas._expressions import Expression, Variable, calls_in, checked, variables_of

_LONGEST = 5000
_MOST_TERMS = 2000
_MOST_FACTORS = 6
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]+`""")


class Factor(NamedTuple):
    """One of the things that a term multiplies together."""

    text: str
    expression: Expression


class Parsed(NamedTuple):
    """The terms, with main effects before interactions. The model's own intercept is not one."""

    terms: tuple[tuple[Factor, ...], ...]
    variables: tuple[str, ...]


def is_formula(chosen: Any) -> bool:
    return isinstance(chosen, str) and "~" in chosen


def penalised_calls(formula: str) -> list[str]:
    """The formula's smooths and random effects, as they are written."""
    calls = (
        x for term in parsed(formula).terms for each in term for x in calls_in(each.expression)
    )
    return [x.text for x in calls if type(x.basis).penalty is not Basis.penalty]


@lru_cache(256)
def parsed(formula: str) -> Parsed:
    """Refuses whatever is not plain arithmetic on columns, or would take long to expand."""
    from formulaic.errors import FormulaicError

    try:
        terms = _terms(formula)
    except (FormulaicError, SyntaxError, ValueError, ArithmeticError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot read the formula {formula!r:.120}: {reason.rstrip('.')}."
        ) from None
    names = (name for term in terms for x in term for name in variables_of(x.expression))
    return Parsed(terms, tuple(dict.fromkeys(names)))


def _terms(formula: str) -> tuple[tuple[Factor, ...], ...]:
    from formulaic import Formula
    from formulaic.parser import DefaultFormulaParser

    if len(formula) > _LONGEST:
        raise ValueError(f"it has more than {_LONGEST:,} characters")
    if not formula.lstrip().startswith("~"):
        raise ValueError('it must begin with "~", as the model knows what it explains')
    if not formula.strip("~ "):
        raise ValueError('it has no terms. "~ 1" is the formula for none')
    text, quoted = _without_quotes(formula)
    try:
        _most_terms(DefaultFormulaParser().get_ast(text))
    except (AttributeError, MemoryError):  # As formulaic fails on "(]", and Python on deep nests.
        raise ValueError("its brackets do not match, or are nested too deeply") from None
    terms: Any = [term.factors for term in Formula(text)]
    if not terms or [x.expr for x in terms[0]] != ["1"]:
        raise ValueError("the model has an intercept of its own, which a formula cannot remove")
    if max(map(len, terms)) > _MOST_FACTORS:
        raise ValueError(f"a term multiplies more than {_MOST_FACTORS} factors")
    factors = {x: _factor(x, quoted) for term in terms[1:] for x in term}
    return tuple(tuple(map(factors.__getitem__, term)) for term in terms[1:])


def _without_quotes(formula: str) -> tuple[str, dict[str, str]]:
    """With a plain name in the place of each quoted one, and of each string."""
    stem, names = "quoted", dict[str, str]()
    while stem in formula:
        stem += "_"

    def replaced(match: re.Match) -> str:
        return names.setdefault(match[0], f"{stem}{len(names)}")

    text = _QUOTED.sub(replaced, formula)
    return text, {name: original for original, name in names.items()}


def _most_terms(node: Any) -> int:
    """A bound on how many terms a node expands to, which is found before they are listed."""
    if not hasattr(node, "operator"):
        return 1
    symbol, sizes = node.operator.symbol, [_most_terms(x) for x in node.args]
    if symbol in ("|", ".") or (symbol == "~" and len(sizes) > 1):
        raise ValueError(f"{symbol!r} has no meaning here")
    if symbol in ("**", "^"):
        power = str(getattr(node.args[1], "token", ""))
        if not power.isdecimal() or not 1 <= int(power) <= _MOST_FACTORS:
            raise ValueError(f"a power of terms is a whole number from 1 to {_MOST_FACTORS}")
        if not hasattr(node.args[0], "operator"):
            raise ValueError(f"{symbol} crosses terms. For the power of a variable, use I(x**2)")
        size = sizes[0] ** int(power)
    elif symbol in (":", "*"):
        size = sizes[0] * sizes[1] + sum(sizes) * (symbol == "*")
    else:
        size = sum(sizes)
    if size > _MOST_TERMS:
        raise ValueError(f"it expands to more than {_MOST_TERMS:,} terms")
    return size


def _factor(factor: Any, quoted: dict[str, str]) -> Factor:
    text = quoted.get(factor.expr, factor.expr)
    if factor.eval_method.value == "lookup" and not text.startswith(("'", '"', "__")):
        return Factor(text.strip("`"), Variable(text.strip("`")))
    tree = _Unquoted(quoted).visit(ast.parse(factor.expr, mode="eval")).body
    expression = checked(tree)
    if not all(map(variables_of, [expression, *calls_in(expression)])):
        raise ValueError(f"{ast.unparse(tree):.80} names no column")
    return Factor(ast.unparse(tree), expression)


class _Unquoted(ast.NodeTransformer):
    """Puts back what `_without_quotes` took out."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted

    def visit_Name(self, node: ast.Name) -> ast.expr:
        text = self.quoted.get(node.id, node.id)
        return ast.Constant(text[1:-1]) if text[0] in "'\"" else ast.Name(text)
