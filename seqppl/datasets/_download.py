"""Fetch a file once, and check it by its hash."""

import os
from pathlib import Path
from typing import Any

from seqppl.runtime._progress import progress_bar

_REGISTRY = Path(__file__).with_name("_registry.txt")


def fetch(name: str) -> Path:
    """The file `name` in the folder `SEQPPL_DATA` if that is set, and else in the user's cache."""
    import pooch

    store = pooch.create(pooch.os_cache("seqppl"), "", env="SEQPPL_DATA", allow_updates=False)
    store.load_registry(_REGISTRY)
    path, url = store.abspath / name, store.get_url(name)
    existed = path.exists()
    try:
        return Path(store.fetch(name, downloader=_download))
    except OSError as error:
        if existed:
            raise
        raise OSError(f"Could not download {url} ({error}). You can save it as {path}.") from None
    except ValueError:
        if not existed:
            raise
        raise ValueError(
            f"{path} differs from {url}. Move it away, and it is downloaded again."
        ) from None


def _download(url: str, draft: str, store: Any) -> None:
    """Into a new file, with the usual permissions. pooch's own draft is for its owner alone."""
    from pooch import HTTPDownloader

    os.remove(draft)
    with open(draft, "xb") as file, progress_bar("Downloading", 1, " bytes") as bar:
        HTTPDownloader(progressbar=bar)(url, file, store)
