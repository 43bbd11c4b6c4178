"""An object is read as its attributes, past its constructor. This refuses what that would."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqppl.data._per_sequence import checked_weights
from seqppl.decisions._inputs import finite_costs
from seqppl.fit.bayes._draws import Draws
from seqppl.parameters._given import checked, require_shape
from seqppl.parameters._part import Part
from seqppl.runtime._arguments import non_negative, whole_number
from seqppl.storage import _model_checks, _ours, _tree_checks


def check(made: Any, stacked: bool) -> None:
    """Its parts have been checked already. A `stacked` model holds many draws."""
    kind = type(made)
    if isinstance(made, Part):
        _model_checks.check_part(made, stacked)
    elif isinstance(made, Draws):
        _model_checks.check_draws(made)
    for base in kind.__mro__:  # A class of the user's may extend one of ours.
        name = _ours.NAMES.get((base.__module__, base.__qualname__), "")
        if name in _ARGUMENTS:
            arguments, options = _ARGUMENTS[name](made)
            base(*arguments, **options)
        if name in _OTHERS:
            _OTHERS[name](made)
    if any(base.__module__.startswith("sklearn.") for base in kind.__mro__):
        _tree_checks.check_estimator(made)


def _require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(fault)


def _within(indices: Any, size: int) -> bool:
    indices = np.asarray(indices)
    whole = indices.dtype.kind in "iu" or not indices.size
    return bool(whole and ((indices >= 0) & (indices < size)).all())


def _call(*arguments: Any, **options: Any) -> tuple[tuple, dict[str, Any]]:
    return arguments, options


def _given(costs: Any) -> Any:
    """`StepCosts`, as the user gave them."""
    return costs.parts if costs.by_sequence else costs.parts[0]


def _named(made: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(made, f"_{name}") for name in names}


def _monitor(x: Any) -> tuple[tuple, dict[str, Any]]:
    costs = dict(zip(("early", "late"), x._costs, strict=True))
    options = _named(x, "lifetime", "learner", "lags")
    return _call(*x._targets, neighbours=x._count, **costs, **options)


_ARGUMENTS: dict[str, Callable[[Any], tuple[tuple, dict[str, Any]]]] = {
    "Blend": lambda x: _call(x._whole),
    "Cascade": lambda x: _call(x.cheap, x.costly, **x._rule),
    "Chain": lambda x: _call(x.start, x.node, x.edge, x.stop, x.length),
    "ChangeTime": lambda x: _call(x._state, _given(x._early), _given(x._late)),
    "CostMatrix": lambda x: _call(_given(x._costs), actions=x._actions),
    "Custom": lambda x: _call(x._fn, **_named(x, "samples", "seed")),
    "DayHMM": lambda x: _call(x._target, x._classes, x._states),
    "Events": lambda x: _call(
        x._state, **_named(x, "miss", "false_alarm", "tolerance", "timing", "samples", "seed")
    ),
    "FScore": lambda x: _call(x._states, beta=x._weight, **_named(x, "over", "samples", "seed")),
    "Hyphenation": lambda x: _call(
        x._state, false_hyphen=x._false, **_named(x, "missed", "none_right", "middle")
    ),
    "Pairwise": lambda x: _call(**x._prices, costs=x._table),
    "Reader": lambda x: _call(*x.stages),
    "Recognizer": lambda x: _call(x._scorer.network, x.labels, x.width),
    "Segmenter": lambda x: _call(x.shortest, x.longest),
    "SensorMonitor": _monitor,
    "SensorNetwork": _monitor,
}
"""For the classes that are cheap to build: arguments that would give the object again."""


def _check_sequences(data: Any) -> None:
    lengths, inputs = data._layout.lengths, data._inputs
    _require(_within(lengths, 2**62), "A sequence's length must be a whole number from 0")
    by_step = data._observations, data._labels, data._times, data._rows, *(inputs or ())[1:]
    for parts, size in ((by_step, lengths.sum()), ((data._ids, data._groups), len(lengths))):
        sizes = {part.shape[0] for part in parts if part is not None}
        _require(sizes <= {size}, "The parts of the data have different lengths")
    if data._weights is not None:
        checked_weights(data._weights, len(lengths))
    if inputs is not None:
        width = inputs.width + inputs.sparse.shape[1]
        _require(width == len(inputs.names), "The inputs have more or fewer names than columns")
        checked("The inputs", inputs.dense), checked("The inputs", inputs.sparse.data)


def _check_graph(graph: Any) -> None:
    *columns, weights = graph._arcs
    sizes = {len(x) for x in (*columns, weights.fixed, weights.terms)}
    _require(len(sizes) == 1, "The parts of a graph's arcs have different lengths")
    for nodes in (*columns[:2], graph._start, graph._final):
        _require(_within(nodes, graph._nodes), "A graph names a node that it lacks")


def _check_grammar(grammar: Any) -> None:
    whole_number("max_arcs", grammar.max_arcs)
    require_shape("weights", grammar._weights, (len(grammar._graph),))


def _check_tests(learner: Any, tests: list[Any]) -> None:
    columns = [test.column for test in tests]
    _require(_within(columns, learner.n_features_in_), "A test is of a column that the fit lacks")
    checked("A test's cut", [test.cut for test in tests])


def _check_model_tree(tree: Any) -> None:
    waiting, seen, tests = [tree._root] if hasattr(tree, "_root") else [], set(), []
    while waiting:
        node = waiting.pop()
        branches = 0 if node.test is None else 2
        sound = len(node.children) == branches and id(node) not in seen
        _require(sound, "A tree has a branch that leads nowhere, or into another")
        weights = checked("A node's weights", node.weights)
        require_shape("A node's weights", weights, (1 + len(tree._columns.terms),))
        seen.add(id(node))
        waiting += node.children
        tests += [node.test] * bool(branches)
    if tests:
        _check_tests(tree, tests)


def _check_rule(rule: Any) -> None:
    if hasattr(rule, "_tests"):
        _check_tests(rule, rule._tests)


def _check_stream(stream: Any) -> None:
    """A filter's belief has log-probabilities, of each draw and state."""
    whole_number("lag", stream.lag, 0), whole_number("steps", stream.steps, 0)
    if (belief := stream._belief) is not None:
        require_shape(
            "The belief", belief, (len(stream._draws.transition), stream._model.num_chain_states())
        )
        total = np.logaddexp.reduce(belief, None)
        _require(abs(total) < 1e-3, "A filter's probabilities must sum to 1")


def _check_alarm(alarm: Any) -> None:
    whole_number("horizon", alarm.horizon)
    _require(_within(alarm._state, len(alarm._model._states)), "The model lacks the alarm's state")
    non_negative("level", alarm.level)


def _check_classifier(classifier: Any) -> None:
    if hasattr(classifier, "class_prior_"):
        shares = classifier.class_prior_
        require_shape("class_prior_", shares, (len(classifier.fits_),))
        sound = shares.min() >= 0 and abs(shares.sum() - 1) < 1e-6
        _require(sound, "The classes' probabilities must sum to 1")


def _check_order(model: Any, order: tuple[int, ...] | None) -> None:
    sound = order is None or sorted(order) == list(range(len(model._states)))
    _require(sound, "A fit's order must hold each of its states once")


_OTHERS: dict[str, Callable[[Any], Any]] = {
    "Alarm": _check_alarm,
    "ConjunctiveRule": _check_rule,
    "ConjunctiveRuleClassifier": _check_rule,
    "Filter": _check_stream,
    "Fit": lambda x: _check_order(x.model, x._setting and x._setting.order),
    "Grammar": _check_grammar,
    "Graph": _check_graph,
    "ModelTree": _check_model_tree,
    "Origin": lambda x: _check_order(x.model, x.order),
    "SequenceClassifier": _check_classifier,
    "Sequences": _check_sequences,
    "_Tables": lambda x: [finite_costs("costs", part) for part in x.parts if not callable(part)],
}
