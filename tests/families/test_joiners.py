"""Words that are spelt with U+200C or U+200D reach the model as words."""

import json

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.routing import Leg
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import TranslateRequest
from tests.documents import fake
from tests.documents.fake import plan_job
from tests.families import tiny

SENTENCES = {
    "fa": "من می\u200cخواهم کتاب\u200cها را بخوانم",
    "si": "මම ශ්\u200dරී ලංකාවට යමි",
    "ml": "അവന്\u200d വീട്ടില്\u200d പോയി",
}
WITHOUT_JOINERS = {0x200C: None, 0x200D: None}


def model_that_reads(folder, text, normaliser):
    """A Marian model whose source pieces are trained on the text."""
    options = {"lines": [text] * 9, "normalization_rule_name": normaliser}
    pieces = tiny.train_pieces(folder / "source.spm", **options)[3:]
    (folder / "target.spm").write_bytes((folder / "source.spm").read_bytes())
    symbols = ["</s>", "<unk>", *pieces, "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({s: i for i, s in enumerate(symbols)}))
    (folder / "tokenizer_config.json").write_text('{"source_lang": "fa", "target_lang": "en"}')
    pad = len(symbols) - 1
    special = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0}
    tiny.marian_weights(folder, vocab_size=pad + 1, decoder_vocab_size=pad + 1, **special)
    return ServedModel(open_folder(folder), EngineOptions())


@pytest.mark.parametrize("language", SENTENCES)
@pytest.mark.parametrize(
    ("normaliser", "trained_with_joiners"),
    [("nmt_nfkc", True), ("identity", True), ("identity", False)],
)
def test_a_word_with_a_joiner_is_given_to_the_model(
    tmp_path, language, normaliser, trained_with_joiners
):
    text = SENTENCES[language]
    bare = text.translate(WITHOUT_JOINERS)
    model = model_that_reads(tmp_path, text if trained_with_joiners else bare, normaliser)
    job = plan_job(Leg(model, "fa", "en"), TranslateRequest(text=text))
    sources = []
    fake.answer(job, lambda ids: sources.append(ids) or ids)
    read = "".join(model.tokenizer.token_text(i, "source") for i in sources[0])
    assert read.translate(WITHOUT_JOINERS).replace(" ", "") == bare.replace(" ", "")
    if normaliser == "identity":
        assert read.strip() == (text if trained_with_joiners else bare)
