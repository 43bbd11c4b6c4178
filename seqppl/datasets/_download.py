"""Fetch a file once, and check it by its hash."""

import os
from pathlib import Path

_HOST = "https://raw.githubusercontent.com"
_FOLDERS = {
    "ud_english_ewt": (
        "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
    ),
    "moby": "GITenberg/Moby-Hyphenation-List_3204/0a94ed4f6af3fc6a5856654b36e6d9e9ae151b5a/files",
    "occupancy": "LuisM78/Occupancy-detection-data/ba2b1d7b53a71292ff61b867d3e16f0e539c7eb6",
    "nab": "numenta/NAB/ea702d75cc2258d9d7dd35ca8e5e2539d71f3140/data/realKnownCause",
}
_SHA256 = {
    "ud_english_ewt/en_ewt-ud-train.conllu": (
        "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b"
    ),
    "ud_english_ewt/en_ewt-ud-dev.conllu": (
        "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6"
    ),
    "ud_english_ewt/en_ewt-ud-test.conllu": (
        "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd"
    ),
    "moby/mhyph.txt": ("eeb30474c86b8af3469035ec1a0913e35905325ca885290db9dfed9881e230ac"),
    "occupancy/datatraining.txt": (
        "b2c4d0ce2b9e4e453c476f7125ef31aeec2d1f5c7f5572d0e80de3df6521ab56"
    ),
    "occupancy/datatest.txt": ("1b92c7c1b2838963464fa891a610cf3c5db4becb7189189b29b330107a584c7f"),
    "occupancy/datatest2.txt": ("d026d1bd5aeccd4aff4f3b3710d48e40613bd5fc370db7e61bbdcaa50d985095"),
    "nab/machine_temperature_system_failure.csv": (
        "92bf5b87fc7f9bba8ca0b7ec63ccaac8cb4a1371a258e8c29a10ae9c018d82a4"
    ),
    "nab/ambient_temperature_system_failure.csv": (
        "230b68ccca20f59d562afd5d24ad52939c9b784386bed0054018358bf9120581"
    ),
}


def fetch(name: str) -> Path:
    """The file `name` in the folder `SEQPPL_DATA` if that is set, and else in the user's cache."""
    import pooch

    folder, file = name.split("/")
    path = Path(os.environ.get("SEQPPL_DATA") or pooch.os_cache("seqppl")).expanduser() / name
    url = f"{_HOST}/{_FOLDERS[folder]}/{file}"
    if not path.exists():
        try:
            pooch.retrieve(url, _SHA256[name], file, path.parent, progressbar=True)
        except OSError as error:
            raise OSError(
                f"Could not download {url} ({error}). You can save it as {path}."
            ) from None
    elif pooch.file_hash(path) != _SHA256[name]:
        raise ValueError(f"{path} differs from {url}. Move it away, and it is downloaded again.")
    return path
