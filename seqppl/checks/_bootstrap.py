"""The uncertainty of a total cost, from whole sequences or from contiguous blocks of steps."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from seqppl.runtime._arguments import counted

_RESAMPLES = 2000
_ENOUGH_SEQUENCES = 10  # With so many of about equal length, none is cut into blocks.
_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 50
_SHORTEST_BLOCK = 10
_LAGS_PER_BLOCK = 8  # Blocks of this many mean lags understate the variance by about an eighth.
_MOST_CELLS = 1000  # Longer series are summed into so many cells, which keeps the work small.
_MOST_GROUPS = 200


class Blocks(NamedTuple):
    """Parts of a total that are nearly independent, each less its share of that total.

    `name` says what they are. If there are too few for an interval, `shortage` says why.
    """

    deviations: Float[np.ndarray, " B"]
    name: str
    shortage: str = ""

    @property
    def standard_error(self) -> float:
        return float(_standard_error(self.deviations)) if len(self.deviations) > 1 else np.nan

    def margins(self, level: float, rng: np.random.Generator) -> tuple[float, float] | None:
        """What to add to the total for each end of its interval, by the studentised bootstrap.

        That allows for skewed costs and for few blocks. It gives None where so many blocks are
        alike that resamples often have no spread at all.
        """
        parts = self.deviations
        if len(parts) > _MOST_GROUPS:
            # Less the median, a group of parts that are all alike sums to 0, whatever its size.
            parts = _centred(_sums(rng.permutation(parts - np.median(parts)), _MOST_GROUPS))
        drawn = parts[rng.integers(len(parts), size=(_RESAMPLES, len(parts)))]
        totals, errors = drawn.sum(1), _standard_error(drawn)
        varied = errors > 1e-9 * np.abs(parts).max()
        pivots = np.divide(totals, errors, out=np.copysign(np.inf, totals), where=varied)
        tails = np.quantile(pivots, [(1 + level) / 2, (1 - level) / 2], method="nearest")
        if not np.isfinite(tails).all():
            return None
        lower, upper = -tails * self.standard_error
        return float(lower), float(upper)


def blocks_of(
    by_sequence: Float[np.ndarray, " S"],
    by_step: Float[np.ndarray, " N"] | None,
    lengths: Int[np.ndarray, " S"],
) -> Blocks:
    """Whole sequences where there are enough, since they are independent whatever lies within."""
    whole = Blocks(_centred(by_sequence), counted(len(lengths), "sequence"))
    effective = lengths.sum() ** 2 / (lengths.astype(float) ** 2).sum()
    if by_step is None:
        shortage = "the loss prices whole sequences"
    elif effective >= _ENOUGH_SEQUENCES:
        return whole
    else:
        length = int(max(_LAGS_PER_BLOCK * _mean_lag(_centred(by_step)), _SHORTEST_BLOCK))
        count = min(len(by_step) // length, _MOST_BLOCKS)
        if count >= _FEWEST_BLOCKS and count > effective:
            name = f"{count} blocks of {len(by_step) // count:,} steps"
            blocks = Blocks(_centred(_sums(by_step, count)), name)
            # Blocks miss what differs from one sequence to the next, so the wider spread counts.
            if len(lengths) < _FEWEST_BLOCKS or blocks.standard_error > whole.standard_error:
                return blocks
        shortage = (
            f"the costs need blocks of {length:,} steps to be independent, "
            f"there is room for {count}"
        )
    if len(lengths) >= _FEWEST_BLOCKS:
        return whole
    return whole._replace(
        shortage=f"{shortage}, and the data has {whole.name}. It takes {_FEWEST_BLOCKS} or more"
    )


def _mean_lag(deviations: Float[np.ndarray, " N"]) -> float:
    """The mean lag of the autocovariances, each weighed by its size, in steps.

    Sums over blocks of b steps understate the total's variance by about this over b. The lags end
    where a neighbouring pair of autocovariances first fails to be positive, as in Geyer's rule.
    """
    cells = _sums(deviations, min(len(deviations), _MOST_CELLS))
    covariances = np.correlate(cells, cells, "full")[len(cells) - 1 :]
    pairs = covariances[: len(cells) // 2 * 2].reshape(-1, 2).sum(1)
    kept = covariances[: 2 * np.append(pairs <= 0, True).argmax()].clip(0)
    if not len(kept):
        return 0.0
    lag = 2 * (np.arange(len(kept)) @ kept) / (2 * kept.sum() - kept[0])
    return float(lag * len(deviations) / len(cells))


def _centred(values: Float[np.ndarray, " N"]) -> Float[np.ndarray, " N"]:
    return values - values.mean()


def _sums(values: Float[np.ndarray, " N"], count: int) -> Float[np.ndarray, " count"]:
    """Over so many contiguous stretches, whose lengths differ by at most one."""
    return np.add.reduceat(values, np.arange(count) * len(values) // count)


def _standard_error(parts: Float[np.ndarray, "*batch B"]) -> Float[np.ndarray, "*batch"]:
    return parts.std(-1, ddof=1) * np.sqrt(parts.shape[-1])
