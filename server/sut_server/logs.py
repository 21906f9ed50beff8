"""Logs go to standard error, and never hold a request's text."""

import logging

_OUR_PACKAGES = ("sut_server", "sut_runtime", "sut_kernels")


class _CommandFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"sut: {label}{super().format(record)}"


def configure_logging(level: str, *, timestamps: bool = True) -> None:
    handler = logging.StreamHandler()
    stamped = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(stamped if timestamps else _CommandFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(level.upper())
