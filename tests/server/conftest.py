import pytest

from tests.server.running import serving


@pytest.fixture(scope="session")
def server(conformance_model):
    """The bundled models, and the authors' checkpoint as `fox`."""
    with serving(
        "en-de", "stories", f"fox={conformance_model}", "--backend", "native", "--dtype", "float32"
    ) as running:
        yield running
