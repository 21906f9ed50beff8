import functools

import pytest


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """The folder of a variant in tiny.py, by name. Copy it before changing it."""
    from tests.chat import tiny  # late: it imports transformers

    root = tmp_path_factory.mktemp("chat")
    return functools.cache(lambda variant: getattr(tiny, variant)(root / variant))
