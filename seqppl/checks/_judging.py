"""What a rule really cost, beside what it expected and beside Viterbi's path."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._report import Report, true_codes
from seqppl.data._values import name_array
from seqppl.decisions._decision import Decision, Loss, decide
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import listing, non_negative
from seqppl.runtime._progress import tracked


def judge(posterior: Posterior, loss: Loss, decision: Decision | None = None) -> Report:
    """Total expected and realised cost on labelled data, beside that of trusting Viterbi's path.

    The standard error is that of the realised total, from its spread across sequences. Pass
    `decision` to judge one already made, such as an `Alarm`'s.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 4]), initial=[0.5, 0.5],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> posterior = model.infer(model.simulate(20, 5))
    >>> judge(posterior, sp.losses.CostMatrix([[0, 9], [1, 0]])).to_frame().index.tolist()
    ['decision', 'Viterbi']
    """
    truths = _truths(posterior)
    decision = decide(posterior, loss) if decision is None else decision
    if not isinstance(decision, Decision) or len(decision.actions) != len(truths):
        raise ValueError("decision must be one made on the same sequences as the posterior.")
    loss = loss._in_time(posterior._data)
    rules = {"decision": decision._actions_in_time(), "Viterbi": _viterbi(posterior, loss)}
    costs = pd.DataFrame({name: loss._realised(posterior, x, truths) for name, x in rules.items()})
    frame = pd.DataFrame(
        {
            "expected": pd.Series({"decision": decision.expected_cost.sum()}),
            "realised": costs.sum(),
            "standard_error": costs.std() * np.sqrt(len(costs)),
        },
        list(rules),
    )

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _checks

        return _checks.costs(ax, list(rules), *frame.to_numpy().T)

    return Report(frame, draw)


def trade_off(
    posterior: Posterior,
    make_loss: Callable[[float, float], Loss],
    ratios: Iterable[float] | None = None,
) -> Report:
    """The two kinds of error made on labelled data, as the ratio of their prices sweeps.

    `make_loss` builds a loss from two prices, as in
    `lambda miss, false_alarm: CostMatrix([[0, miss], [false_alarm, 0]])`. The first is set to each
    of `ratios`, by default 1/64 to 64, and the second to 1. Columns take the arguments' names.
    """
    truths = _truths(posterior)
    names = list(signature(make_loss).parameters)[:2] if callable(make_loss) else []
    if len(names) < 2 or isinstance(make_loss, Loss):
        raise TypeError("make_loss must be a function of two prices that returns a loss.")
    swept = [
        non_negative("Each ratio", x)
        for x in (2.0 ** np.arange(-6, 7) if ratios is None else ratios)
    ]
    posterior, data = posterior._in_time(), posterior._data

    def priced(first: float, second: float) -> Loss:
        return make_loss(first, second)._in_time(data)

    free, *unit = priced(0, 0), priced(1, 0), priced(0, 1)

    def errors(actions: list[Any]) -> list[float]:
        """What each price is paid for. Any other cost in the loss is left out."""
        other = free._realised(posterior, actions, truths).sum()
        return [loss._realised(posterior, actions, truths).sum() - other for loss in unit]

    rows = []
    for ratio in tracked(swept, "Sweeping", posterior._mixture.chains.progress):
        loss = priced(ratio, 1)
        decision = decide(posterior, loss)
        rules = decision.actions, _viterbi(posterior, loss)
        realised = [loss._realised(posterior, actions, truths).sum() for actions in rules]
        rows.append([*errors(decision.actions), decision.expected_cost.sum(), *realised])
    frame = pd.DataFrame(
        rows, pd.Index(swept, name="ratio"), [*names, "expected", "realised", "Viterbi"]
    )
    baseline = errors(_viterbi(posterior, priced(1, 1)))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _checks

        return _checks.trade_off(ax, names, np.array(swept), frame.to_numpy()[:, :2], baseline)

    return Report(frame, draw)


def _truths(posterior: Posterior) -> list[np.ndarray]:
    codes = true_codes(posterior)
    for row in np.flatnonzero(codes < 0)[:1]:
        problem, advice = "unknown", "Judge on sequences that are labelled throughout."
        if codes[row] != -1:
            problem = f"not one of {listing(posterior.state_names)}"
            advice = "Name it among the model's states. checks.accuracy counts it as an error."
        raise ValueError(
            f"The label at {posterior._data.locate(row)} is {problem}, so the realised cost is "
            f"unknown. {advice}"
        )
    return posterior.layout.split(name_array(posterior.state_names)[codes])


def _viterbi(posterior: Posterior, loss: Loss) -> list[Any]:
    paths = enumerate(posterior._in_time().best_path())
    return [loss._for_sequence(i)._trusting(path, posterior.state_names) for i, path in paths]
