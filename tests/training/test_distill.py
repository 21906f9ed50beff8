import pytest

from sut_runtime.errors import SutError
from sut_runtime.text.corpus import read_corpus
from sut_runtime.training.distill import distill
from tests.server.command import fails, succeeds

T5 = ("--teacher", "google-t5/t5-small", "--source", "en", "--device", "cpu", "--threads", 1)


class PowerCutError(Exception):
    pass


def shout(tmp_path, out="out.tsv", *, chunks=None, settings=None):
    """Distils with a teacher that upper-cases, refuses sentence 3, and dies after `chunks`."""
    asked = []

    def translate(sentences):
        if len(asked) == chunks:
            raise PowerCutError
        asked.append(sentences)
        return [None if "3" in sentence else f"{sentence.upper()}\n\t" for sentence in sentences]

    options = {"language": "en", "settings": settings or {}, "chunk_size": 4}
    distill([tmp_path / "text"], tmp_path / out, open_teacher=lambda: translate, **options)
    return asked


@pytest.fixture(autouse=True)
def text(tmp_path):
    (tmp_path / "text").write_text("".join(f"Is it {i}? It is\tnot.\n\n" for i in range(6)))


def test_an_interrupted_run_resumes_to_the_same_file(tmp_path):
    assert len(shout(tmp_path, "unbroken.tsv")) == 3
    with pytest.raises(PowerCutError):
        shout(tmp_path, chunks=2)
    with (tmp_path / "out.tsv").open("a") as file:
        file.write("a torn li")
    assert len(shout(tmp_path)) == 1
    assert shout(tmp_path) == []
    assert (tmp_path / "out.tsv").read_bytes() == (tmp_path / "unbroken.tsv").read_bytes()
    pairs = read_corpus("translate", [str(tmp_path / "out.tsv")])
    assert len(pairs) == 11
    assert pairs[:2] == [("Is it 0?", "IS IT 0?"), ("It is not.", "IT IS NOT.")]


def test_other_output_is_never_overwritten(tmp_path):
    shout(tmp_path)
    with pytest.raises(SutError, match="other text or settings"):
        shout(tmp_path, settings={"teacher": "another"})
    with pytest.raises(SutError, match="already exists"):
        shout(tmp_path, "text")


@pytest.mark.slow
def test_t5_small_teaches_english_to_german(tmp_path):
    """Downloads the teacher (240 MB) from Hugging Face, once."""
    (tmp_path / "text").write_text(
        "The house is wonderful. I am tired.\nThis has a 狐 in it.\n", encoding="utf-8"
    )
    succeeds("distill", tmp_path / "text", *T5, "--target", "de", "--out", tmp_path / "de.tsv")
    assert read_corpus("translate", [str(tmp_path / "de.tsv")]) == [
        ("The house is wonderful.", "Das Haus ist wunderbar."),
        ("I am tired.", "Ich bin müde."),
    ]
    assert "not en_to_it" in fails(
        "distill", tmp_path / "text", *T5, "--target", "it", "--out", tmp_path / "it.tsv"
    )
