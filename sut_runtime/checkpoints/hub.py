"""Fetches a model from Hugging Face, into the cache that its other clients use."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from sut_runtime.checkpoints.layout import CONFIG_FILE, Find, find_weights, local_files
from sut_runtime.errors import ModelError, first_line
from sut_runtime.files import replace_file

logger = logging.getLogger(__name__)


class FetchError(ModelError):
    """The hub could not be reached, or refused. `cause` says why, in a few words."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


def fetch_model(repository: str, revision: str | None, gather: Callable[[Find], Path]) -> Path:
    """Downloads one commit, and returns its folder. `gather` asks for the files that it needs.

    If the hub fails, this falls back on the last commit that was fetched whole.
    """
    import huggingface_hub as hub

    try:
        return _fetch_commit(repository, revision, gather)
    except FetchError as error:
        with contextlib.suppress(ModelError, ValueError):
            if cached := _cached_folder(repository, revision):
                folder = gather(local_files(cached))
                level = logging.INFO if hub.constants.HF_HUB_OFFLINE else logging.WARNING
                logger.log(level, "%s; using the cached commit %s", error, folder.name[:12])
                return folder
        message = f"{error}; and there is no such folder, or whole copy in the cache"
        raise FetchError(message, error.cause) from None


def is_downloaded(repository: str) -> bool:
    """Whether the cache holds a model's config and weights. The hub is not asked."""
    with contextlib.suppress(ModelError):
        if folder := _cached_folder(repository, None):
            return bool(find_weights(folder, local_files(folder)))
    return False


def downloaded_models(prefix: str) -> list[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    folders = Path(HF_HUB_CACHE).glob(f"models--{prefix.replace('/', '--')}*")
    ids = (folder.name.removeprefix("models--").replace("--", "/") for folder in folders)
    return sorted(filter(is_downloaded, ids))


def _cached_folder(repository: str, revision: str | None) -> Path | None:
    import huggingface_hub as hub

    config = hub.try_to_load_from_cache(repository, CONFIG_FILE, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _fetch_commit(repository: str, revision: str | None, gather: Callable[[Find], Path]) -> Path:
    import huggingface_hub as hub

    from sut_runtime.checkpoints.progress import progress_class  # late, as it imports the hub too

    with _explaining(repository, CONFIG_FILE):
        url = hub.hf_hub_url(repository, CONFIG_FILE, revision=revision)
        commit = hub.get_hf_file_metadata(url).commit_hash

    def find(name: str) -> Path | None:
        if (cached := hub.try_to_load_from_cache(repository, name, revision=commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # else cached as absent
        with _explaining(repository, name):
            progress = progress_class(f"{name} of {repository}")
            try:
                path = hub.hf_hub_download(repository, name, revision=commit, tqdm_class=progress)
                return Path(path)
            except (hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError) as error:
                # The commit exists, so a 404 is for the file, though a mirror may not say so.
                response = getattr(error, "response", getattr(error.__cause__, "response", None))
                if response is None or response.status_code != HTTPStatus.NOT_FOUND:
                    raise
                return None

    folder = gather(find)
    # Point the revision at this commit only now, so that a failed download leaves it pointing at
    # the last commit that is whole.
    reference = folder.parents[1] / "refs" / (revision or "main")
    if revision != commit and not (reference.is_file() and reference.read_text() == commit):
        reference.parent.mkdir(parents=True, exist_ok=True)
        replace_file(reference, folder.name.encode())
    return folder


@contextlib.contextmanager
def _explaining(repository: str, name: str) -> Iterator[None]:
    from huggingface_hub import errors

    advice: dict[type[Exception], str] = {
        errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set",
        errors.GatedRepoError: "accept its terms on huggingface.co, and set HF_TOKEN",
        errors.RevisionNotFoundError: "it has no such branch, tag or commit",
        errors.RepositoryNotFoundError: "check its spelling, or set HF_TOKEN if it is private",
    }
    try:
        yield
    except Exception as error:  # the hub's errors have no common base across its releases
        causes = (text for kind, text in advice.items() if isinstance(error, kind))
        cause = next(causes, None) or first_line(error.__cause__ or error)
        message = f"cannot fetch {name} of '{repository}' from Hugging Face ({cause})"
        raise FetchError(message, cause) from None
