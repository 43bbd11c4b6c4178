"""The schemas of a rule that keeps a promise."""

from typing import Any

from seqppl.guarantees._guarantee import checked_promise
from seqppl.runtime._arguments import non_negative, one_of, whole_number
from seqppl.storage._schema import Schema, require


def _check_guarantee(rule: Any) -> None:
    one_of("The promise", rule._terms.kind, ("misses", "false_alarms", "false_steps"))
    checked_promise(rule.loss, *rule._terms)
    require(hasattr(rule.source, "infer"), "A guarantee's source must have infer")
    whole_number("The number of held-out sequences", rule._sequences)
    whole_number("The number of chances to err", rule._chances)
    price, curve = non_negative("price", rule.price), rule._curve
    require(curve.shape[1:] == (3,) and price in curve[:, 0], "A guarantee's curve lacks its price")


SCHEMAS = [
    Schema("Promise", "guarantees._rules", "kind share state within"),
    Schema(
        "Guarantee",
        "guarantees._guarantee",
        "source loss promise price terms=_terms curve=_curve sequences=_sequences chances=_chances",
        check=_check_guarantee,
    ),
]
