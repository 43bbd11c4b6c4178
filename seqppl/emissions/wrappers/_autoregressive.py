"""A regression on the observations before."""

from collections.abc import Hashable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.data._arrays import Arrays
from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._lags import lag_names, lag_table, traced_lag_table
from seqppl.emissions._reading import Encoded, Source, by_channel, data_columns, read_once
from seqppl.emissions._tails import Tails, unless
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.families._multivariate import MultivariateGaussian
from seqppl.emissions.families._student import StudentT
from seqppl.emissions.wrappers._hamilton import Hamilton
from seqppl.emissions.wrappers._predictor import Regressors
from seqppl.emissions.wrappers._regression import Regression
from seqppl.parameters._declaration import host_only, static
from seqppl.parameters._origins import Held, Origin, as_origin
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import is_traced
from seqppl.runtime._arguments import one_of, whole_number, within_memory


class _ByForm(type(Regression)):  # type: ignore[misc]
    """Hamilton's form has other parameters, and so is a class of its own."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if cls is Autoregressive and options.get("form") == "hamilton":
            return Hamilton(*arguments, **{k: x for k, x in options.items() if k != "form"})
        return super().__call__(*arguments, **options)


class Autoregressive(Regression, metaclass=_ByForm):
    """A `Regression` on the last `order` observations of every channel, and then on any `inputs`.

    The noise is `family`: a `Gaussian`, `MultivariateGaussian` or `StudentT`, and by default the
    first for one channel and the second for several. The last axis of `weight` holds each channel
    one step back, then each two steps back, and so on. The likelihood is given the first `order`
    observations of each sequence, and again those after each gap.

    A forecast, imputation or simulation replaces a lag from before the sequence by that lag's mean
    in the fitted data. An unfitted model uses the mean in the sequence itself. Failing that, it
    uses the average of the states' long-run means, or 0 if no state has one.

    With `form="hamilton"`, each lag is measured from the mean of its own state:
    `y[t] - mean[s[t]]` is `weight[s[t]]` times the earlier such deviations, plus noise. `family`
    then holds the means, and there is no `intercept` and no `inputs`. As in Hamilton (1989), the
    states share the scale and the weights. To let them switch, give `Gaussian()` for the first, and
    `tied=()` or a `weight` for each state for the second.

    >>> Autoregressive(2)
    Autoregressive(2, Gaussian())
    >>> Autoregressive(4, form="hamilton")
    Autoregressive(4, Gaussian(tied=['scale']), form='hamilton', tied=['weight'])
    """

    order: int = static()
    _chooses_family: bool = host_only()
    """Whether the family is still to be chosen by the number of channels."""
    _long_run: tuple[tuple[float, ...], ...] | None = host_only()
    """`[1 + inputs, channels]`: the long-run mean's level and slopes, where a sequence needs it."""

    def __init__(
        self,
        order: int,
        family: Family | None = None,
        inputs: Any = False,
        *,
        form: str = "intercept",
        intercept: Any = None,
        weight: Any = None,
        tied: Any = None,
    ) -> None:
        one_of("form", form, ("intercept", "hamilton"))
        if form == "hamilton":
            raise TypeError(
                "A subclass of Autoregressive has the intercept form. For a variant of Hamilton's, "
                "write an Emission with num_state_lags."
            )
        if not isinstance(family, Gaussian | MultivariateGaussian | StudentT | None):
            raise TypeError(
                f"family must be a Gaussian, MultivariateGaussian or StudentT, got {family!r}. For "
                "another, give a Regression the earlier observations as inputs."
            )
        super().__init__(family, inputs, intercept=intercept, weight=weight, tied=tied)
        self.order, self._chooses_family = whole_number("order", order), family is None
        within_memory(f"An order of {order:,}", 16 * self.order**2)

    def __repr__(self) -> str:
        return self._shown(str(self.order), repr(self.family))

    def describe(self) -> str:
        return f"{self.family.describe()} autoregression of order {self.order}"

    # The distribution at one step. A step with an unknown lag is taken as given.

    def log_prob(self, y: Float[Array, " D"], inputs: Any) -> Float[Array, " K"]:
        return jnp.where(_has_lags(inputs), super().log_prob(y, inputs), 0)

    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        return jnp.where(_has_lags(inputs), super().cdf(y, inputs, strict), jnp.nan)

    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        return unless(jnp.logical_not(_has_lags(inputs)), super().log_tails(y, inputs))

    def with_lags(self, inputs: Regressors, y_before: Array, inputs_before: Regressors) -> Any:
        x, _, known = inputs
        shifted = jnp.concatenate([y_before, inputs_before.x])[: len(known)]
        x = x.at[: len(known)].set(jnp.where(known, x[: len(known)], shifted))
        filled = jnp.concatenate([jnp.ones(len(y_before), bool), inputs_before.known])
        return inputs._replace(x=x, known=known | filled[: len(known)])

    # Reading data.

    def num_lags(self) -> int:
        return self.order

    def adapted_to(self, states: int, data: Sequences) -> Self:
        several = self._chooses_family and len(data_columns(self, data)) > 1
        chosen = replace(
            self, family=MultivariateGaussian() if several else self.family, _chooses_family=False
        )
        return Regression.adapted_to(chosen, states, data)

    def _lags(self, data: Sequences) -> Float[np.ndarray, "N L"]:
        """NaN where an earlier observation is not known."""

        def make() -> np.ndarray:
            rows = read_once(self._at_centre(), data).rows
            lags = lag_table(rows, data, data_columns(self, data), self.order)
            return lags.reshape(len(rows), self.order * rows.shape[1])

        return data.cached(("lags", self.order, data_columns(self, data)), make)

    def _regressors(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        """An unknown lag is the mean of the fitted data, of its sequence, of the model, or 0."""
        lags, inputs, layout = self._lags(data), super()._regressors(data), data.layout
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
            columns = self._design.known_rows(part, columns)
            return np.stack([np.nansum(columns, 0), np.isfinite(columns).sum(0)])

        total, count = combined(data, sums, np.add)
        return total / count.clip(1)

    def _regressors_key(self, data: Sequences) -> Hashable:
        return self._design, self.order, data_columns(self, data), self._centre, self._long_run

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        unfitted = self._centre is None and held is None and not is_traced(self)
        if unfitted and data is not None and data.layout.size:
            self._require_weights_for(self._regressor_names(data))
            key = "some lag unknown", self.order, data_columns(self, data)
            if data.cached(key, lambda: not data.layout.totals(~np.isnan(self._lags(data))).all()):
                return Regression.with_origins(replace(self, _long_run=self._long_run_mean()), data)
        return super().with_origins(data, held)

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

    def _given_origins(self, observations: Origin, regressors: Origin, data: Sequences) -> Self:
        """An observation becomes a lag, so the two share their origin."""
        origin = (
            np.zeros(len(self._regressor_names(data)))
            if regressors is None
            else np.array(regressors)
        )
        width = len(data_columns(self, data))
        origin[: self.order * width] = np.tile(observations or (0,) * width, self.order)
        return super()._given_origins(observations, as_origin(origin), data)

    def read(self, data: Source) -> Encoded:
        source = super().read(data)
        if isinstance(data, Arrays):
            return source
        unknown = np.isnan(self._lags(data)).any(1, keepdims=True)
        return Encoded(source.values, np.where(unknown, np.nan, source.values))

    def encode(self, y: Float[Any, "N D"], data: Source) -> Regressors:
        inputs = super().encode(y, data)
        inputs = inputs if isinstance(inputs, Regressors) else Regressors(inputs)
        if not isinstance(data, Arrays):
            return inputs._replace(known=~np.isnan(self._lags(data)))
        lags = traced_lag_table(y, self.order).reshape(len(y), self.order * y.shape[1])
        x = jnp.hstack([jnp.nan_to_num(lags), inputs.x[:, lags.shape[1] :]])
        return inputs._replace(x=x, known=~jnp.isnan(lags))

    def _traced_regressors(self, y: Float[Array, "T D"], arrays: Arrays) -> Float[Array, "T F"]:
        """With room for the lags, which `encode` takes from `y` as that has its origin."""
        room = jnp.zeros((len(y), self.order * y.shape[1]))
        return jnp.hstack([room, super()._traced_regressors(y, arrays)])

    def _lag_names(self, channels: int) -> tuple[str, ...]:
        return lag_names(self._channels or range(channels), self.order)

    def _regressor_names(self, data: Sequences) -> tuple[Hashable, ...]:
        return self._lag_names(len(data_columns(self, data))) + super()._regressor_names(data)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = super().axis_names()
        lags = self._lag_names(self.num_channels() or len(self._channels or "x"))
        return names | {"input": lags + names["input"]}


def _has_lags(inputs: Any) -> Any:
    return inputs.known.all() if isinstance(inputs, Regressors) else True
