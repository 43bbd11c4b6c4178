"""Losses on the final answer, and training by their gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from seqppl.chain._numerics import or_zero
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records, checkpointed
from seqppl.graphs import _sweeps
from seqppl.graphs._answers import writing
from seqppl.graphs._batch import Batch
from seqppl.graphs._graph import Graph
from seqppl.graphs._reader import graph_of, listed
from seqppl.graphs._schedule import Schedule
from seqppl.graphs._scores import scored
from seqppl.graphs._weights import Recipe, traced
from seqppl.runtime._arguments import generator, one_of, whole_number
from seqppl.runtime._progress import progress_bar, tracked

_KINDS = ("discriminative_forward", "discriminative_viterbi", "viterbi")
Pair = tuple[Graph, Graph]
"""An example's paths that write its answer, and all its paths."""


def loss(graphs: Any, answers: Any, kind: str = "discriminative_forward") -> Float[Array, "*G"]:
    """Of a graph and its right answer, or of each in two lists. It works under `jit` and `grad`.

    An answer is a string, a list of output labels, or a graph that accepts each right answer once.

    - "discriminative_forward": minus the answer's log-probability, its paths against all paths.
    - "discriminative_viterbi": how far the answer's best path is below the best of all.
    - "viterbi": minus the score of the answer's best path. It needs normalised weights, or
      training just raises them all.

    >>> from seqppl.graphs import steps
    >>> float(loss(steps([[0, 2], [1, 0]], "ab"), "aa", "discriminative_viterbi"))
    2.0
    """
    one_of("kind", kind, _KINDS)
    if single := isinstance(graphs, Graph):
        graphs, answers = [graphs], [answers]
    graphs, answers = examples_of("graphs", graphs, answers)
    pairs = [_pair(graph, answers, i) for i, graph in enumerate(graphs)]
    found = scored(_batch(pairs, kind, range(len(pairs))), "viterbi" in kind)
    xp: Any = jnp if traced(found) else np
    right, every = xp.asarray(found)[: len(pairs)], xp.asarray(found)[len(pairs) :]
    losses = xp.where(right == -np.inf, np.inf, (0 if kind == "viterbi" else every) - right)
    return jax.device_put(losses[0] if single else losses)


class Training(NamedTuple):
    """The trained `model`, and in `history` the mean loss during each epoch."""

    model: Any
    history: Float[np.ndarray, " epochs"]


def train(
    model: Any,
    inputs: Any,
    answers: Any,
    *,
    loss: str = "discriminative_forward",
    optimizer: optax.GradientTransformation | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> Training:
    """Fit every float array in `model`, a `Reader` or any module from an input to a graph.

    `loss` is a kind of `graphs.loss`. The optimiser is by default Adam, at a rate that falls from
    0.003 to 0. Each example's graph is built once, so its shape must not depend on the weights.
    `checkpoint` is as in `fit_em`.
    """
    one_of("loss", loss, _KINDS)
    inputs, answers = examples_of("inputs", inputs, answers)
    size = min(whole_number("batch_size", batch_size), len(inputs))
    steps, epochs = -(-len(inputs) // size), whole_number("epochs", epochs)
    rng = generator(seed)
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, steps * epochs))
    learnt, rest = eqx.partition(model, eqx.is_inexact_array)
    if not jax.tree.leaves(learnt):
        raise ValueError("The model holds no float arrays to train. Make it an Equinox module.")
    learnt = jax.tree.map(jnp.array, learnt)
    gradient = _gradient(learnt, rest, inputs, answers, loss, progress)
    rule = optax.with_extra_args_support(optimizer)

    @jax.jit
    def update(learnt: PyTree, state: PyTree, value: Array, slope: PyTree) -> tuple[PyTree, PyTree]:
        """The optimiser does not see a weight of -inf, which its decay would turn to NaN."""
        change, state = rule.update(slope, state, jax.tree.map(or_zero, learnt), value=value)
        return optax.apply_updates(learnt, change), state

    def work(checkpointer: Checkpointer) -> Training:
        # The last batch is filled from the first, so that all are of about one size.
        orders = (np.resize(rng.permutation(len(inputs)), (steps, size)) for _ in range(epochs))
        batches = enumerate(chain.from_iterable(orders))

        def advance(state: tuple, done: int) -> tuple[tuple, Records]:
            value, slope = gradient(state[0], next(x for i, x in batches if i == done).tolist())
            if not np.isfinite(value):
                raise ValueError(
                    f"The loss is {float(value)} in epoch {done // steps + 1}. Lower the learning "
                    "rate, or check that the weights allow each right answer."
                )
            bar.set_postfix(loss=float(value), refresh=False)
            return update(*state, value, slope), {"loss": np.array([value], float)}

        with progress_bar("Training", steps * epochs, "step", progress) as bar:
            start = learnt, rule.init(jax.tree.map(or_zero, learnt))
            (trained, _), records = checkpointer.loop(advance, start, steps * epochs, bar)
        each = np.split(records["loss"], range(steps, len(records["loss"]), steps))
        return Training(eqx.combine(trained, rest), np.array([x.mean() for x in each]))

    asked = model, inputs, answers, loss, epochs, size, seed, optimizer
    return checkpointed(work, rng, checkpoint, lambda: asked)


@dataclass(frozen=True)
class _Leaf:
    """Stands for the model's array at this position."""

    position: int


def _gradient(
    learnt: PyTree, rest: PyTree, inputs: list, answers: list, kind: str, progress: bool
) -> Callable[[PyTree, list[int]], tuple[Array, PyTree]]:
    """The function from the arrays, and some examples, to their mean loss and its gradient."""
    model, each = eqx.combine(learnt, rest), tracked(range(len(inputs)), "Building", progress)
    pairs = [_pair(graph_of(model, inputs, i), answers, i) for i in each]
    known = set(map(id, jax.tree.leaves(model)))
    leaves = {id(x): _Leaf(i) for i, x in enumerate(jax.tree.leaves(learnt))}

    def reused(learnt: PyTree, chosen: list[int]) -> tuple[Array, PyTree]:
        batch = _batch([pairs[i] for i in chosen], kind, chosen)
        signs = np.zeros(len(batch.plan.sinks))
        signs[: len(batch.graphs)] = 1 / len(chosen)
        signs[: len(chosen)] *= -1
        recipe = jax.tree.map(lambda x: leaves.get(id(x), x), batch.recipe)
        return _signed_sum(learnt, recipe, batch.plan, signs, "viterbi" in kind)

    @jax.value_and_grad
    def rebuilt(learnt: PyTree, chosen: list[int]) -> Array:
        graphs = [graph_of(eqx.combine(learnt, rest), inputs, i) for i in chosen]
        return loss(graphs, [answers[i] for i in chosen], kind).mean()

    # Where a stage has computed weights by itself, or closed a function over its arrays, only
    # running it again gives their gradient.
    graphs = (graph for pair in pairs for graph in pair)
    used = {id(x.values): x.values for graph in graphs for x in graph._arcs.weights.sources}
    parts = [x for x in jax.tree.leaves([*used.values()]) if eqx.is_inexact_array(x) or callable(x)]
    return reused if set(leaves) <= set(map(id, parts)) <= known else rebuilt


@eqx.filter_jit
@eqx.filter_value_and_grad
def _signed_sum(learnt: PyTree, recipe: Recipe, plan: Schedule, signs: Any, best: bool) -> Array:
    leaves = jax.tree.leaves(learnt)
    recipe = jax.tree.map(lambda x: leaves[x.position] if isinstance(x, _Leaf) else x, recipe)
    return (jnp.where(signs == 0, 0, _sweeps.scores(plan, recipe(), best)) * signs).sum()


def examples_of(name: str, items: Any, answers: Any) -> tuple[list[Any], list[Any]]:
    items, answers = listed(name, items), listed("answers", answers)
    if len(items) != len(answers):
        raise ValueError(f"There are {len(items):,} {name}, but {len(answers):,} answers.")
    return items, answers


def _pair(graph: Graph, answers: list[Any], i: int) -> Pair:
    if not (right := writing(graph, answers[i])).start:
        raise ValueError(
            f"In example {i}, no path writes the answer {answers[i]!r:.60}. Check the segments' "
            "lengths and the grammar, and that labels agree: '1' is not 1."
        )
    return right, graph


def _batch(pairs: list[Pair], kind: str, examples: Sequence[int]) -> Batch:
    """The right paths of each example, and then, if the loss needs them, all its paths."""
    sides = ["right answer"] if kind == "viterbi" else ["right answer", "graph"]
    graphs = [pair[side] for side in range(len(sides)) for pair in pairs]
    names = [f"Example {i}'s {side}" for side in sides for i in examples]
    return Batch(graphs, names, merged="viterbi" not in kind)
