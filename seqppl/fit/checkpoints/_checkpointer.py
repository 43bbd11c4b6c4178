"""A fit's progress, kept so that it outlives an interrupt or, in a checkpoint, its process.

A fit is a fixed series of loops. Run again with its `Checkpointer`, it skips those that are
finished and takes up the last where it stopped, so the result is that of an unbroken fit.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from seqppl import _archive
from seqppl._archive import is_key, on_host
from seqppl.fit.checkpoints._digest import digest
from seqppl.runtime._arguments import warn
from seqppl.runtime._devices import several_processes
from seqppl.runtime._machine import require_unforked
from seqppl.runtime._threads import as_here

Result = TypeVar("Result")
Records = dict[str, np.ndarray]
Kept = Literal["all", "finished runs", "nothing"]
Older = Callable[[str, list[Records]], Kept]
"""From the digest and the finished runs of a checkpoint of format 1: what a fit may take up."""

_PAUSE = 10.0  # The least seconds between two checkpoints.
_LATEST: list[tuple["Checkpointer", Callable[[], Any]]] = []


class Checkpointer:
    """`finished` has a summary of each finished loop. With `halted`, loops take no more steps."""

    def __init__(
        self, path: Path | None = None, digest: str = "", older: Older | None = None
    ) -> None:
        self.finished: list[Records] = []
        self.halted = False
        self._leaves: list[np.ndarray] = []
        self._records: Records = {}
        self._path, self._digest, self._due = path, digest, np.inf
        if path is not None and path.exists():
            self._read(path, older)
        self._write()

    @property
    def done(self) -> int:
        """The steps that the present loop is known to have taken."""
        return _length(self._records)

    def loop(
        self,
        advance: Callable[[Any, int], tuple[Any, Records]],
        state: PyTree,
        limit: int,
        bar: Any,
        going: Callable[[Any], bool] = lambda state: True,
    ) -> tuple[Any, Records]:
        """`advance` takes the state and the number of steps so far, and records those it adds."""
        state, parts = self._restored(state), [self._records] * bool(self._records)
        now = state, len(parts), self.done  # One name, which an interrupt cannot leave half set.
        limit = min(limit, max(self.done, 2)) if self.halted else limit
        bar.update(self.done)
        with _deferring_interrupts() as asked:
            try:
                while now[2] < limit and going(now[0]) and not asked:
                    state, records = advance(now[0], now[2])
                    parts.append(records)
                    now = state, len(parts), now[2] + _length(records)
                    bar.update(_length(records))
                    if time.monotonic() > self._due:
                        self._keep(now[0], parts)
                        self.write()
            except BaseException:
                self._keep(now[0], parts[: now[1]])
                raise
            if asked or self._path:
                self._keep(now[0], parts)
        if asked:
            raise KeyboardInterrupt
        return now[0], _joined(parts)

    def finish(self, summary: Records) -> None:
        self.finished, self._leaves, self._records = [*self.finished, summary], [], {}

    def write(self) -> None:
        """A full disk, or a folder that has gone, must not cost the fit itself."""
        try:
            self._write()
        except OSError as error:
            self._due = time.monotonic() + 10 * _PAUSE
            warn(f"The checkpoint could not be written, which does not stop the fit: {error}")

    def _write(self) -> None:
        if self._path is None:
            return
        began, groups = time.monotonic(), [self._records, *self.finished]
        arrays = {f"state/{i}": leaf for i, leaf in enumerate(self._leaves)}
        arrays |= {
            f"{g}/{i}": x for g, own in enumerate(groups) for i, x in enumerate(own.values())
        }
        contents = {"state": len(self._leaves), "groups": list(map(list, groups))}
        _archive.write(self._path, {"checkpoint": self._digest} | contents, arrays)
        self._due = time.monotonic() + max(_PAUSE, 20 * (time.monotonic() - began))

    def _read(self, path: Path, older: Older | None) -> None:
        manifest, arrays = _archive.read(path)
        kept, advice = "nothing", ""
        if written := manifest.get("checkpoint"):
            with _archive.blamed_on(path):
                self._leaves = [arrays[f"state/{i}"] for i in range(manifest["state"])]
                self._records, *self.finished = (
                    {name: arrays[f"{g}/{i}"] for i, name in enumerate(names)}
                    for g, names in enumerate(manifest["groups"])
                )
            if manifest["version"] == 1:
                kept = older(written, self.finished) if older else kept
                advice = " An earlier seqppl wrote it, and may have recorded too little to tell."
            elif written == self._digest:
                kept = "all"
        if kept == "nothing":
            raise ValueError(
                f"{path} is not a checkpoint of this fit: of the same model, data, arguments, code "
                f"of your own and precision.{advice} Name another file, or delete it to start "
                "afresh."
            )
        if kept == "finished runs" and self._records:
            self._start_again()

    def _start_again(self) -> None:
        warn("The checkpoint is of another release, so its last run starts again.")
        self._leaves, self._records = [], {}

    def _keep(self, state: PyTree, parts: list[Records]) -> None:
        """A step that was cut short may have used up its state. Then the one kept before stays."""
        leaves = jax.tree.leaves(state)
        if parts and not any(isinstance(x, jax.Array) and x.is_deleted() for x in leaves):
            self._leaves, self._records = list(map(on_host, leaves)), _joined(parts)

    def _restored(self, start: PyTree) -> PyTree:
        if not self._records:
            return start
        leaves, structure = jax.tree.flatten(start)
        if [on_host(x).shape for x in leaves] != [x.shape for x in self._leaves]:
            self._start_again()
            return start
        return jax.tree.unflatten(structure, map(_like, leaves, self._leaves))


def checkpointed(
    work: Callable[[Checkpointer], Result],
    rng: np.random.Generator,
    checkpoint: Any,
    identity: Callable[[], Any],
    older: Older | None = None,
) -> Result:
    """`work` draws only from `rng`. `identity` gives all that tells this fit from another."""
    if checkpoint is None:
        checkpointer = Checkpointer()
    elif several_processes():
        raise ValueError("A fit over several processes takes no checkpoint.")
    else:
        checkpointer = Checkpointer(
            _archive.as_path("checkpoint", checkpoint), digest(identity()), older
        )
    start = rng.bit_generator.state

    def attempt() -> Result:
        require_unforked()
        rng.bit_generator.state = start
        try:
            return work(checkpointer)
        except KeyboardInterrupt as stop:
            if not several_processes():
                _LATEST[:] = [(checkpointer, as_here(attempt))]
                stop.add_note("seqppl.resume() goes on with this fit, or ends it with stop=True.")
            raise
        finally:
            if not checkpointer.halted:
                checkpointer.write()

    return attempt()


def resume(*, stop: bool = False) -> Any:
    """Go on with the fit that was last interrupted in this process, and return its result.

    The result is that of a fit that was never interrupted. With `stop=True` it is what the fit has
    reached so far, and the fit can still be resumed. To outlive the process, a fit needs
    `checkpoint=`.
    """
    if not _LATEST:
        raise ValueError(
            "No interrupted fit is waiting in this process. To go on from a checkpoint, call the "
            "fitter again with the same arguments."
        )
    ((checkpointer, attempt),) = _LATEST
    checkpointer.halted = bool(stop)
    result = attempt()
    if not stop:
        _LATEST.clear()
    return result


@contextmanager
def _deferring_interrupts() -> Iterator[list[int]]:
    """The first is only noted, so that the step under way can end. A second is raised at once."""
    asked: list[int] = []
    usual = signal.default_int_handler
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not usual
    ):
        yield asked
        return

    def note(number: int, frame: Any) -> None:
        asked.append(number)
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, note)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, usual)


def _length(records: Records) -> int:
    return len(next(iter(records.values()), ()))


def _joined(parts: list[Records]) -> Records:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _like(model: Any, kept: np.ndarray) -> Any:
    value: Any = kept.astype(on_host(model).dtype)
    if not isinstance(model, jax.Array):
        return value
    value = jax.random.wrap_key_data(value) if is_key(model) else value
    return jax.device_put(value, model.sharding if model.committed else None)
