"""Fetching a model from Hugging Face, into the cache that its other clients use."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from sut_runtime.checkpoints.layout import CONFIG_FILE, Find, local_files
from sut_runtime.errors import ModelError, first_line
from sut_runtime.files import replace_file

logger = logging.getLogger(__name__)


class _FetchError(ModelError):
    """The hub could not be reached, or refused."""


def fetch_model(repository: str, revision: str | None, gather: Callable[[Find], Path]) -> Path:
    """The folder of one commit's files. `gather` asks for those that it needs, and returns it.

    If the hub fails, it is the last commit that was fetched whole.
    """
    import huggingface_hub as hub

    try:
        return _fetch_commit(repository, revision, gather)
    except _FetchError as error:
        with contextlib.suppress(ModelError, ValueError):
            config = hub.try_to_load_from_cache(repository, CONFIG_FILE, revision=revision)
            if isinstance(config, str):
                folder = gather(local_files(Path(config).parent))
                level = logging.INFO if hub.constants.HF_HUB_OFFLINE else logging.WARNING
                logger.log(level, "%s; using the cached commit %s", error, folder.name[:12])
                return folder
        raise ModelError(
            f"{error}; and there is no such folder, or whole copy in the cache"
        ) from None


def _fetch_commit(repository: str, revision: str | None, gather: Callable[[Find], Path]) -> Path:
    import huggingface_hub as hub

    with _explaining(repository, CONFIG_FILE):
        url = hub.hf_hub_url(repository, CONFIG_FILE, revision=revision)
        commit = hub.get_hf_file_metadata(url).commit_hash

    def find(name: str) -> Path | None:
        if (cached := hub.try_to_load_from_cache(repository, name, revision=commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # it also knows what is absent
        with _explaining(repository, name):
            try:
                return Path(hub.hf_hub_download(repository, name, revision=commit))
            except (hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError) as error:
                # The commit exists, so a 404 is for the file, though a mirror may not say so.
                response = getattr(error, "response", getattr(error.__cause__, "response", None))
                if response is None or response.status_code != HTTPStatus.NOT_FOUND:
                    raise
                return None

    folder = gather(find)
    # Only now does the cache learn that the revision means this commit. Had the download failed,
    # it would still name the last commit that is whole.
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
        raise _FetchError(
            f"cannot fetch {name} of '{repository}' from Hugging Face ({cause})"
        ) from None
