"""An emission's sort keys, by its model's paths."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqppl.emissions._sort_keys import SortKey as Key
from seqppl.parameters._paths import prefixed


def sort_keys(emission: Any) -> Iterator[Key]:
    for key in emission.sort_keys():
        assign = key.assign and (lambda x, own=key.assign: prefixed("emission", own(x)))
        path = key.path or next(iter(emission.parameters()))
        yield key._replace(path=f"emission.{path}", assign=assign)


def slopes_of(emission: Any, key: Key, data: Any) -> np.ndarray:
    return key.slopes(data) if key.slopes else np.zeros((len(key.values), 0))
