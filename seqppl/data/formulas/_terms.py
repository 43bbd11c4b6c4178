"""From a formula's terms to columns that are independent of each other and of the intercept."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, product
from typing import Any, NamedTuple

from jaxtyping import Float

from seqppl.data._design import Penalty, Term
from seqppl.data.formulas._basis import Basis, module_of
from seqppl.data.formulas._expressions import Call, variables_of
from seqppl.data.formulas._parsing import Factor

MOST_COLUMNS = 10_000


class Coded(NamedTuple):
    """A factor within a term, with its learned basis if it has one.

    If it is `reduced`, its first column is left out, since a lower term stands for that.
    """

    factor: Factor
    basis: Basis | None
    reduced: bool = False

    def names(self) -> list[str]:
        if self.basis is None:
            return [self.factor.text]
        mark = "T." * (self.reduced and self.basis.reads_levels)
        return [f"{self.factor.text}[{mark}{x}]" for x in self.basis.labels()[self.reduced :]]


Block = tuple[Coded, ...]
"""Some of a term's columns: every product of one column from each factor, the first fastest."""


class Plan(NamedTuple):
    """How the columns are made. `blocks` are in the order of the columns."""

    names: tuple[str, ...]
    terms: tuple[Term, ...]
    blocks: tuple[Block, ...]


def planned(terms: list[tuple[Factor, ...]], bases: Mapping[str, Basis]) -> Plan:
    """`bases` has the learned basis of each call, by its text."""
    names: list[str] = []
    found, blocks, spanned = [], [], {frozenset[str]()}
    for factors in terms:
        first, penalties = len(names), list[Penalty]()
        for block in _blocks([Coded(x, _basis_of(x, bases)) for x in factors], spanned):
            each = [x.names() for x in block]
            if len(names) + math.prod(map(len, each)) > MOST_COLUMNS:
                raise ValueError(f"it comes to more than {MOST_COLUMNS:,} columns")
            cells = [cell[::-1] for cell in product(*each[::-1])]
            penalties += _penalties(block, cells, len(names))
            names += map(":".join, cells)
            blocks.append(block)
        variables = tuple(dict.fromkeys(v for x in factors for v in variables_of(x.expression)))
        name = ":".join(x.text for x in factors)
        found.append(Term(name, variables, range(first, len(names)), tuple(penalties)))
    return Plan(tuple(names), tuple(found), tuple(blocks))


def block_columns(block: Block, values_of: Callable[[Factor], Any]) -> Float[Any, "N C"]:
    columns = None
    for factor, basis, reduced in block:
        own = values_of(factor)
        own = own[:, None] if basis is None else own[:, int(reduced) :]
        if columns is not None:
            width = own.shape[1] * columns.shape[1]
            own = module_of(own).reshape(own[:, :, None] * columns[:, None], (len(own), width))
        columns = own
    return columns


def _basis_of(factor: Factor, bases: Mapping[str, Basis]) -> Basis | None:
    call = factor.expression
    return bases[call.text] if isinstance(call, Call) and not call.basis.is_one_column else None


def _blocks(factors: list[Coded], spanned: set[frozenset[str]]) -> Iterator[Block]:
    """What a term adds to those before it, by patsy's rule. It adds that to `spanned` too.

    A factor whose columns add up to 1 is the constant plus its reduced columns. So a term is a sum
    over the subsets of such factors. Those subsets that are new are merged again where they can be.
    """
    full = [x.factor.text for x in factors if x.basis and x.basis.spans_constant()]
    others = frozenset(x.factor.text for x in factors) - set(full)
    codings: list[dict[str, bool]] = []
    for subset in (x for size in range(len(full) + 1) for x in combinations(full, size)):
        if others.union(subset) not in spanned:
            spanned.add(others.union(subset))
            codings.append(dict.fromkeys(subset, True))
    while merge := next(_merges(codings), None):
        shorter, longer, name = merge
        codings.remove(shorter)
        longer[name] = False
    for coding in codings:
        kept = (x for x in factors if x.factor.text in others or x.factor.text in coding)
        yield tuple(x._replace(reduced=coding.get(x.factor.text, False)) for x in kept)


def _merges(codings: list[dict[str, bool]]) -> Iterator[tuple[dict, dict, str]]:
    """Two codings that differ only in that the longer has one more reduced factor."""
    for shorter, longer in product(codings, codings):
        if len(longer) == len(shorter) + 1 and shorter.items() <= longer.items():
            (name,) = longer.keys() - shorter.keys()
            if longer[name]:
                yield shorter, longer, name


def _penalties(block: Block, cells: list[tuple[str, ...]], first: int) -> Iterator[Penalty]:
    """A penalised factor has one for each column of the others, as `s(x):group` has by group."""
    for i, (factor, basis, reduced) in enumerate(block):
        if basis is None or (matrix := basis.penalty()) is None:
            continue
        groups: dict[str, list[int]] = {}
        for place, cell in enumerate(cells, first):
            groups.setdefault(":".join([*cell[:i], factor.text, *cell[i + 1 :]]), []).append(place)
        for name, places in groups.items():
            yield Penalty(name, tuple(places), matrix[int(reduced) :, int(reduced) :])
