import pytest

from tests.cascades.made import TOY, by_length, by_output, write_cascade


@pytest.fixture(scope="session")
def chain(tmp_path_factory, tiny_model):
    """At 0.5 the toy keeps what it is sure of, en-de takes up to 9 tokens, and a T5 the rest."""
    gates = [by_output(bias=-0.9, pieces_per_word=2.0, worst_surprise=1.0), by_length(9)]
    models = [TOY, "en-de", tiny_model("t5")]
    return write_cascade(tmp_path_factory.mktemp("cascades") / "chain", models, gates)
