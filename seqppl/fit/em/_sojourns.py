"""The pilot fit from which a model may choose its sizes, such as the `longest` of its durations."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from seqppl.data._chunks import Chunks
from seqppl.data._labels import without_labels
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._baum_welch import run_em
from seqppl.fit.search._search import Effort, best_of
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._fixed import fixed_masks

_STARTS = 4


def with_room(model: Any, data: Any, fixed: Any, priors: Any, progress: bool) -> tuple[Any, Any]:
    """The model with sizes that suit the data, and the data, which is converted only once."""
    if not isinstance(model, Model):  # `Task` refuses it.
        return model, data

    def pilot(
        simpler: Model, fixed: Mapping, priors: Mapping, measure: Callable, labelled: bool = True
    ) -> Any:
        nonlocal data
        data = data if isinstance(data, Chunks) else model.as_sequences(data)
        own = data if labelled else _unlabelled(model, data)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The real fit warns.
            task = Task(simpler, own, fixed, priors, 0, False, progress)
        effort = Effort(min(task.restarts(None), _STARTS))
        run = partial(run_em, task, max_iter=100, tol=1e-5)
        best = best_of(task, "Measuring sojourns", effort, progress, Checkpointer(), run)[0].model
        return task.summed(partial(measure, best))

    sized = model.sized_for_fit(
        pilot, fixed_masks(fixed), priors if isinstance(priors, Mapping) else {}
    )
    return sized, data


def _unlabelled(model: Model, data: Any) -> Any:
    if isinstance(data, Chunks):
        return Chunks(lambda: (_unlabelled(model, chunk) for chunk in data))
    return without_labels(model.as_sequences(data))
