"""Between a predictive distribution and its user: the values asked about, and a frame's columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.prediction._predictive import Predictive
from seqppl.runtime._arguments import counted, listing, plain


def checked_levels(q: Any, name: str = "A quantile's level") -> Float[np.ndarray, " L"]:
    levels = np.ravel(q)
    if levels.dtype.kind not in "iuf" or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"{name} is between 0 and 1, as 0.95 is. Got {q!r}.")
    return levels.astype(float)


def asked_values(
    y: Any, lengths: Int[np.ndarray, " S"], emission: Any, columns: Sequence[int]
) -> Float[np.ndarray, "*front N D"]:
    """A row for every step, in the emission's order of channels and with codes for symbols."""
    symbols, width = emission.channel_symbols(), len(columns)
    each = (
        isinstance(y, list)
        and len(y) == len(lengths)
        and all(hasattr(x, "shape") and np.ndim(x) for x in y)
    )
    parts = []
    for i, length in enumerate(lengths.tolist()):
        cells = np.asarray(y[i] if each else y, object if symbols else float)
        shape = (length, width) if width > 1 else (length,)
        try:
            cells = np.broadcast_to(cells, (*cells.shape[: -len(shape)], *shape))
        except ValueError:
            raise ValueError(
                f"Sequence {i} has {counted(length, 'step')} ahead, so the values must broadcast "
                f"to the shape {shape}, got {cells.shape}. For a grid, add an axis of size 1 for "
                "the steps, as grid[:, None] does."
            ) from None
        parts.append(cells[..., list(columns)] if width > 1 else cells[..., None])
    rows = np.concatenate(parts, -2) if parts else np.zeros((0, width))
    for d, names in symbols.items():
        codes = {name: code for code, name in enumerate(names)}
        for x in (x for x in rows[..., d].flat if x not in codes and not pd.isna(x)):
            raise ValueError(f"{plain(x)!r} is none of the symbols {listing(names)}.")
        rows[..., d] = np.frompyfunc(codes.get, 2, 1)(rows[..., d], np.nan)
    return rows.astype(float)


def described(
    predictive: Predictive,
    names: Sequence[Hashable],
    mean: Float[np.ndarray, "N D"],
    levels: Float[np.ndarray, " L"],
) -> dict[Hashable, Any]:
    """Each channel's mean and quantiles or, for symbols, the probability of each."""
    emission, columns = predictive.ahead.emission, dict[Hashable, Any]()
    symbols = emission.channel_symbols()
    for d, name in enumerate(names):
        if d in symbols:
            shares = predictive.symbol_shares(d, len(symbols[d])).T
            columns |= {f"{name}_p_{x}": own for x, own in zip(symbols[d], shares, strict=True)}
        elif d not in emission.auxiliary_channels():
            columns[f"{name}_mean"] = mean[:, d]
            each = zip(levels, predictive.quantile(levels), strict=True)
            columns |= {f"{name}_{100 * q:g}%": x[:, d] for q, x in each}
    return columns
