"""A fit's progress, kept so that it outlives an interrupt or, in a checkpoint, its process.

A fit is a fixed series of loops, such as one for each start. Run again with its `Checkpointer`, it
skips those that are finished and takes up the last where it stopped, so the result is that of an
unbroken fit.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from seqppl import _archive
from seqppl.fit.checkpoints._digest import digest
from seqppl.fit.checkpoints._progress import Progress, Records
from seqppl.runtime._arguments import warn
from seqppl.runtime._devices import several_processes
from seqppl.runtime._machine import require_unforked
from seqppl.runtime._threads import as_here

Result = TypeVar("Result")
Usable = Literal["all", "finished runs", "nothing"]
OlderCheck = Callable[[int, str, list[Records]], Usable]
"""Says how much of an older checkpoint a fit may use, from its format, digest and finished runs."""

_PAUSE = 10.0  # The least seconds between two checkpoints.
_INTERRUPTED: list[tuple["Checkpointer", Callable[[], Any]]] = []  # At most one: the latest fit.


class Checkpointer:
    """Runs a fit's loops, and keeps their progress in memory and, given a `path`, in a file.

    `finished` has a summary of each finished run. With `halted`, loops take no more steps.
    """

    def __init__(
        self, path: Path | None = None, digest: str = "", older: OlderCheck | None = None
    ) -> None:
        self.finished: list[Records] = []
        self.halted = False
        self._current = Progress()
        self._path, self._digest, self._due = path, digest, np.inf
        if path is not None and path.exists():
            self._read(path, older)
        self._write()

    @property
    def records(self) -> Records:
        """Those of the steps that the present loop is known to have taken."""
        return self._current.records

    @property
    def done(self) -> int:
        """The steps that the present loop is known to have taken."""
        return _length(self._current.records)

    def loop(
        self,
        advance: Callable[[Any, int], tuple[Any, Records]],
        state: PyTree,
        limit: int,
        bar: Any,
        going: Callable[[Any], bool] = lambda state: True,
    ) -> tuple[Any, Records]:
        """Advance `state` while it is `going`, to at most `limit` steps, and give all the records.

        `advance` takes the state and the number of steps so far. It returns the new state, and
        records with one entry for each step that it took.
        """
        state = self._restored(state)
        parts = [self._current.records] if self._current.records else []
        reached = _Reached(state, len(parts), self.done)
        limit = min(limit, max(self.done, 2)) if self.halted else limit
        bar.update(self.done)
        with _deferring_interrupts() as interrupts:
            try:
                while reached.steps < limit and going(reached.state) and not interrupts:
                    state, records = advance(reached.state, reached.steps)
                    parts.append(records)
                    reached = _Reached(state, len(parts), reached.steps + _length(records))
                    bar.update(_length(records))
                    if time.monotonic() > self._due:
                        self._keep(reached.state, parts)
                        self.write()
            except BaseException:
                self._keep(reached.state, parts[: reached.parts])
                raise
            if interrupts or self._path:
                self._keep(reached.state, parts)
        if interrupts:
            raise KeyboardInterrupt
        return reached.state, _joined(parts)

    def upgrade(self, convert: Callable[[dict[str, np.ndarray]], PyTree | None]) -> None:
        """`convert` takes the kept state's leaves by name. It gives None unless they are older."""
        kept = self._current
        if kept.names and (state := convert(dict(zip(kept.names, kept.leaves, strict=True)))):
            self._current = Progress.of(state, kept.records)

    def finish(self, summary: Records) -> None:
        """End the present run, which is kept from now on only as its `summary`."""
        self.finished, self._current = [*self.finished, summary], Progress()

    def write(self) -> None:
        """Write the file. A full disk, or a folder that has gone, must not cost the fit itself."""
        try:
            self._write()
        except OSError as error:
            self._due = time.monotonic() + 10 * _PAUSE
            warn(f"The checkpoint could not be written, which does not stop the fit: {error}")

    def _write(self) -> None:
        if self._path is None:
            return
        began, current = time.monotonic(), self._current
        groups = [current.records, *self.finished]
        arrays = {f"state/{i}": leaf for i, leaf in enumerate(current.leaves)}
        arrays |= {
            f"{g}/{i}": x for g, own in enumerate(groups) for i, x in enumerate(own.values())
        }
        manifest = {
            "checkpoint": self._digest,
            "state": len(current.leaves),
            "names": current.names,
            "groups": list(map(list, groups)),
        }
        _archive.write(self._path, manifest, arrays)
        self._due = time.monotonic() + max(_PAUSE, 20 * (time.monotonic() - began))

    def _read(self, path: Path, older: OlderCheck | None) -> None:
        manifest, arrays = _archive.read(path)
        usable, advice = "nothing", ""
        if written := manifest.get("checkpoint"):
            with _archive.blamed_on(path):
                leaves = [arrays[f"state/{i}"] for i in range(manifest["state"])]
                records, *self.finished = (
                    {name: arrays[f"{g}/{i}"] for i, name in enumerate(names)}
                    for g, names in enumerate(manifest["groups"])
                )
            self._current = Progress(records, leaves, manifest.get("names"))
            usable = "all" if written == self._digest else "nothing"
            is_older = manifest["version"] < _archive.VERSION
            if older and (is_older or usable == "nothing"):
                usable = older(manifest["version"], written, self.finished)
            if is_older:
                advice = " An earlier seqppl wrote it, and may have recorded too little to tell."
        if usable == "nothing":
            raise ValueError(
                f"{path} is not a checkpoint of this fit: of the same model, data, arguments, code "
                f"of your own and precision.{advice} Name another file, or delete it to start "
                "afresh."
            )
        if usable == "finished runs" and self._current.records:
            self._start_again()

    def _start_again(self) -> None:
        warn("The checkpoint is of another release, so its last run starts again.")
        self._current = Progress()

    def _keep(self, state: PyTree, parts: list[Records]) -> None:
        """A step that was cut short may have donated its state. Then the one kept before stays."""
        leaves = jax.tree.leaves(state)
        if parts and not any(isinstance(x, jax.Array) and x.is_deleted() for x in leaves):
            self._current = Progress.of(state, _joined(parts))

    def _restored(self, start: PyTree) -> PyTree:
        if not self._current.records:
            return start
        if (state := self._current.state_like(start)) is None:
            self._start_again()
            return start
        return state


class _Reached(NamedTuple):
    """How far a loop has come. It is one value, so that an interrupt cannot leave it half set."""

    state: PyTree
    parts: int
    steps: int


def checkpointed(
    work: Callable[[Checkpointer], Result],
    rng: np.random.Generator,
    checkpoint: Any,
    identity: Callable[[], Any],
    older: OlderCheck | None = None,
) -> Result:
    """Do a fit's `work`, so that `resume` or the file `checkpoint` can take it up if it is stopped.

    `work` must draw only from `rng`. `identity` gives all that tells this fit from another.
    """
    if checkpoint is None:
        checkpointer = Checkpointer()
    elif several_processes():
        raise ValueError("A fit over several processes takes no checkpoint.")
    else:
        checkpointer = Checkpointer(
            _archive.as_path("checkpoint", checkpoint), digest(identity()), older
        )
    return _attempt(work, checkpointer, rng, rng.bit_generator.state)


def _attempt(
    work: Callable[[Checkpointer], Result],
    checkpointer: Checkpointer,
    rng: np.random.Generator,
    start: Any,
) -> Result:
    """A closure would refer to itself, and hold the fit's data until a garbage collection."""
    require_unforked()
    rng.bit_generator.state = start
    try:
        return work(checkpointer)
    except KeyboardInterrupt as stop:
        if not several_processes():
            again = partial(_attempt, work, checkpointer, rng, start)
            _INTERRUPTED[:] = [(checkpointer, as_here(again))]
            stop.add_note("seqppl.resume() goes on with this fit, or ends it with stop=True.")
        raise
    finally:
        if not checkpointer.halted:
            checkpointer.write()


def resume(*, stop: bool = False) -> Any:
    """Go on with the fit that was last interrupted in this process, and return its result.

    The result is that of a fit that was never interrupted. With `stop=True` it is what the fit has
    reached so far, and the fit can still be resumed. To outlive the process, a fit needs
    `checkpoint=`.
    """
    if not _INTERRUPTED:
        raise ValueError(
            "No interrupted fit is waiting in this process. To go on from a checkpoint, call the "
            "fitter again with the same arguments."
        )
    ((checkpointer, attempt),) = _INTERRUPTED
    checkpointer.halted = bool(stop)
    result = attempt()
    if not stop:
        _INTERRUPTED.clear()
    return result


@contextmanager
def _deferring_interrupts() -> Iterator[list[int]]:
    """Note the first Ctrl-C in a list, so that the step under way can end. A second is raised."""
    interrupts: list[int] = []
    usual = signal.default_int_handler
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not usual
    ):
        yield interrupts
        return

    def note(number: int, frame: Any) -> None:
        interrupts.append(number)
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, note)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, usual)


def _length(records: Records) -> int:
    return len(next(iter(records.values()), ()))


def _joined(parts: list[Records]) -> Records:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
