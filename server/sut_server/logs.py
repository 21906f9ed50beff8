"""Logs go to standard error, and never hold a request's text or a key."""

import datetime
import json
import logging
import traceback
from typing import Any, Literal

_OUR_PACKAGES = ("sut_server", "sut_runtime", "sut_kernels")


class _Formatter(logging.Formatter):
    """Writes a record's message, and then what was logged with `extra={"fields": ...}`."""

    def __init__(self, style: str) -> None:
        super().__init__()
        self._kind = style

    def format(self, record: logging.LogRecord) -> str:
        message, level = record.getMessage().rstrip(), record.levelname
        fields: dict[str, Any] = getattr(record, "fields", {})
        error = record.exc_info[1] if record.exc_info else None
        if self._kind == "json":
            moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
            head = {"time": moment.isoformat(timespec="milliseconds"), "level": level.lower()}
            trace = {"traceback": _trace(error)} if error else {}
            return json.dumps(head | {"message": message} | fields | trace)
        text = " ".join([message, *(f"{key}={value}" for key, value in fields.items())])
        text += f"\n{_trace(error)}" if error else ""
        if self._kind == "command":
            return f"sut: {f'{level.lower()}: ' if record.levelno > logging.INFO else ''}{text}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level} {text}"


def configure_logging(level: str, style: Literal["plain", "json", "command"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(style == "json")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # its lines quote the form
    # uvicorn complains of a failed stream, which is left unfinished on purpose and logged by us.
    logging.getLogger("uvicorn.error").addFilter(lambda r: "without completing" not in str(r.msg))
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(level.upper())


def _trace(error: BaseException) -> str:
    """Format a traceback without the error's message, which may quote a request."""
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
