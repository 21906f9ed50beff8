import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.served import ServedModel
from tests.tools import hub_model


@pytest.fixture(scope="module")
def t5():
    return ServedModel(open_folder(hub_model("google-t5/t5-small")), EngineOptions())
