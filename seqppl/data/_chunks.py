"""`Chunks`: data that is read a piece at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame
from seqppl.runtime._arguments import counted

Value = TypeVar("Value")


class Chunks:
    """Data too large for memory, for `fit_em`, `fit_gradient`, `fit_svi` and `log_likelihood`.

    `source` is a function that yields the chunks, or anything that can be iterated over again.
    Each chunk holds whole sequences, as `Sequences` or in any form that they take. A fit reads all
    the chunks for each iteration, and holds one at a time, beside a sample of them all from which
    it starts.

    >>> import seqppl as sp
    >>> truth = sp.HMM(1, sp.emissions.Poisson(3), initial=[1], transition=[[1]])
    >>> chunks = Chunks(lambda: (truth.simulate(100, 50, seed=i) for i in range(4)))
    >>> fit = sp.fit_em(sp.HMM(1, sp.emissions.Poisson()), chunks)
    >>> round(fit.model.emission.rate.item(), 1)
    3.0
    """

    def __init__(self, source: Callable[[], Iterable[Any]] | Iterable[Any]) -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                "A fit reads the chunks many times, and this iterator can be read once. "
                "Give the function that makes it: Chunks(read), or Chunks(lambda: read(path))."
            )
        if (
            is_frame(source)
            or isinstance(source, str)
            or not (callable(source) or isinstance(source, Iterable))
        ):
            raise TypeError(
                f"Chunks takes a function that yields them, or a list, got {type(source).__name__}."
            )
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        return iter(self._source() if callable(self._source) else self._source)

    def __repr__(self) -> str:
        return f"Chunks({self._source!r:.60})"


class Passes:
    """Passes over chunks, each of which must find the same data. `read` checks each chunk."""

    def __init__(self, chunks: Chunks, read: Callable[[Any], Sequences]) -> None:
        self._chunks, self._read = chunks, read
        self._steps: int | None = None

    def map(self, function: Callable[[Sequences], Value]) -> Iterator[Value]:
        return self.numbered(lambda _, data: function(data))

    def numbered(self, function: Callable[[int, Sequences], Value]) -> Iterator[Value]:
        """`function` also takes the chunk's number. Chunks without steps are skipped."""
        steps = 0
        for index, chunk in enumerate(self._chunks):
            try:
                data = self._read(chunk)
                steps += data.layout.size
                if data.layout.size:
                    yield function(index, data)
            except (ValueError, TypeError) as error:
                error.add_note(f"This is in chunk {index}, counting from 0.")
                raise
        if self._steps not in (None, steps):
            raise ValueError(
                f"The chunks held {counted(self._steps or 0, 'step')} at first, and {steps:,} on a "
                "later pass. Their source must give the same data each time."
            )
        self._steps = steps
