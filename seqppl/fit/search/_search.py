"""Which runs a fit makes, and which of them is the best."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from seqppl.fit._loop import Progress
from seqppl.fit._rival import Rival
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records
from seqppl.fit.results._runs import Run, agreeing, margin_of, rank_of
from seqppl.fit.task._collapse import collapsed_states
from seqppl.fit.task._problem import Problem
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.models._moves import moved_models
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import prefixed, under, values_of, with_values
from seqppl.runtime._arguments import whole_number
from seqppl.runtime._progress import progress_bar

_MOVES_PER_START, _MOST_MOVES = 3, 300  # The usual limit is the work, as below.
_WORK = 1.6  # Of the whole search, over that of the fresh starts had each run to its end.
_SETTING_UP = 2**14  # A run's work on the host, in steps times states of one iteration.
_LEAST_SETTING_UP = 10  # And in iterations.
_FEWEST_STARTS = 5  # Before the first move.
_STILL_GAINING = 3  # With fewer failures since its last gain, a search goes on regardless.
_STALE = 8  # After so many failures in a row, moves and fresh starts take turns.
_CONSENSUS = 0.7  # If this share of the starts agree on the best optimum, no move follows.

Runner = Callable[[Problem, Progress], Run]


class Effort(NamedTuple):
    """So many fresh `starts`, and then at most so many `moves`. With none, no run is cut short.

    If the number `is_chosen` by the user, all the moves are made. Otherwise they follow only if the
    starts disagree, and end when they have done their share of the work. Unless
    `is_every_start_due`, they may then take the place of the later starts.
    """

    starts: int
    moves: int = 0
    is_chosen: bool = False
    is_every_start_due: bool = True

    @classmethod
    def of(cls, task: Task, restarts: Any, moves: Any, tol: float) -> "Effort":
        """From a fitter's arguments.

        Where states may be spare, runs are not ranked by their objective, so none can be judged
        before its end.
        """
        starts = task.restarts(restarts)
        if moves is not None and whole_number("moves", moves, 0) and has_spare_states(task.model):
            raise ValueError(
                "A model that leaves states spare takes no moves, since each start has its own "
                "number of states in use. Raise restarts instead."
            )
        if moves is not None:
            return cls(starts, int(moves), is_chosen=True)
        if starts == 1 or not tol or has_spare_states(task.model) or task.model.conditional:
            return cls(starts)
        return cls(starts, min(_MOVES_PER_START * starts, _MOST_MOVES), False, restarts is not None)

    @property
    def asked(self) -> Any:
        """What a checkpoint must share. The usual moves follow from the other arguments."""
        return (self.starts, self.moves) if self.is_chosen else self.starts


def best_of(
    task: Task,
    label: str,
    effort: Effort,
    progress: bool,
    checkpointer: Checkpointer,
    run: Runner,
    start: Model | None = None,
    earlier: int = 0,
) -> tuple[Run, list[Run]]:
    """The best run, and all of them. Those that are checkpointed do not run again.

    A later stage of a fit has one run, from `start`, and follows so many `earlier` runs.
    """
    with task.placed(), progress_bar(label, None, " iterations", progress) as bar:
        search = Search(task, effort, run, Progress(checkpointer, bar), label, earlier)
        search.explore(start)
    return search.best, search.runs


class Search:
    """`runs` holds a run from each start and from each move, and `best` is one of them.

    Each depends only on those before it and on the task's random numbers, so that a checkpoint
    needs no more than the runs.
    """

    best: Run

    def __init__(
        self,
        task: Task,
        effort: Effort,
        run: Runner,
        progress: Progress,
        label: str,
        earlier: int = 0,
    ) -> None:
        self.runs: list[Run] = []
        self._task, self._effort, self._run, self._progress = task, effort, run, progress
        self._label, self._earlier, self._margin = label, earlier, margin_of(task)
        self._rank: tuple[bool, float] | None = None
        self._ended = False
        self._starts = 0  # The runs that are not moves.
        self._rankings = 0  # How often the moves from a best run have been worked out.
        self._failures = 0  # The runs since the last gain, or since the first move was wanted.

    def explore(self, start: Model | None = None, default_priors: Any = None) -> None:
        """Make the runs: half of the fresh starts, and then whatever their results call for."""
        task, effort, finished = self._task, self._effort, self._progress.checkpointer.finished
        starts = task.starts(effort.starts + effort.moves, default_priors)
        starts = starts if start is None else iter([task.problem(start)])
        if finished and "is_move" not in finished[0]:  # It is of a release that had no moves.
            self._effort = effort = Effort(effort.starts)
        moves = self._moves()
        while not (self._ended or self._is_complete()):
            if self._wants_a_move() and (moved := next(moves, None)) is not None:
                name = f"move {len(self.runs) - self._starts + 1}"
                gained = self._try(task.problem(moved, default_priors), name, is_move=True)
            elif self._starts >= effort.starts and self._is_confirmed():
                return
            else:
                name = f"start {self._starts + 1} of {max(effort.starts, self._starts + 1)}"
                gained = self._try(next(starts), name)
            if gained:
                moves, self._failures = self._moves(), 0
            elif self._rankings:
                self._failures += 1

    def _is_complete(self) -> bool:
        effort = self._effort
        if self._starts < (effort.starts if effort.is_every_start_due else 1):
            return False
        if len(self.runs) >= effort.starts + effort.moves:
            return True
        if effort.is_chosen or len(self.runs) < effort.starts:
            return False
        has_consensus = self._agreeing(moves=False) >= _CONSENSUS * effort.starts
        return has_consensus or self._has_done_its_work()

    def _wants_a_move(self) -> bool:
        """Moves begin early if the starts are far from agreeing. Once stale, they take turns.

        In a mixture, only every third run is a move, as no move clusters the sequences anew.
        """
        effort, made = self._effort, len(self.runs) - self._starts
        if made >= effort.moves or effort.is_chosen:
            return made < effort.moves and self._starts >= effort.starts
        if self._starts < effort.starts and not self._may_put_off_starts():
            return False
        if self._task.model.component_parts():
            return self._failures % 3 == 0
        return self._failures < _STALE or self._failures % 2 == 1

    def _may_put_off_starts(self) -> bool:
        """Not in a mixture, where only a fresh start clusters the sequences anew."""
        return (
            max(self._effort.starts / 2, _FEWEST_STARTS) <= self._starts < _MOST_MOVES
            and not self._task.model.component_parts()
            and 2 * self._agreeing(moves=False) <= self._starts
            and not self._has_done_its_work()
        )

    def _is_confirmed(self) -> bool:
        """Where there is no move to try, further starts go on until a second finds the best."""
        return not self._effort.is_chosen and self._wants_a_move() and self._agreeing() > 1

    def _has_done_its_work(self) -> bool:
        """Work is counted in iterations, and never by the clock, so that a seed repeats a fit."""
        scores = self._task.size * self._task.first.model.num_chain_states()
        setting_up = max(_SETTING_UP / scores, _LEAST_SETTING_UP)
        lengths = np.array([len(run.history) for run in self.runs])
        is_cut, is_move = np.transpose([(x.status == "abandoned", x.is_move) for x in self.runs])
        # An abandoned run would have taken twice as long, or as long as the others. That is only
        # a guess, so it may not add more than the run's setting up.
        saved = np.minimum(np.maximum(lengths, lengths[~is_cut].mean() - lengths), setting_up)
        whole = lengths + is_cut * saved
        done = lengths.sum() + setting_up * (len(lengths) + self._rankings)
        allowed = _WORK * self._effort.starts * (whole[~is_move].mean() + setting_up)
        return self._failures >= _STILL_GAINING and done >= allowed

    def _agreeing(self, moves: bool = True) -> int:
        return agreeing(self._task, self.best, [x for x in self.runs if moves or not x.is_move])

    def _moves(self) -> Iterator[Model]:
        """Those from the best run. Nothing is computed until the first is wanted."""
        task, self._rankings = self._task, self._rankings + 1
        yield from moved_models(task.model, self.best.model, task.data, task.rng)

    def _try(self, problem: Problem, name: str, is_move: bool = False) -> bool:
        """Make the next run, or take it from the checkpoint. Says if it found a better optimum."""
        (checkpointer, bar, _), place = self._progress, self._earlier + len(self.runs)
        bar.set_description_str(f"{self._label}, {name}", refresh=False)
        if place < len(checkpointer.finished):
            run = _from_record(self._task, checkpointer.finished[place])
        else:
            self._ended = checkpointer.halted
            if self._ended and self.runs and not checkpointer.done:
                return False
            run = self._run(problem, self._progress._replace(rival=self._rival()))
            run = run._replace(is_move=is_move)
            if not self._ended:
                checkpointer.finish(_as_record(self._task, run))
        self.runs.append(run)
        self._starts += not run.is_move
        gained = self._consider(run)
        bar.set_postfix_str(f"best log-likelihood {self.best.log_likelihood:.3f}", refresh=False)
        return gained

    def _rival(self) -> Rival | None:
        """There is none while the best run has a collapsed state, as any sound run beats it."""
        if not (self._effort.moves and self.runs):
            return None
        is_collapsed, objective = self._best_rank()
        return None if is_collapsed else Rival(objective, len(self.best.history), self._margin)

    def _best_rank(self) -> tuple[bool, float]:
        self._rank = self._rank or rank_of(self._task, self.best)
        return self._rank

    def _consider(self, run: Run) -> bool:
        if len(self.runs) == 1:
            self.best = run
            return True
        if run.status == "abandoned":
            return False
        rank, old = rank_of(self._task, run), self._best_rank()
        if not rank < old or (run.is_move and self._collapsed(run) > self._collapsed(self.best)):
            return False
        self.best, self._rank = run, rank
        return rank < (old[0], old[1] - self._margin)

    def _collapsed(self, run: Run) -> int:
        """A move may not gain by these, even where they rest on many repeated values."""
        return int(collapsed_states(self._task, run.model).sum())


def _as_record(task: Task, run: Run) -> Records:
    """With the state of the random numbers, on which the later starts depend."""
    own = run._asdict() | {"model": None, "rng": json.dumps(task.rng.bit_generator.state)}
    if run.status != "abandoned":
        own |= prefixed("model", values_of(task.original.expanded(run.model)))
    return {name: np.asarray(x) for name, x in own.items() if x is not None}


def _from_record(task: Task, kept: Records) -> Run:
    task.rng.bit_generator.state = json.loads(str(kept["rng"]))
    model = with_values(task.model, task.original.narrowed(under("model", kept)))
    level, status = float(kept["log_likelihood"]), str(kept["status"])
    is_move = bool(kept.get("is_move", False))
    return Run(model, level, kept["history"], status, kept.get("occupancy"), is_move)
