import pytest


@pytest.fixture
def drafts_seem_cheap(monkeypatch):
    """These drafts are as large as their models, so the engine would rightly never use them."""
    monkeypatch.setattr("sut_runtime.engine.drafts.drafter.draft_tick_time", lambda *_: 0.01)
