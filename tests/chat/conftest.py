import functools

import pytest


@pytest.fixture(scope="session")
def tool_model(tmp_path_factory):
    """The folder of a family in tests/chat/tool_models.py, by name."""
    from tests.chat import tool_models  # late: it imports transformers

    root = tmp_path_factory.mktemp("tools")
    return functools.cache(lambda family: tool_models.save(root / family, family))
