"""Shows a download's progress: as a bar on a terminal, and as lines in a log."""

import logging
import math
import sys
import time
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

logger = logging.getLogger(__name__)

_LINE_EVERY_S = 5.0
_LEAST_BYTES = 10_000_000  # a smaller file is not worth a line


def progress_class(file: str) -> Any:
    """Returns the `tqdm_class` for one download. On a terminal, None keeps the library's bar."""
    if sys.stderr is not None and sys.stderr.isatty():
        return None
    logged_at, logged_bytes = -math.inf, -1

    class LoggedProgress(tqdm):
        """The library may keep two bars for one file. They share one series of lines."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            self.update(0)

        def update(self, n: float | None = 1) -> None:
            nonlocal logged_at, logged_bytes
            self.n += n or 0
            if (self.total or 0) < _LEAST_BYTES or self.n <= logged_bytes:
                return
            if self.n >= self.total or time.monotonic() - logged_at >= _LINE_EVERY_S:
                logged_at, logged_bytes = time.monotonic(), self.n
                percent, size_mb = min(100 * self.n // self.total, 100), self.total / 1e6
                logger.info("downloading %s: %d%% of %.0f MB", file, percent, size_mb)

    return LoggedProgress
