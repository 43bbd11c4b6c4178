"""The checks of a Bayesian fit's draws."""

from collections.abc import Iterator
from functools import partial

from seqppl.drawing import _traces
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._diagnostics import FEWEST_EFFECTIVE, LARGEST_R_HAT
from seqppl.fit.bayes._reported import reported
from seqppl.reporting._page import Block, Heading, Omission, Verdict
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import Subject
from seqppl.reporting._tables import table
from seqppl.runtime._arguments import counted

_LISTED, _TRACED = 10, 4


def sampling(subject: Subject) -> Iterator[Block]:
    if not subject.is_bayesian:
        return
    fit = subject.source
    if fit.history is not None:
        yield Heading("The variational fit")
        yield (
            "The fit is an approximation to the posterior, whose intervals tend to be too narrow. "
            "The curve is the loss that it minimised, which should have levelled off."
        )
        yield picture(partial(_traces.losses, fit.history), "The negative ELBO at each step.")
    elif fit._stats and subject.has_many_draws:
        yield Omission("the sampler's diagnostics", "They are slow for so many parameters.")
    elif fit._stats:
        yield from _chains(fit)


def _chains(fit: BayesianFit) -> Iterator[Block]:
    frame = fit._table.reset_index(names="parameter").dropna(subset="r_hat")
    yield Heading("The sampler")
    if frame.empty:
        yield Verdict("Sampler", "The chains are too short to show that they converged.", False)
        return
    yield (
        "R-hat compares the chains, and is near 1 if they agree. The effective sample size (ESS) "
        "is the number of independent draws that they are worth. In the traces, the chains should "
        "overlap and show no trend."
    )
    worst = frame.sort_values("r_hat", ascending=False, kind="stable")
    shown = worst[["parameter", "r_hat"]].assign(ESS=worst["ess"].round())
    caption = "The parameters with the largest R-hat"
    yield table(shown.rename(columns={"r_hat": "R-hat"}), caption, index=False, rows=_LISTED)
    values, traced = reported(fit._draws)[0], worst.head(_TRACED)
    draw = partial(_traces.chains, list(traced["parameter"]), values[..., traced.index])
    yield picture(draw, "Each chain's draws of the parameters with the largest R-hat.")
    r_hat, ess = frame["r_hat"].max(), frame["ess"].min()
    divergences = int(fit._stats["diverging"].sum())
    passed = bool(r_hat <= LARGEST_R_HAT and ess >= FEWEST_EFFECTIVE and not divergences)
    text = (
        f"The chains {'converged' if passed else 'may not have converged'}: R-hat is at most "
        f"{r_hat:.3f} and the effective sample size at least {ess:,.0f}, with "
        f"{counted(divergences, 'divergence')}."
    )
    yield Verdict("Sampler", text, passed)
