"""A checkpoint is taken up only by a fit of the same data that behaves in the same way."""

import shutil
import sys
from functools import partial
from itertools import count
from pathlib import Path
from types import ModuleType

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro import distributions as nd
from numpyro.infer import autoguide, init_to_median

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.checkpoints import _checkpointer
from seqppl.fit.checkpoints._digest import digest

COUNTS = sp.datasets.earthquakes()["count"].to_numpy()
MODEL = sp.HMM(2, em.Poisson())
RUNS = count()


def cell(source, **names):
    """The `it` of a notebook's cell, which is compiled afresh under another name each time."""
    space = {"__name__": "__main__", "eqx": eqx, "jax": jax, "nd": nd, "em": em} | names
    exec(compile(source, f"cell {next(RUNS)}", "exec"), space)
    return space["it"]


def module(**names):
    vars(made := ModuleType("settings")).update(names)
    return made


def network(operator):
    source = f"""
class Net(eqx.Module):
    w: jax.Array
    def __call__(self, x):
        return self.inner(x)
    def inner(self, x):
        return self.w {operator} x
it = Net(jax.numpy.ones(2))
"""
    return sp.CRF(2, scorer=cell(source))


def family(kind="Laplace", constraint="positive"):
    source = f"""
class Mine(em.Family):
    loc: float = em.parameter(nd.constraints.{constraint})
    def distribution(self):
        return nd.{kind}(self.loc, 1)
    def guess(self, mean, sd):
        return dict(loc=mean)
it = Mine()
"""
    return sp.HMM(2, cell(source))


PICKER = """
class Picker:
    def __init__(self, words):
        self.words, self.itself = words, self
    def __call__(self, name):
        return name in self.words
it = Picker({words})
"""
TRANSFORMS = nd.transforms.ExpTransform, nd.transforms.SoftplusTransform
RATES = (0.1, 0.01)

PAIRS = {  # Each takes 0 or 1, and differs by that in one thing.
    "Nesterov": lambda i: (optax.adam, optax.nadam)[i](0.1),
    "algorithm": lambda i: (optax.adam, optax.adamax)[i](0.1),
    "swapped numbers": lambda i: optax.adam(0.1, *(0.9, 0.99)[:: 1 - 2 * i]),
    "rate of 1": lambda i: optax.sgd((1, -1)[i]),
    "order": lambda i: optax.chain(*(optax.clip(0.5), optax.scale(3))[:: 1 - 2 * i]),
    "kind of schedule": lambda i: optax.sgd(optax.exponential_decay(0.1, 9, 0.5, staircase=i > 0)),
    "injected": lambda i: optax.inject_hyperparams(optax.adam)(learning_rate=RATES[i]),
    "MultiSteps": lambda i: optax.MultiSteps(optax.adam(0.1), 2 + i),
    "lookahead": lambda i: optax.lookahead(optax.adam(0.1), 5, RATES[i]),
    "literal": lambda i: optax.sgd(cell(f"it = lambda step: {RATES[i]} / (1 + step)")),
    "global": lambda i: optax.sgd(cell("it = lambda step: rate", rate=RATES[i])),
    "default": lambda i: cell("it = lambda step, own=rate: own", rate=RATES[i]),
    "helper": lambda i: cell(f"def f(n): return n and f(n - {1 + i})\nit = lambda n: f(n)"),
    "module": lambda i: cell("it = lambda step: settings.rate", settings=module(rate=RATES[i])),
    "table": lambda i: cell("it = lambda x: table[x]", table=pd.Series([1, 2], [*"abc"][i:][:2])),
    "jitted": lambda i: cell(f"it = jax.jit(lambda x: x + {i})"),
    "mapped": lambda i: cell(f"def f(x): return x + {i}\nit = jax.vmap(f)"),
    "bound method": lambda i: sp.CRF(transition_inputs={"ab"[i]}.__contains__),
    "plain object": lambda i: sp.CRF(transition_inputs=cell(PICKER.format(words={"ab"[i]}))),
    "network's code": lambda i: network("*+"[i]),
    "family's code": lambda i: family(kind=("Laplace", "Cauchy")[i]),
    "family's constraint": lambda i: family(constraint=("positive", "real")[i]),
    "prior's transform": lambda i: nd.TransformedDistribution(nd.Normal(), TRANSFORMS[i]()),
    "guide": lambda i: partial(autoguide.AutoNormal, init_loc_fn=init_to_median(num_samples=1 + i)),
    "columns": lambda i: sp.Sequences([pd.DataFrame([[1, 2]], columns=[*"ab"[:: 1 - 2 * i]])]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_is_made_again_matches_and_what_differs_does_not(name):
    assert digest(PAIRS[name](0)) == digest(PAIRS[name](0)) != digest(PAIRS[name](1))


def test_a_prior_is_the_same_whatever_the_order_of_its_fields(monkeypatch):
    """NumPyro keeps them in a set, whose order differs from one process to the next."""
    before, names = digest(nd.Normal(1, 2)), nd.Normal.gather_pytree_data_fields()
    monkeypatch.setattr(nd.Normal, "gather_pytree_data_fields", lambda *_: names[::-1])
    assert digest(nd.Normal(1, 2)) == before != digest(nd.Normal(2, 1))


def test_a_variable_that_only_shares_an_attributes_name_does_not_count():
    assert len({digest(cell("it = lambda x: x.rate", rate=rate)) for rate in RATES}) == 1


def test_a_network_is_the_same_after_it_has_run():
    model = network("*")
    before = digest(model)
    jax.eval_shape(model.scorer, np.ones(2))
    assert digest(model) == before


def test_the_main_program_is_the_users_own_wherever_it_lies(monkeypatch):
    """As under `python -m cProfile`."""
    monkeypatch.setitem(sys.modules, "__main__", module(__file__=shutil.__file__))
    assert digest(family("Laplace")) != digest(family("Cauchy"))


def tagged(label):
    return sp.Chunks([sp.Sequences(inputs=[[*"ab"]], labels=[[*x]]) for x in ("xy", label)])


CALLS = {
    "later readings": lambda i: partial(sp.fit_em, MODEL, sp.Chunks([COUNTS, COUNTS + i])),
    "later labels": lambda i: partial(sp.fit_gradient, sp.CRF(), tagged(("xy", "yx")[i])),
    "optimiser": lambda i: partial(sp.fit_gradient, MODEL, COUNTS, optimizer=PAIRS["Nesterov"](i)),
    "SVI's optimiser": lambda i: partial(sp.fit_svi, MODEL, COUNTS, optimizer=PAIRS["Nesterov"](i)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_fitter_refuses_the_checkpoint_of_another_call(name, tmp_path, monkeypatch):
    def began():
        raise RuntimeError("The fit has begun.")

    monkeypatch.setattr(_checkpointer, "require_unforked", began)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="has begun"):
            CALLS[name](0)(checkpoint=tmp_path / "progress")
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        CALLS[name](1)(checkpoint=tmp_path / "progress")


def test_a_checkpoint_of_format_1_is_refused_for_a_changed_later_chunk(tmp_path):
    kept = shutil.copy(Path(__file__).parents[1] / "storage" / "format1.checkpoint", tmp_path)
    with pytest.raises(ValueError, match=r"not a checkpoint of this fit.*earlier seqppl"):
        sp.fit_em(MODEL, sp.Chunks([COUNTS[:50], COUNTS[50:] + 1]), restarts=2, checkpoint=kept)
