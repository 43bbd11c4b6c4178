"""`fit_em`: the best of several runs of Baum-Welch."""

from functools import partial
from os import PathLike
from typing import Any

from seqppl._arguments import non_negative, whole_number
from seqppl.fit._baum_welch import run_em
from seqppl.fit._journal import Journal
from seqppl.fit._point import Fit, best_of, finish
from seqppl.fit._problem import Task
from seqppl.fit._visits import with_room
from seqppl.models._hmm import HMM


def fit_em(
    model: HMM,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> Fit:
    """Maximum likelihood by Baum-Welch or, with `priors`, the posterior mode.

    Parameters that have no closed-form update take a few gradient steps in each iteration.

    `fixed` lists the paths of parameters that stay as given, or maps a path to a mask that is True
    for the entries that do. `priors` maps paths to NumPyro distributions. The best of `restarts`
    starts is returned: by default 10, or 1 if the emission is given or every step is labelled. A
    run stops when the gain per observation falls below `tol`; with 0 it takes exactly `max_iter`
    iterations. `data` may be `Chunks`.

    An interrupted fit goes on with `resume`. `checkpoint` names a file that keeps the progress, so
    that the same call goes on from there in another process.

    >>> import seqppl as sp
    >>> fit = fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    max_iter, tol = whole_number("max_iter", max_iter), non_negative("tol", tol)
    if getattr(model, "_conditional", False):
        raise TypeError(f"A {type(model).__name__} has no EM step. Use fit_gradient or fit_nuts.")
    model, data = with_room(model, data, fixed, priors, progress)
    task = Task(model, data, fixed, priors, seed, progress=progress)
    starts = task.restarts(restarts)

    def work(journal: Journal) -> Fit:
        run = partial(run_em, task, max_iter=max_iter, tol=tol)
        return finish(task, "EM", *best_of(task, "EM", starts, progress, journal, run), tol > 0)

    return task.journalled(work, checkpoint, "EM", starts, max_iter, tol)
