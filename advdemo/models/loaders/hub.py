"""Cached downloads from the Hugging Face Hub."""

import contextlib
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

from advdemo.errors import InputError

WEIGHTS_FILE = "model.safetensors"
CONNECT_TIMEOUT_SECONDS = 5


def build_download_error(name: str, host: str) -> InputError:
    return InputError(
        f"Could not download {name} from {host}; check the network and try again, "
        "or use the bundled camvid-deeplab."
    )


def fetch_file(name: str, repository: str, file_name: str) -> Path | None:
    """Return the cached path of a repository's file, downloading it if needed; None if absent.

    Raises InputError, about the model `name`, if the repository is unknown or unreachable.
    """
    try:
        cached = hub.try_to_load_from_cache(repository, file_name)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        # With no network the download retries for half a minute; this request fails at once.
        # If the file is absent, the download records that in the cache, for use offline.
        with contextlib.suppress(RemoteEntryNotFoundError):
            hub.get_hf_file_metadata(
                hub.hf_hub_url(repository, file_name), timeout=CONNECT_TIMEOUT_SECONDS
            )
        return Path(hub.hf_hub_download(repository, file_name))
    except RemoteEntryNotFoundError:
        return None
    except RepositoryNotFoundError as error:
        raise InputError(
            f"{name} is neither a directory nor a public model on huggingface.co; check the name."
        ) from error
    except Exception as error:  # Its HTTP client, and so its errors, differ between releases.
        raise build_download_error(name, "huggingface.co") from error
