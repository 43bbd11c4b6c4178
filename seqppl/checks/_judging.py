"""What a rule really cost, beside what it expected and beside simpler rules."""

from collections.abc import Callable, Iterable
from html import escape
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._bootstrap import blocks_of
from seqppl.checks._report import Report
from seqppl.checks._truth import Costs, Truth
from seqppl.decisions._decision import Decision, Loss, decide, require_posterior
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import as_html, generator, non_negative
from seqppl.runtime._progress import tracked


class Judgement(Report):
    """The table of `judge`. Its `notes` say, by rule, how the interval was made or why none was."""

    def __init__(
        self, frame: pd.DataFrame, draw: Callable[[Any], Any], notes: dict[str, str]
    ) -> None:
        super().__init__(frame, draw)
        self.notes = notes

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self._lines()])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + as_html("<br>".join(map(escape, self._lines())))

    def _lines(self) -> list[str]:
        return [f"{rule}: {note}" for rule, note in self.notes.items()]


def judge(
    posterior: Posterior,
    loss: Loss,
    decision: Decision | None = None,
    *,
    level: float = 0.95,
    seed: int = 0,
) -> Judgement:
    """Total expected and realised cost on labelled data, beside those of simpler rules.

    These are trusting Viterbi's path, the constant action that is best in hindsight and, on a
    calibrated posterior, the uncalibrated model's Viterbi. `difference` is what each costs more
    than the decision. Its interval, from `lower` to `upper`, and the realised total's standard
    error come from whole sequences or, where those are few, from long blocks of steps.

    `CostMatrix` and `Hamming` count the steps that have labels. Other losses need each sequence
    labelled throughout, or not at all. Pass `decision` to judge one already made, such as an
    `Alarm`'s.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 4]), initial=[0.5, 0.5],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> posterior = model.infer(model.simulate(20, 5))
    >>> judge(posterior, sp.losses.CostMatrix([[0, 9], [1, 0]])).to_frame().index.tolist()
    ['decision', 'Viterbi', 'constant']
    """
    if not 0 < non_negative("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, got {level}.")
    rng, truth = generator(seed), Truth(posterior, loss)
    decision = decide(posterior, loss) if decision is None else decision
    if not isinstance(decision, Decision) or len(decision.actions) != len(posterior):
        raise ValueError("decision must be one made on the same sequences as the posterior.")
    ours = truth.costs(decision._actions_in_time())
    costs = {"decision": ours, "Viterbi": truth.costs(truth.viterbi(posterior))}
    constant, costs["constant"] = truth.best_constant()
    if (uncalibrated := posterior.uncalibrated) is not posterior:
        costs["uncalibrated Viterbi"] = truth.costs(truth.viterbi(uncalibrated))
    rows, notes = {}, {}
    for rule, own in costs.items():
        rows[rule] = {
            "expected": truth.expected(decision) if own is ours else np.nan,
            "realised": own.total,
            "standard_error": blocks_of(*own, truth.lengths).standard_error,
        }
        if own is not ours:
            columns, notes[rule] = _compared(own.less(ours), truth, level, rng)
            rows[rule] |= columns
    notes["constant"] = f"{constant}; {notes['constant']}"
    if not truth.steps.all():
        judged = f"judged on the {truth.steps.sum():,} of {len(truth.steps):,} steps with labels."
        notes = {"decision": judged} | notes
    frame = pd.DataFrame(list(rows.values()), list(rows))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _checks

        names = [f"constant: {constant}" if rule == "constant" else rule for rule in rows]
        bounds = ours.total + frame[["lower", "upper"]].to_numpy()
        expected, realised = frame[["expected", "realised"]].to_numpy().T
        return _checks.costs(ax, names, expected, realised, bounds, level)

    return Judgement(frame, draw, notes)


def _compared(
    extra: Costs, truth: Truth, level: float, rng: np.random.Generator
) -> tuple[dict[str, float], str]:
    """A rule's difference from the decision, with its interval and a note on that."""
    blocks = blocks_of(*extra, truth.lengths)
    columns = {"difference": extra.total, "lower": np.nan, "upper": np.nan}
    if not np.any(extra.by_sequence if extra.by_step is None else extra.by_step):
        return columns, "no interval, as it costs the same as the decision throughout."
    if blocks.shortage:
        return columns, f"no interval, as {blocks.shortage}."
    if (margins := blocks.margins(level, rng)) is None:
        return columns, f"no interval, as the difference is the same in most of the {blocks.name}."
    columns.update(lower=extra.total + margins[0], upper=extra.total + margins[1])
    return columns, f"{100 * level:g}% interval from {blocks.name}."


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
    require_posterior(posterior)
    names = list(signature(make_loss).parameters)[:2] if callable(make_loss) else []
    if len(names) < 2 or isinstance(make_loss, Loss):
        raise TypeError("make_loss must be a function of two prices that returns a loss.")
    swept = [
        non_negative("Each ratio", x)
        for x in (2.0 ** np.arange(-6, 7) if ratios is None else ratios)
    ]
    free, *unit = (Truth(posterior, make_loss(*x)) for x in ((0, 0), (1, 0), (0, 1)))

    def errors(actions: list[Any]) -> list[float]:
        """What each price is paid for. Any other cost in the loss is left out."""
        other = free.costs(actions).total
        return [truth.costs(actions).total - other for truth in unit]

    rows = []
    for ratio in tracked(swept, "Sweeping", posterior._mixture.chains.progress):
        loss = make_loss(ratio, 1)
        decision, truth = decide(posterior, loss), Truth(posterior, loss)
        actions = decision._actions_in_time()
        realised = [truth.costs(x).total for x in (actions, truth.viterbi(posterior))]
        rows.append([*errors(actions), truth.expected(decision), *realised])
    frame = pd.DataFrame(
        rows, pd.Index(swept, name="ratio"), [*names, "expected", "realised", "Viterbi"]
    )
    baseline = errors(Truth(posterior, make_loss(1, 1)).viterbi(posterior))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _checks

        return _checks.trade_off(ax, names, np.array(swept), frame.to_numpy()[:, :2], baseline)

    return Report(frame, draw)
