"""What `fit_gradient` may minimise in place of the negative log-likelihood, and how it begins."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from seqppl.chain._differentiable import Beliefs, beliefs
from seqppl.chain._numerics import sum_steps
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.decisions._decision import Loss
from seqppl.decisions._smoothed import Labels, Terms, one_hot
from seqppl.fit.task._task import Task
from seqppl.models._batch import Batch, conditional_log_prob, single_labels
from seqppl.models._model import Model
from seqppl.parameters._precision import as_working_dtype

_NAMES = "likelihood", "conditional", "marginal"


class Criterion(NamedTuple):
    """`misfit(model, batch)` is a weighted total, and None stands for the negative log-likelihood.

    `size` is the weight of the steps that count in it, and `unit` is its unit in the user's.
    `step_costs` are a loss's, if they vary by step, for the batch to carry.
    """

    misfit: Partial | None
    size: float
    description: str = ""
    unit: float = 1
    step_costs: Any = None


def is_likelihood(objective: Any, model: Any) -> bool:
    """Refuses what is no objective. A conditional model's likelihood is the conditional one."""
    if isinstance(objective, Loss):
        return False
    if not isinstance(objective, str) or objective not in _NAMES:
        raise (ValueError if isinstance(objective, str) else TypeError)(
            'objective must be "likelihood", "conditional", "marginal", or a loss from '
            f"seqppl.losses such as Hamming(), got {objective!r:.80}."
        )
    conditional = getattr(model, "conditional", False)
    return objective == "likelihood" or (objective == "conditional" and conditional)


def criteria(task: Task, objective: str | Loss) -> list[Criterion]:
    """Those to minimise in turn, each from where the one before ended. The last is `objective`.

    The first is the ordinary fit, since the others are not convex. That may be so sure that a
    bounded cost has no slope, so a likelihood of the labels comes between it and a loss.
    """
    ordinary = Criterion(None, task.size)
    if is_likelihood(objective, task.model):
        return [ordinary]
    size = _weight_of_labels(task)
    conditional = Criterion(Partial(_conditional), size, "the labels' conditional likelihood")
    marginal = Criterion(
        Partial(_summed, Partial(_marginal_terms), None), size, "each label's marginal likelihood"
    )
    if isinstance(objective, str):
        return [ordinary, conditional if objective == "conditional" else marginal]
    if task.model.reads_time and objective._prices_time():
        raise ValueError(
            f"{type(objective).__name__} has no smoothed form for a model in continuous time. "
            'Train for "conditional", and then decide with this loss.'
        )
    by_step = objective._varies_by_step()
    if by_step and task.chunked:
        raise ValueError("Costs that vary by step need all the data in one Sequences, not Chunks.")
    smoothed = objective._in_time(task.data)._smoothed(task.model.state_names, task.data.layout)
    prices = None if by_step else jax.tree.map(as_working_dtype, smoothed.prices)
    cost = Criterion(
        Partial(_summed, smoothed.terms, prices),
        size,
        f"the smoothed cost of {objective!r}",
        smoothed.unit,
        smoothed.prices if by_step else None,
    )
    if objective._stepwise:
        return [ordinary, marginal, cost]
    return [ordinary, cost] if task.model.conditional else [ordinary, conditional, cost]


def _weight_of_labels(task: Task) -> float:
    def weight(data: Sequences) -> np.ndarray:
        rows, weights = np.flatnonzero(labels_found(data)[0] >= 0), data.step_weights()
        return np.array(len(rows) if weights is None else weights[rows].sum(), float)

    states = 0 if task.labels is None else len(np.unique(task.labels[task.labels >= 0]))
    if states < 2:
        raise ValueError(
            "This objective learns to tell the labels apart, and the data has "
            f"{'labels of only one state' if states else 'no labels'}. Label some steps of at "
            "least two states, or leave objective out."
        )
    if not (total := float(task.summed(weight))):
        raise ValueError("There is nothing to fit: every labelled sequence has a weight of 0.")
    return total


def _conditional(model: Model, batch: Batch) -> Float[Array, ""]:
    return -conditional_log_prob(model.potentials(batch._replace(labels=None)), batch)


def _summed(terms: Partial, prices: Any, model: Model, batch: Batch) -> Float[Array, ""]:
    """The weighted total of `terms`, under the posterior that does not know the labels."""
    chain = model.potentials(batch._replace(labels=None))
    weights = 1 if batch.weights is None else batch.weights
    # Even an impossible label may have no weight.
    labels = jnp.where(weights > 0, single_labels(batch), -1)
    prices = prices if batch.costs is None else batch.costs
    return sum_steps(weights * terms(beliefs(chain.lanes(), chain.substates), labels, prices))


def _marginal_terms(found: Beliefs, labels: Labels, _: None) -> Terms:
    return -jnp.where(one_hot(labels, found.states), found.log_marginals(), 0).sum(1)
