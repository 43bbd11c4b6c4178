"""The order of a mixture's components, and of the states within each.

Components that nothing tells apart may change places, and so may a component's states wherever it
could sort them by itself. An order is always of all the mixture's states.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int

from seqppl.data._labels import label_constraints, without_labels
from seqppl.fit.task._arguments import are_equal
from seqppl.fit.task._axes import Axes
from seqppl.fit.task._problem import Problem
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._symmetry import generators
from seqppl.models._model import Model
from seqppl.models._states import component_spans
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._paths import Child, permuted, values_of

COMPONENT = "component"
"""The axis that runs over a mixture's components."""


class Components:
    """What may change places in the mixture that `task` fits. `build` makes a component's task.

    `pooled` has the paths that vary by group, and `spreads` those whose spreads have given priors.
    """

    def __init__(
        self, task: Any, build: Callable[..., Any], pooled: Any = (), spreads: Any = ()
    ) -> None:
        self._task, self._build = task, build
        self._pooled, self._spreads = dict.fromkeys(pooled), dict.fromkeys(spreads)
        self.parts: list[Child] = task.model.component_parts()
        self.spans = component_spans(task.model)
        self.paths = {child.path(own) for child in self.parts for own in values_of(child.part)}

    @cached_property
    def kinds(self) -> Int[np.ndarray, " C"]:
        """For each component, the first one with which it may change places."""
        first = [
            next(a for a in range(b + 1) if a == b or self._are_exchangeable(a, b))
            for b in range(len(self.parts))
        ]
        return np.array(first)

    @cached_property
    def sortable(self) -> list[list[int]]:
        """The groups of components whose states nothing tells apart.

        A group takes one order of its states. It has several members only where ties link them.
        """
        free = [
            c
            for c, (child, span) in enumerate(zip(self.parts, self.spans, strict=True))
            if not child.inward(self._spreads)
            and (self._possible[:, span] == self._possible[:, span][:, :1]).all()
            and self._tasks[c] is not None
            and self._tasks[c].symmetric
        ]
        alone = [c for c in free if self._may_sort_together([c])]
        linked = [c for c in free if c not in alone]
        return [[c] for c in alone] + [linked] * bool(linked and self._may_sort_together(linked))

    @property
    def permutable(self) -> bool:
        return all(own is not None and own.permutable for own in self._tasks)

    def has_twins(self, problem: Problem) -> bool:
        """Whether two exchangeable components start alike, which no fitter could then part."""
        declared, values = self._task.declared, values_of(problem.model)
        later = {path: x for path, x in values.items() if declared[path].potential != "start"}
        each = [child.inward(later) for child in self.parts]
        return any(
            self.kinds[a] == self.kinds[b] and _are_same(each[a], each[b])
            for b in range(len(each))
            for a in range(b)
        )

    def sorting(self, model: Model) -> Sorting:
        """The likeliest of each kind of component comes first, with its states in their order."""
        orders, said = [np.arange(span.start, span.stop) for span in self.spans], []
        path = next(p for p, x in self._task.declared.items() if x.axes == (COMPONENT,))
        places, shares = np.arange(len(orders)), values_of(model)[path]
        for group in self.sortable:
            largest = max(group, key=shares.__getitem__)
            order, sorted_by = self._tasks[largest].sorting(model.component_parts()[largest].part)
            said.append(f"within a component, {sorted_by}")
            for c in group:
                orders[c] = orders[c][order]
        for kind in np.unique(self.kinds):
            (own,) = np.nonzero(self.kinds == kind)
            places[own] = own[np.argsort(-shares[own], kind="stable")]
            said = [f"components sorted by {path}, largest first"] * (len(own) > 1) + said
        order = np.concatenate([orders[c] for c in places])
        return Sorting(order, "; ".join(dict.fromkeys(said)) or None)

    def in_order(self, values: Values, order: Int[np.ndarray, " K"]) -> Values:
        axes = {path: own.axes for path, own in self._task.declared.items()}
        draw = {path: np.asarray(x)[None] for path, x in values.items()}
        return {p: x[0] for p, x in reordered(self._task.model, axes, draw, order[None]).items()}

    def within_component(self, path: str, axes: Axes) -> tuple[Axes, slice]:
        """A parameter's axes as its component names them, and where that component's states lie."""
        c = next(c for c, child in enumerate(self.parts) if path.startswith(child.prefix))
        return tuple(axis.removeprefix(self.parts[c].prefix) for axis in axes), self.spans[c]

    @cached_property
    def _possible(self) -> Bool[np.ndarray, "n K"]:
        """The states that each kind of label allows. Chunks may hold any beyond their sample."""
        task, states = self._task, len(self._task.model.state_names)
        if task.labels is None:
            return np.ones((1, states), bool)
        known = None if task.chunked else label_constraints(task.model.state_names, task.data)
        if known is None or known.ndim == 1:
            codes = np.arange(states) if known is None else np.unique(known[known >= 0])
            return codes[:, None] == np.arange(states)
        return np.unique(known, axis=0)

    @cached_property
    def _tasks(self) -> list[Any]:
        """Each component's fit by itself, or None if all its values are fixed."""
        task, free = self._task, dict.fromkeys(paths[0] for paths in self._task.first.space.paths)
        tasks: list[Any] = []
        for c, child in enumerate(self.parts):
            if self.kinds[c] < c or not child.inward(free):
                tasks.append(tasks[self.kinds[c]] if self.kinds[c] < c else None)
                continue
            asked = child.inward(task.fixed), child.inward(task.asked_priors)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # They are known.
                tasks.append(self._build(child.part, without_labels(task.data), *asked, 0))
        return tasks

    def _are_exchangeable(self, a: int, b: int) -> bool:
        task, (one, other) = self._task, (self.parts[a], self.parts[b])
        if len({jax.tree.structure(x.part) for x in (one, other)}) > 1:
            return False
        priors = one.inward(task.priors), other.inward(task.priors)
        return (
            np.array_equal(self._possible[:, self.spans[a]], self._possible[:, self.spans[b]])
            and not (one.inward(self._spreads) or other.inward(self._spreads))
            and all(
                _are_same(one.inward(x), other.inward(x))
                for x in (task.given, task.fixed, self._pooled)
            )
            and priors[0].keys() == priors[1].keys()
            and all(are_equal(x, priors[1][path]) for path, x in priors[0].items())
            and all(np.array_equal(x[a], x[b]) for x in self._by_component())
            and self._keeps_ties({a: self.spans[b], b: self.spans[a]})
        )

    def _may_sort_together(self, group: list[int]) -> bool:
        sizes = {self.spans[c].stop - self.spans[c].start for c in group}
        return len(sizes) == 1 and all(
            self._keeps_ties({c: self.spans[c].start + order for c in group})
            for order in generators(min(sizes))
        )

    def _keeps_ties(self, changes: Mapping[int, Any]) -> bool:
        """Whether the same entries are tied once each component in `changes` has those states."""
        if not (groups := self._task.ties.groups):
            return True
        states = np.arange(self.spans[-1].stop)
        order = np.hstack([states[changes.get(c, span)] for c, span in enumerate(self.spans)])
        values = values_of(self._task.first.model)
        marks = {path: groups.get(path, np.zeros(x.shape, int)) for path, x in values.items()}
        moved = self.in_order(marks, order)
        before, after = (np.concatenate([x[path] for path in marks], None) for x in (marks, moved))
        pairs = np.unique([before, after], axis=1)
        return bool(((before > 0) == (after > 0)).all()) and pairs.shape[1] == len(set(before))

    def _by_component(self) -> list[np.ndarray]:
        """All that was said of the membership, with the components along the first axis."""
        task, found = self._task, []
        for path in task.declared.keys() - self.paths:
            rank = len(task.declared[path].axes)
            said = task.given[path], task.fixed.get(path), task.priors.get(path)
            found += [x for x in jax.tree.leaves(said) if np.ndim(x) == rank and len(x) > 1]
        return found


def reordered(
    model: Model,
    axes: Mapping[str, Axes],
    values: Values,
    orders: Int[np.ndarray, "D K"],
    prefixes: tuple[str, ...] = ("",),
) -> Values:
    """Draws of a mixture's values, each with its states in its own order.

    A path may begin with any of `prefixes`, as those of a pooled fit do.
    """
    parts, spans = model.component_parts(), component_spans(model)
    starts = np.array([span.start for span in spans])
    sources = np.searchsorted(starts, orders[:, starts], "right") - 1
    moved = {
        path: permuted(x, ["state" if axis == COMPONENT else "" for axis in axes[path]], sources)
        for path, x in values.items()
    }
    for c, (child, span) in enumerate(zip(parts, spans, strict=True)):
        names, inner = (
            {child.path(x): x for x in STATE_AXES},
            orders[:, span] - starts[sources[:, [c]]],
        )
        for prefix, own in ((p, x) for p in prefixes for x in values_of(child.part)):
            if (path := prefix + child.path(own)) in values:
                taken = values[path].copy()
                for source in np.unique(sources[:, c]):
                    draws = sources[:, c] == source
                    taken[draws] = values[prefix + parts[source].path(own)][draws]
                moved[path] = permuted(taken, [names.get(x, "") for x in axes[path]], inner)
    return moved


def _are_same(one: Values, other: Values) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(x, other[p]) for p, x in one.items())
