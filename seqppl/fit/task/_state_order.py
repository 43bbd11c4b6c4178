"""`StateOrder`: whether anything tells a fit's states apart, and how to list them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int
from numpyro.distributions import Distribution

from seqppl.data._sequences import Sequences
from seqppl.fit.task import _components, _symmetry, _tying
from seqppl.fit.task._problem import Problem
from seqppl.fit.task._sorting import Sorting, sorting
from seqppl.models._model import Model
from seqppl.models._states import Order, custom_parts, shows_states
from seqppl.parameters._declaration import SUCCESSOR, Parameter, Values
from seqppl.parameters._fixed import Masks
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import centred
from seqppl.parameters._ties import Ties


class StateOrder(ABC):
    """The base of `Task`, which sets these attributes and describes them."""

    model: Model
    data: Sequences
    size: float
    labels: Int[np.ndarray, " n"] | None
    given: Values
    user_given: set[str]
    fixed: Masks
    priors: dict[str, Distribution]
    ties: Ties
    declared: dict[str, Parameter]
    first: Problem

    @property
    @abstractmethod
    def components(self) -> _components.Components | None:
        """For a mixture, this takes the place of `symmetric`."""

    @abstractmethod
    def named(self, model: Model) -> Model: ...

    @abstractmethod
    def summed(self, function: Callable[[Sequences], Any]) -> Any: ...

    def canonical(self, values: Values) -> Values:
        """The values in the usual one of the forms that mean the same."""
        return values | self.model.canonical_form(values, 0, self.user_given, set(self.fixed))

    def sorting(self, model: Model) -> Sorting:
        """The order in which to list a fitted model's states."""
        if self.components:
            return self.components.sorting(model)
        if not self.sortable:
            return Sorting(np.arange(len(model.state_names)), None)
        found = sorting(with_values(model, self.canonical(values_of(model))), self.data, self.size)
        if self.tied_orders is None:
            return found
        order = _tying.nearest_order(found.order, self.tied_orders)
        return Sorting(order, f"{found.sorted_by}, as far as the ties allow")

    def in_order(self, model: Model, order: np.ndarray) -> Model:
        """The model with its values in `order`, and in canonical form. The names stay in place."""
        if self.components:
            values = self.components.in_order(values_of(model), order)
        else:
            values = _symmetry.reordered(self.declared, values_of(model), order)
        return with_values(model, self.canonical(values))

    @cached_property
    def custom_paths(self) -> set[str] | None:
        """The paths of the parts whose symmetry must be verified; None if there is no such part."""
        parts = list(custom_parts(self.model))
        return {path for paths in parts for path in paths} if parts else None

    @cached_property
    def permutable(self) -> bool:
        """Whether permuting the parameters' state axes gives the same model in another order."""

        def differs(data: Sequences) -> bool:
            problem = self.first._replace(batch=self.model.batches(data, True)[0])
            start = self.named(self.first.model)
            return not _symmetry.potentials_follow_axes(problem, self.declared, start)

        if self.custom_paths is None:
            return True
        return self.components.permutable if self.components else not self.summed(differs)

    @cached_property
    def tied_orders(self) -> list[Order] | None:
        """The other orders of the states that keep the ties, or None if all do."""
        return _tying.orders_keeping(self.ties.groups, self.declared, len(self.model.state_names))

    @property
    def symmetric(self) -> bool:
        """Whether nothing at all tells the states apart."""
        return self.sortable and self.tied_orders is None

    @cached_property
    def sortable(self) -> bool:
        """Whether no label, value, mask, prior or structure tells the states apart.

        Ties may, so long as they leave some states interchangeable.
        """
        states, declared = len(self.model.state_names), self.declared
        if self.labels is not None or states == 1 or shows_states(self.model) or self.components:
            return False
        if any(SUCCESSOR in x.axes for x in declared.values()) or self.tied_orders == []:
            return False
        given = {p: x for p, x in centred(self.model, self.given).items() if x is not None}
        allowed = {p: x.allowed for p, x in declared.items() if x.allowed is not None}
        # Our own parts move a reference state back in their canonical form. A user's may not.
        unused = {
            path: np.broadcast_to(declared[path].unused, values_of(self.first.model)[path].shape)
            for path in self.custom_paths or ()
            if declared[path].unused is not None
        }
        arrays = given, self.fixed, allowed, unused
        return (
            all(_symmetry.are_symmetric(declared, x, states) for x in arrays)
            and _symmetry.priors_are_symmetric(
                self.first, declared, self.priors, states, self.tied_orders
            )
            and _symmetry.joint_prior_is_symmetric(self.first, declared, states)
            and self.permutable
        )
