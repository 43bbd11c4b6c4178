"""Graphs: growth with the arcs, CTC beside optax, and a cascade's time against its accuracy.

`python benchmarks/graphs.py [growth] [ctc] [cascade]`. The run fails if CTC's answers differ.
"""

import sys

import corpora
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from measuring import timed

from seqppl import graphs as sg

LABELS = 10
COLLAPSE = sg.Graph(
    [(a, b, b, None if b in (0, a) else b) for a in range(LABELS) for b in range(LABELS)],
    final=range(LABELS),
)
"""CTC's rule: drop repeats, and then the blank, which is 0."""


def jobs(count, steps):
    scores = [jax.random.normal(jax.random.key(i), (steps, LABELS)) for i in range(count)]

    def build(scores=scores):
        return [sg.compose(sg.steps(x), COLLAPSE) for x in scores]

    graphs = build()
    gradient = jax.grad(lambda x: sg.forward_score(map(sg.Graph.reweighted, graphs, x)).sum())
    weights = [graph.weights for graph in graphs]
    return sum(map(len, graphs)), {
        "`compose`": build,
        "`compose`, then `forward_score`": lambda: sg.forward_score(build()),
        "`forward_score` again": lambda: sg.forward_score(graphs),
        "its gradient, under `jit`": lambda f=jax.jit(gradient): jax.block_until_ready(f(weights)),  # noqa: B008
        "`arc_posteriors`": lambda: sg.arc_posteriors(graphs),
        "`viterbi_path`": lambda: sg.viterbi_path(graphs),
        "`top_k(8)`": lambda: sg.top_k(graphs, 8),
        "`sample(8)`": lambda: sg.sample(graphs, 8),
    }


def growth():
    sizes = [jobs(*size) for size in ((10, 100), (10, 1000), (100, 100))]
    print("Arcs:", *(f"{arcs:,}" for arcs, _ in sizes))
    print("| job | cold ms | warm ms | 10 times as long | 10 times as many |\n|---|" + "--:|" * 4)
    for name in sizes[0][1]:
        (cold, warm), *large = (timed(own[name], seconds=1)[1:] for _, own in sizes)
        ratios = " | ".join(f"{x / warm:.1f}" for _, x in large)
        print(f"| {name} | {1e3 * cold:.0f} | {1e3 * warm:.1f} | {ratios} |")


def ctc():
    logits = jax.random.normal(jax.random.key(0), (32, 100, LABELS))
    labels = np.random.default_rng(0).integers(1, LABELS, (32, 20))

    def ours(logits):
        return sg.loss([sg.compose(sg.steps(x), COLLAPSE) for x in logits], labels).sum()

    def theirs(logits):
        return optax.ctc_loss(logits, np.zeros((32, 100)), labels, np.zeros((32, 20))).sum()

    (found, *mine), (expected, *peer) = (
        timed(lambda f=f: jax.block_until_ready(f(logits)))
        for f in map(jax.jit, map(jax.grad, (ours, theirs)))
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)
    for name, a, b in zip(("cold", "warm"), mine, peer, strict=True):
        print(
            f"CTC's gradient, {name}: {1e3 * a:.1f} ms, optax {1e3 * b:.1f} ms, ratio {b / a:.2f}"
        )


def cascade():
    (inputs, answers), (new, truth) = corpora.digit_strings(2000, 500)
    keys = jax.random.split(jax.random.key(0), 4)
    relu, flat = eqx.nn.Lambda(jax.nn.relu), eqx.nn.Lambda(jnp.ravel)
    small = [flat, eqx.nn.MLP(64, 10, 32, 1, key=keys[0])]
    large = [eqx.nn.Lambda(lambda x: x[None]), eqx.nn.Conv2d(1, 64, 3, padding=1, key=keys[1])]
    large += [relu, eqx.nn.Conv2d(64, 128, 3, key=keys[2]), relu, eqx.nn.MaxPool2d(2, 2), flat]
    large += [eqx.nn.Linear(128 * 9, 10, key=keys[3])]
    cheap, costly = (
        sg.Reader(sg.Segmenter(3, 8), sg.Recognizer(eqx.nn.Sequential(x), "0123456789", 8))
        for x in (small, large)
    )
    cheap = sg.train(cheap, inputs, answers, optimizer=optax.adam(0.01)).model
    (alone, _), apart, _ = timed(
        lambda: sg.train(costly, inputs, answers, epochs=3, batch_size=8), seconds=0, calls=1
    )
    cascade = sg.Cascade(cheap, costly, beam=10)
    (cascade, _), within, _ = timed(
        lambda: cascade.train(inputs, answers, epochs=3, batch_size=8), seconds=0, calls=1
    )
    print(f"The costly reader trains alone in {apart:.0f} s, and in the cascade in {within:.0f} s.")
    readers = {"cheap alone": cheap, "costly alone": alone}
    rules = [
        ("k", 3),
        ("k", 30),
        ("beam", 5),
        ("beam", 10),
        ("posterior", 0.01),
        ("posterior", 1e-4),
    ]
    readers |= {f"`{a}={b:g}`": sg.Cascade(cheap, cascade.costly, **{a: b}) for a, b in rules}
    readers["`beam=10`, trained apart"] = sg.Cascade(cheap, alone, beam=10)
    print("| reader | strings wrong | cold ms a string | warm |\n|---|--:|--:|--:|")
    for name, reader in readers.items():
        found, *times = timed(lambda x=reader: x.read(new, progress=False), seconds=0, calls=3)
        times = " | ".join(f"{1e3 * x / len(new):.1f}" for x in times)
        print(f"| {name} | {np.mean(np.array(found.text) != truth):.1%} | {times} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, ctc, cascade)}
    for part in sys.argv[1:] or parts:
        parts[part]()
