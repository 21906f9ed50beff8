import functools

import pytest

import sut_runtime


@pytest.fixture(scope="package")
def loaded(chat_model):
    """A tiny random model by its variant's name, or else a bundled one."""

    @functools.cache
    def load(name):
        return sut_runtime.load(name if name == "stories" else chat_model(name), threads=1)

    return load
