"""Logs go to standard error, and never hold a request's text."""

import logging

_OUR_PACKAGES = ("sut_server", "sut_runtime", "sut_kernels")


def configure_logging(level: str, *, timestamps: bool = True) -> None:
    layout = "%(asctime)s %(levelname)s %(message)s" if timestamps else "sut: %(message)s"
    logging.basicConfig(format=layout, datefmt="%Y-%m-%d %H:%M:%S", force=True)
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(level.upper())
