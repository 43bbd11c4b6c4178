"""Public data sets, downloaded on first use, as tidy frames."""

import re

import numpy as np
import pandas as pd

from seqppl.data._conll import read_conllu
from seqppl.datasets._download import fetch
from seqppl.runtime._arguments import one_of

_OFFICE = {"train": "datatraining", "test": "datatest", "test2": "datatest2"}


def ewt(split: str = "train") -> pd.DataFrame:
    """The "train", "dev" or "test" part of Universal Dependencies English EWT 2.16.

    Web text annotated by Silveira, Manning and others, under CC BY-SA 4.0. The columns are those of
    `read_conllu`.
    """
    one_of("split", split, ("train", "dev", "test"))
    return read_conllu(fetch(f"ud_english_ewt/en_ewt-ud-{split}.conllu"))


def moby() -> pd.DataFrame:
    """Grady Ward's Moby hyphenation list, in the public domain, with one row per `letter`.

    `hyphen` is 1 where its `word` may break after it. Only words of a to z are kept, each in the
    first form listed.
    """
    forms: dict[str, str] = {}
    for entry in fetch("moby/mhyph.txt").read_text("mac_roman").splitlines():
        if re.fullmatch("[a-z]+(•[a-z]+)*", entry):
            forms.setdefault(entry.replace("•", ""), entry)
    marked = re.findall("[a-z]•?", " ".join(forms.values()))
    return pd.DataFrame(
        {
            "word": np.array(list(forms), object).repeat(list(map(len, forms))),
            "letter": list("".join(forms)),
            "hyphen": [len(letter) - 1 for letter in marked],
        }
    )


def occupancy(split: str = "train") -> pd.DataFrame:
    """An office's sensors, minute by minute: the period "train", "test" or "test2".

    By Candanedo and Feldheim, who labelled `Occupancy` from photographs. They state no licence.
    """
    one_of("split", split, _OFFICE)
    frame = pd.read_csv(fetch(f"occupancy/{_OFFICE[split]}.txt"), parse_dates=["date"])
    return frame.reset_index(drop=True)


def nab(series: str = "machine") -> pd.DataFrame:
    """The "machine" or "ambient" temperature of the Numenta Anomaly Benchmark, under MIT's licence.

    Both hold known failures. The first repeats an hour of `timestamp`, and the second has gaps.
    """
    one_of("series", series, ("machine", "ambient"))
    path = fetch(f"nab/{series}_temperature_system_failure.csv")
    return pd.read_csv(path, parse_dates=["timestamp"])
