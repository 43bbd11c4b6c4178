"""The contract of a model. Parts are checked within one."""

import tempfile
import warnings
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from seqppl.data._sequences import Sequences
from seqppl.fit.em._fit_em import fit_em
from seqppl.models._model import Model
from seqppl.models._rows import inputs_as_given
from seqppl.models._starting import require_values
from seqppl.runtime._arguments import listing
from seqppl.storage._files import load, save

_STEPS = 120
_REPLICATES = 32
_LARGEST_T = 6  # Student's t passes this about once in a million, with so many replicates.


class Subject:
    """A model under test, with its data. `name` is that of the class that failures blame.

    `fixed` lists the paths that the check of the M-step leaves as they are.
    """

    def __init__(
        self, model: Model, data: Any, name: str, method: str, fixed: Collection[str] = ()
    ) -> None:
        require_values(model)
        self.name, self.method, self.fixed = name, method, fixed
        self._given = None if data is None else model.as_sequences(data)
        self.model = model if self._given is None else model.matched_to(self._given)
        self.vector, self.constrained = self.model.unconstrained()

    @cached_property
    def data(self) -> Sequences:
        if self._given is not None:
            return self._given
        if not self.replicates:
            raise TypeError(f"{self.name} cannot simulate, so give the check some data.")
        return self.replicates[0]

    @cached_property
    def replicates(self) -> list[Sequences]:
        """Labelled data sets from the model itself, or none if it cannot simulate."""
        try:
            return [self._simulated(seed) for seed in range(_REPLICATES)]
        except NotImplementedError:
            return []

    @cached_property
    def scores(self) -> Float[np.ndarray, "replicates n"]:
        """The gradient of each replicate's log-likelihood, at the values that it was drawn from."""
        return np.array([self.gradient(self.vector, data) for data in self.replicates], float)

    def log_prob(self, vector: Any, data: Sequences) -> Any:
        return self.constrained(vector).log_prob(data)

    def gradient(self, vector: Any, data: Sequences) -> Float[np.ndarray, " n"]:
        return np.asarray(jax.grad(self.log_prob)(vector, data))

    def require(self, condition: Any, fault: str, method: str | None = None) -> None:
        if not np.all(condition):
            raise AssertionError(f"{self.name}.{method or self.method} {fault}")

    def path_of(self, coordinate: int) -> str:
        """The parameter that one entry of the unconstrained vector moves."""
        before = self.constrained(self.vector).parameters()
        after = self.constrained(self.vector.at[coordinate].add(1)).parameters()
        return next(path for path in before if (before[path] != after[path]).any())

    def _simulated(self, seed: int) -> Sequences:
        model: Any = self.model
        reads_inputs = model.conditional or model.input_designs()
        if model.reads_time and self._given is not None:
            return model.simulate(times=self._given, seed=seed)
        if model.reads_time and not reads_inputs:  # Short sequences, since a state may absorb.
            gaps = np.random.default_rng(0).exponential(size=(_STEPS // 10, 10))
            return model.simulate(times=list(gaps.cumsum(1)), seed=seed)
        if not reads_inputs or (self._given is None and model.writes_chain):
            return model.simulate(_STEPS, seed=seed)
        if self._given is None:
            raise TypeError(f"{self.name} reads inputs, so give the check some data with them.")
        if model.writes_chain:
            inputs = model.input_designs()[0].matrix(self._given)[: self._given.lengths[0]]
            return model.simulate(len(inputs), inputs=inputs, seed=seed)
        if model.conditional:
            return model.simulate(self._given, seed=seed)
        return model.simulate(inputs=self._given, seed=seed)


def likelihood(subject: Subject) -> None:
    """The data is possible, and `log_prob` agrees with `log_likelihood`."""
    total = subject.model.log_likelihood(subject.data)
    subject.require(np.isfinite(total), "makes the data impossible.")
    found = subject.log_prob(subject.vector, subject.data)
    subject.require(np.isclose(found, total, 1e-4, 1e-3), f"gives {found}, and then {total}.")


def gradient(subject: Subject) -> None:
    """The gradient is finite, and agrees with finite differences along each parameter."""
    vector, data = subject.vector, subject.data
    slopes = subject.gradient(vector, data)
    for coordinate in np.flatnonzero(~np.isfinite(slopes))[:1]:
        path = subject.path_of(coordinate)
        subject.require(False, f"has no finite gradient in {path}. Both arms of a where need one.")
    here = float(subject.log_prob(vector, data))
    for coordinate in np.unique(np.linspace(0, len(vector) - 1, 24).astype(int)):
        misses = []
        for step in (1e-1, 1e-2, 1e-3, 1e-4):  # Some step suits the parameter's own scale.
            ends = [subject.log_prob(vector.at[coordinate].add(x), data) for x in (step, -step)]
            rounding = 4 * np.finfo(vector.dtype).eps * (1 + abs(here)) / step
            miss = abs(float(ends[0] - ends[1]) / (2 * step) - slopes[coordinate])
            if step < 1e-2:  # At a kink, such as a ReLU's, any slope between the sides' is right.
                miss -= abs(float(ends[0] + ends[1]) - 2 * here) / (2 * step)
            misses.append(miss > rounding + step**2 + 0.05 * abs(slopes[coordinate]))
            if not misses[-1] or rounding > 0.1 * miss:
                break
        if all(misses):
            subject.require(False, f"has a wrong gradient in {subject.path_of(coordinate)}.")


def normalised(subject: Subject) -> None:
    """The probabilities of all paths sum to 1, before anything is observed."""
    if subject.model.conditional or subject.data.observations is None:
        return
    data = subject.data._only(np.zeros(1, int), subject.data.lengths[:1].clip(0, 8))
    first, reads = (data.observations or [])[0], subject.model.input_designs()
    inputs = inputs_as_given(data) if reads else None
    times = {"times": data._times} if subject.model.reads_time else {}
    chain = subject.model.chain(np.full(np.shape(first), np.nan), inputs, **times)
    forward = np.asarray(chain.start + chain.node[0], float)
    edges = np.broadcast_to(chain.edge, (len(first) - 1, *chain.edge.shape[-2:]))
    for edge, node in zip(edges, np.asarray(chain.node)[1:], strict=True):
        forward = logsumexp(forward[:, None] + edge, 0) + node
    total = np.exp(logsumexp(forward))
    subject.require(
        chain.stop is not None or abs(total - 1) < 1e-3,
        f"gives the paths a total probability of {total:.4g} when nothing is observed, not 1.",
    )


def samples(subject: Subject) -> None:
    """Simulations follow the density: its gradient has a mean of 0 under them."""
    # A model with `final` simulates given the lengths, which its likelihood also covers.
    ends = not subject.model.conditional and getattr(subject.model, "final", None) is not None
    if ends or not subject.replicates:
        return
    scores = subject.scores
    subject.require(np.isfinite(scores), "gives no finite gradient at its own samples.")
    # A rare event that no replicate has met leaves a small score with next to no spread.
    error = np.maximum(scores.std(0), 0.3) / np.sqrt(len(scores))
    for coordinate in np.flatnonzero(np.abs(scores.mean(0)) > _LARGEST_T * error)[:1]:
        subject.require(
            False,
            f"disagrees with the samples about {subject.path_of(coordinate)}. One of the two is "
            "wrong, or the density lacks a term that normalises it.",
        )


def m_step(subject: Subject) -> None:
    """EM ends no lower than it began, and no step along the gradient gains much more."""
    if subject.model.conditional:
        return
    data = subject.data
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = fit_em(
            subject.model, data, fixed=subject.fixed, restarts=1, max_iter=300, progress=False
        )
    if any(x.prior is not None for x in fit.model.declarations().values()):
        return
    loss = subject.model.log_likelihood(data) - fit.log_likelihood
    subject.require(loss < 0.05, f"lowers the log-likelihood by {loss:.3g}.", "m_step")
    vector, constrained = fit.model.unconstrained(subject.fixed)
    level, slopes = jax.value_and_grad(lambda x: constrained(x).log_prob(data))(vector)
    direction = slopes / (np.linalg.norm(slopes) or 1)
    ahead = [constrained(vector + x * direction).log_prob(data) for x in np.logspace(-3, 0, 7)]
    gain = float(np.nanmax(ahead) - level)
    subject.require(
        fit.status != "converged" or gain < 0.05,
        f"stops where the log-likelihood can still rise by {gain:.3g}.",
        "m_step",
    )


def init(subject: Subject) -> None:
    """`init` gives values of the right shapes, under which the data is possible."""
    model = subject.model
    if model.conditional or type(model).init is Model.init:
        return
    shapes = {path: x.shape for path, x in model.parameters().items()}
    blank = model.with_parameters(dict.fromkeys(shapes))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = fit_em(blank, subject.data, restarts=2, max_iter=1, progress=False)
    for path, value in fit.model.parameters().items():
        fault = f"must give {path} the shape {shapes[path]}, but gives {value.shape}."
        subject.require(value.size == np.prod(shapes[path]), fault, "init")


def saving(subject: Subject) -> None:
    """The model is the same after `save` and `load`."""
    with tempfile.TemporaryDirectory() as folder:
        save(subject.model, path := Path(folder, "model.seqppl"))
        loaded = load(path, classes=_classes_in(subject.model))
    before, after = (x.log_likelihood(subject.data) for x in (subject.model, loaded))
    subject.require(before == after, f"gives {before} before saving, and {after} after loading.")


Check = Callable[[Subject], None]
CHECKS: tuple[Check, ...] = likelihood, gradient, normalised, samples, m_step, init, saving


def run(subject: Subject, checks: tuple[Check, ...], skip: Collection[str]) -> None:
    names, skip = [check.__name__ for check in checks], [skip] if isinstance(skip, str) else skip
    if unknown := [name for name in skip if name not in names]:
        raise ValueError(f"skip names {listing(unknown)}, but the checks are {listing(names)}.")
    for check in checks:
        if check.__name__ not in skip:
            check(subject)


def check_model(model: Model, data: Any = None, *, skip: Collection[str] = ()) -> None:
    """Raise an error that names the method at fault, unless `model` keeps a model's contract.

    Every parameter needs a value. `data` is needed if the model reads inputs or cannot simulate.
    The checks are "likelihood", "gradient", "normalised", "samples", "m_step", "init" and "saving".
    `skip` lists those to leave out, such as "samples" where a parameter moves the support.

    >>> import seqppl as sp
    >>> check_model(sp.HMM(2, sp.emissions.Poisson([2, 10]), initial=[0.5, 0.5],
    ...                    transition=[[0.9, 0.1], [0.2, 0.8]]))  # doctest: +SKIP
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be an instance of a Model, got {model!r:.60}.")
    run(Subject(model, data, type(model).__name__, "chain"), CHECKS, skip)


def _classes_in(thing: Any) -> list[Any]:
    """The classes and functions within a model, for `load`."""
    if isinstance(thing, dict | list | tuple):
        held = thing.values() if isinstance(thing, dict) else thing
        return [found for item in held for found in _classes_in(item)]
    if callable(thing) and hasattr(thing, "__name__"):
        return [thing]
    if not hasattr(thing, "__dict__"):
        return []
    return [type(thing), *_classes_in(vars(thing))]
