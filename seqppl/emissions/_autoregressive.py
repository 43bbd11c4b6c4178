"""A regression on the observations before."""

from collections.abc import Hashable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_numbers
from seqppl.emissions._continuous import StudentT
from seqppl.emissions._family import Family
from seqppl.emissions._gaussian import Gaussian
from seqppl.emissions._multivariate import MultivariateGaussian
from seqppl.emissions._reading import Observed, Rows, by_channel
from seqppl.emissions._regression import Regression
from seqppl.parameters._declaration import host_only, static
from seqppl.parameters._origins import Origin, as_origin
from seqppl.parameters._paths import replace
from seqppl.runtime._arguments import counted, whole_number, within_machine, within_memory


class Autoregressive(Regression):
    """A `Regression` on the last `order` observations of every channel, and then on any `inputs`.

    The noise is `family`: a `Gaussian`, `MultivariateGaussian` or `StudentT`, and by default the
    first for one channel and the second for several. The last axis of `weight` holds each channel
    one step back, then each two steps back, and so on. The likelihood is given the first `order`
    observations of each sequence, and again those after each gap.

    >>> Autoregressive(2)
    Autoregressive(2, Gaussian())
    """

    order: int = static()
    _open: bool = host_only()
    _long_run: tuple[tuple[float, ...], ...] | None = host_only()
    """`[1 + inputs, channels]`: the long-run mean's level and slopes, where a sequence needs it."""

    def __init__(
        self,
        order: int,
        family: Family | None = None,
        inputs: Any = False,
        *,
        intercept: Any = None,
        weight: Any = None,
        tied: Any = (),
    ) -> None:
        if not isinstance(family, Gaussian | MultivariateGaussian | StudentT | None):
            raise TypeError(
                f"family must be a Gaussian, MultivariateGaussian or StudentT, got {family!r}. For "
                "another, give a Regression the earlier observations as inputs."
            )
        super().__init__(family, inputs, intercept=intercept, weight=weight, tied=tied)
        self.order, self._open = whole_number("order", order), family is None
        within_memory(f"An order of {order:,}", 16 * self.order**2)

    def _leading(self) -> list[str]:
        return [str(self.order), repr(self.family)]

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        usable = observed.by_step.known.all(1, keepdims=True)
        return super()._log_density(
            observed._replace(values=jnp.where(usable, observed.values, jnp.nan))
        )

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        return jnp.where(step.by_step.known.all(), super()._cumulative(step), jnp.nan)

    def _carried(self, step: Observed, before: Observed) -> Observed:
        x, _, known = step.by_step
        shifted = jnp.concatenate([before.values, before.by_step.x])[: len(known)]
        x = x.at[: len(known)].set(jnp.where(known, x[: len(known)], shifted))
        return step._replace(by_step=step.by_step._replace(x=x))

    def num_lags(self) -> int:
        return self.order

    def adapted_to(self, states: int, data: Sequences) -> Self:
        several = self._open and len(self.data_columns(data)) > 1
        chosen = replace(
            self, family=MultivariateGaussian() if several else self.family, _open=False
        )
        return Regression.adapted_to(chosen, states, data)

    def _lags(self, data: Sequences) -> Float[np.ndarray, "N L"]:
        """NaN where an earlier observation is not known."""

        def make() -> np.ndarray:
            rows, layout = self._plain().encoded(data).rows, data._layout
            within_machine(f"A table of {self.order:,} lags", 4 * self.order * rows.size)
            earlier: np.ndarray = np.full((len(data), self.order, rows.shape[1]), np.nan)
            if data._earlier is not None:
                cells = data._earlier[:, -self.order :, list(self.data_columns(data))]
                earlier = to_numbers(cells.ravel(), str, "").reshape(cells.shape)
            lags = []
            for lag in range(1, self.order + 1):
                lags.append(np.roll(rows, lag, 0))
                early = layout.step < lag
                lags[-1][early] = earlier[layout.sequence[early], layout.step[early] - lag]
            return np.hstack(lags)

        return data._cached(("lags", self.order, self.data_columns(data)), make)

    def _regressors(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        """An unknown lag is the mean of the fitted data, of its sequence, of the model, or 0."""
        lags, inputs, layout = self._lags(data), super()._regressors(data), data._layout
        if self._centre is None:
            counts = layout.totals(np.isfinite(lags))[layout.sequence]
            level = layout.totals(np.nan_to_num(lags))[layout.sequence] / counts.clip(1)
            if self._long_run is not None:
                resting = np.column_stack([np.ones(len(lags)), inputs]) @ np.array(self._long_run)
                level = np.where(counts > 0, level, np.tile(resting, self.order))
        else:
            level = np.array(self._centre[: lags.shape[1]])
        return np.hstack([np.where(np.isnan(lags), level, lags), inputs])

    def _input_count(self) -> int:
        return max(super()._input_count() - self.order * (self.num_channels() or 1), 0)

    def _mean_regressors(self, data: Sequences) -> Float[np.ndarray, " F"]:
        def sums(part: Sequences) -> Float[np.ndarray, "2 F"]:
            columns = np.hstack([self._lags(part), Regression._regressors(self, part)])
            return np.stack([np.nansum(columns, 0), np.isfinite(columns).sum(0)])

        total, count = combined(data, sums, np.add)
        return total / count.clip(1)

    def _regressors_key(self, data: Sequences) -> Hashable:
        return self._design, self.order, self.data_columns(data), self._centre, self._long_run

    def with_origins(self, data: Sequences | None) -> Self:
        if self._centre is None and data is not None and data._layout.size:
            self._require_inputs(data)
            key = "some lag unknown", self.order, self.data_columns(data)
            if data._cached(
                key, lambda: not data._layout.totals(~np.isnan(self._lags(data))).all()
            ):
                return Regression.with_origins(replace(self, _long_run=self._long_run_mean()), data)
        return super().with_origins(data)

    def _long_run_mean(self) -> tuple[tuple[float, ...], ...] | None:
        """The level at which a state would rest, averaged over the states that have one."""
        intercept = by_channel(self.intercept)
        states, width = intercept.shape
        weight = np.asarray(self.weight, float).reshape(states, width, -1)
        lags, others = np.split(weight, [self.order * width], -1)
        leak = np.eye(width) - lags.reshape(states, width, self.order, width).sum(2)
        if not (rests := np.linalg.eigvals(leak).real.min(1) > 1e-6).any():
            return None
        levels = np.linalg.solve(leak[rests], np.dstack([intercept, others])[rests])
        return tuple(map(tuple, levels.mean(0).T.tolist()))

    def _given_origins(self, observations: Origin, inputs: Origin, data: Sequences) -> Self:
        """An observation becomes a lag, so the two share their origin."""
        origin = np.zeros(len(self._names(data))) if inputs is None else np.array(inputs)
        width = len(self.data_columns(data))
        origin[: self.order * width] = np.tile(observations or (0,) * width, self.order)
        return super()._given_origins(observations, as_origin(origin), data)

    def _encode(self, data: Sequences) -> Rows:
        unknown = np.isnan(self._lags(data)).any(1, keepdims=True)
        return np.where(unknown, np.nan, super()._encode(data))

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        observed, known = super()._pack(rows, data), ~np.isnan(self._lags(data))
        return observed._replace(
            by_step=observed.by_step._replace(known=data._layout.pack(known, True))
        )

    def require_fittable(self, data: Sequences) -> None:
        self._plain().require_fittable(data)
        if not len(self.encoded(data).seen):
            raise ValueError(
                f"There is nothing to fit: no observation follows "
                f"{counted(self.order, 'complete step')}."
            )
        super().require_fittable(data)

    def _lag_names(self, channels: int) -> tuple[str, ...]:
        names = [f"{name} " for name in self._channels or range(channels)] if channels > 1 else [""]
        return tuple(f"{name}lag {lag + 1}" for lag in range(self.order) for name in names)

    def _names(self, data: Sequences) -> tuple[Hashable, ...]:
        return self._lag_names(len(self.data_columns(data))) + super()._names(data)

    def _known_names(self) -> tuple[Hashable, ...]:
        lags = self._lag_names(self.num_channels() or len(self._channels or "x"))
        return lags + self._design.labels(self._input_count())

    def describe(self) -> str:
        return f"{self.family.describe()} autoregression of order {self.order}"
