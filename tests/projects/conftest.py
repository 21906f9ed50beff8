import pytest

from sut_server.cli import options
from sut_server.cli.translate import translators
from tests.projects.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr(options, "engine_options", lambda _: None)  # a third of a run's time
    project = Project()
    monkeypatch.setattr(translators, "load_translator", project.load_translator)
    return project
