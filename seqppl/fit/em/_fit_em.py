"""`fit_em`: the best of several runs of Baum-Welch."""

from functools import partial
from os import PathLike
from typing import Any

from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._baum_welch import run_em
from seqppl.fit.em._sojourns import with_room
from seqppl.fit.results._finish import finish
from seqppl.fit.results._fit import Fit
from seqppl.fit.results._staying import with_states_staying
from seqppl.fit.search._search import Effort, best_of
from seqppl.fit.smoothing._finish import finish_smoothed, require_smoothable
from seqppl.fit.task._penalties import Smoothing
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.runtime._arguments import non_negative, whole_number


def fit_em(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    tied: Any = None,
    priors: Any = None,
    lambdas: Any = None,
    penalties: Any = None,
    restarts: int | None = None,
    moves: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> Fit:
    """Maximum likelihood by Baum-Welch or, with `priors`, the posterior mode.

    A parameter that no `m_step` gives in closed form takes a few steps of L-BFGS in each iteration.

    `fixed` lists the paths of parameters that stay as given, or maps a path to a mask that is True
    for the entries that do. `tied` maps a path to integers of its shape: entries with the same
    positive integer share one value, also under different paths, and 0 leaves an entry free.
    `priors` maps paths to NumPyro distributions.

    The lambdas of smooths and random effects, `s(x)` and `re(id)`, are chosen from the data.
    `lambdas` fixes them: one number for all, or a dict from a term or a path to a number or to an
    array with one for each transition or state. `penalties` adds terms of your own. It maps a name
    to a penalty matrix, as a frame whose columns are named as the inputs are.

    The fit makes `restarts` fresh starts: by default 10, or 1 if the emission is given or every
    step is labelled. It abandons those that cannot catch up with the best. If they disagree, it
    tries to improve the best by merging two states and splitting another. `moves` sets the number
    of such tries, and with 0 every start runs to its end.

    A run stops when the gain per observation falls below `tol`; with 0 it takes exactly `max_iter`
    iterations. `data` may be `Chunks`.

    An interrupted fit goes on with `resume`. `checkpoint` names a file that keeps the progress, so
    that the same call goes on from there in another process.

    >>> import seqppl as sp
    >>> fit = fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    max_iter, tol = whole_number("max_iter", max_iter), non_negative("tol", tol)
    if getattr(model, "conditional", False):
        raise TypeError(f"A {type(model).__name__} has no EM step. Use fit_gradient or fit_nuts.")
    model, data = with_room(model, data, fixed, priors, progress)
    smoothing = Smoothing(lambdas, penalties)
    task = Task(model, data, fixed, priors, seed, progress=progress, tied=tied, smoothing=smoothing)
    require_smoothable(task)
    effort = Effort.of(task, restarts, moves, tol)
    same: Values = {"tied": tied, "priors": priors, "max_iter": max_iter, "tol": tol, "seed": seed}
    refit = partial(fit_em, data=data, restarts=1, progress=progress, **same, **smoothing._asdict())

    def work(checkpointer: Checkpointer) -> Fit:
        run = partial(run_em, task, max_iter=max_iter, tol=tol)
        best, runs = best_of(task, "EM", effort, progress, checkpointer, run)
        plain = partial(finish, task, "EM", warn_of_cap=tol > 0)
        finished = partial(
            finish_smoothed, task, best, runs, plain, data, max_iter, progress, checkpointer
        )
        return with_states_staying(task, best, finished, refit)

    return task.checkpointed(work, checkpoint, "EM", effort.asked, max_iter, tol)
