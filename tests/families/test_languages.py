"""Language tags, and the directions that each family says it has."""

import json
from types import SimpleNamespace

import pytest

import sut_runtime
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.text.directions import Directions, Prompt
from sut_runtime.text.language_tags import TagIndex, standard_codes
from sut_server.http.dialects import libretranslate
from tests.families import tiny


def directions(folder):
    return open_folder(folder).family.read_text(folder)[1]


def test_a_familys_own_codes_become_bcp_47():
    own = "deu_Latn arb_Arab zho_Hans zho_Hant srp_Cyrl ace_Arab ace_Latn aka_Latn twi_Latn"
    own += " kor_Hang fr_CA pes_Arab prs_Arab nob iw"
    tags = "de ar zh-Hans zh-Hant sr ace-Arab ace-Latn ak tw ko fr-CA fa prs nb he"
    assert standard_codes(own.split()) == dict(zip(tags.split(), own.split(), strict=True))


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        *((code, "de") for code in ("DE", "de-AT", "de_ch", "de-Latn", "deu_Latn", "de-DE-1996")),
        ("zh", "zh-Hans"),
        ("zh-CN", "zh-Hans"),
        ("zh-TW", "zh-Hant"),
        ("ZH-hant-hk", "zh-Hant"),
        ("fr-ca", "fr-CA"),
        ("fr-BE", "fr"),
        ("pt", "pt-BR"),
        ("no", "nb"),
        ("sr-Cyrl", "sr"),
        ("sr-RS", "sr"),
        ("zt", "zh-Hant"),
        ("pb", "pt-BR"),
        *((code, None) for code in ("sr-ME", "sr-Latn", "de-Cyrl", "it", "", "-", "d" * 999)),
    ],
)
def test_a_region_falls_back_to_its_language_and_a_script_does_not(asked, served):
    index = TagIndex(["de", "zh-Hant", "zh-Hans", "fr-CA", "fr", "pt-BR", "nb", "sr"])
    assert next((code for _, code in index.matches(asked)), None) == served


def test_brazilian_portuguese_gets_its_own_token_and_a_valid_tag(tmp_path):
    folder = tiny.marian(tmp_path, "en", "pt", [">>pob<<", ">>por<<"])
    model, symbols = sut_runtime.load(folder), json.loads((folder / "vocab.json").read_text())
    for asked, token, reported in [
        *((code, ">>pob<<", "pt-BR") for code in ("pt-BR", "pt_br", "pb", "pob", None)),
        *((code, ">>por<<", "pt") for code in ("pt", "pt-PT")),
    ]:
        reply = model.translate("dog", target=asked, max_tokens=2, raw=True, details=True)
        (result,) = reply["results"]
        assert (result["input_tokens"][0]["id"], result["target"]) == (symbols[token], reported)


@pytest.mark.parametrize("code", ["zh-TW", "zh-HK", "zh-Hant", "zh-TW-x-own", "zt"])
def test_plain_chinese_reads_traditional_characters_and_does_not_claim_to_write_them(
    tiny_model, tmp_path, code
):
    m2m100 = directions(tiny_model("m2m100"))
    assert m2m100.match("en", code) is None
    assert m2m100.match("en", "zh-CN").target == m2m100.match(code, "en").source == "zh"
    opus = tiny.copy(tiny_model("marian"), tmp_path)
    tiny.edit_json(opus / "tokenizer_config.json", source_lang="zho", target_lang="eng")
    assert directions(opus).match(code, "en").source == "zh"
    assert directions(tiny_model("nllb")).match(code, "en").source == "zh-Hant"


@pytest.mark.parametrize(
    ("code", "own"), [("ps", "pbt_Arab"), ("qu", "quy_Latn"), ("ff", "fuv_Latn")]
)
def test_a_language_finds_the_one_variety_of_it_that_nllb_has(code, own):
    codes = standard_codes(["eng_Latn", "pbt_Arab", "quy_Latn", "fuv_Latn"])
    nllb = Directions.among(codes, lambda source, target: Prompt())
    assert codes[nllb.match(code, "en").source] == codes[nllb.match("en", code).target] == own


def test_each_family_lists_what_it_has(tiny_model):
    assert directions(tiny_model("t5")).pairs() == [("en", "de"), ("en", "fr")]
    assert directions(tiny_model("marian_many")).targets("en") == ["fr", "zh-Hant", "pt"]
    assert directions(tiny_model("nllb")).languages == [
        "en",
        "ar",
        "de",
        "sr",
        "zh-Hans",
        "zh-Hant",
    ]
    assert directions(tiny_model("madlad")).languages == [
        "en",
        "de",
        "fr-CA",
        "fr",
        "zh",
        "zh-Hant",
    ]
    assert len(directions(tiny_model("m2m100")).languages) == 100


def test_a_t5_that_names_no_direction_gets_the_originals_with_a_warning(
    tiny_model, tmp_path, caplog
):
    folder = tiny.copy(tiny_model("t5"), tmp_path)
    tiny.edit_json(folder / "config.json", task_specific_params=None)
    assumed = directions(folder)
    assert assumed.targets("en") == ["de", "fr", "ro"]
    assert assumed.prompt("en", "fr") == directions(tiny_model("t5")).prompt("en", "fr")
    assert "names no translation" in caplog.text


def test_a_marian_models_group_of_sources_is_read_from_its_card(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("marian"), tmp_path)
    tiny.edit_json(folder / "tokenizer_config.json", source_lang="gmq", target_lang="eng")
    assert directions(folder).pairs() == [("gmq", "en")]
    (folder / "README.md").write_text("---\nlanguage:\n- da\n- no\n- gmq\n- en\n---\nText\n")
    assert directions(folder).pairs() == [("da", "en"), ("no", "en")]


@pytest.mark.parametrize(
    ("fields", "param", "complaint"),
    [
        ({"source": "it"}, "source", "source 'it'; there is any two of en, ar, de"),
        ({"target": "sr-Latn"}, "target", "target 'sr-Latn'"),
        ({"source": "de", "target": "de-AT"}, "target", "source 'de' and target 'de-AT'"),
        ({"source": "zh-CN", "target": "zh"}, "target", "target 'zh'"),
        ({"max_steps": 2}, "max_steps", "max_steps cannot be used"),
        ({"target_macs_per_token": 1e9}, "target_macs_per_token", "no halting gate"),
    ],
)
def test_what_a_model_cannot_do_is_refused_by_name(tiny_model, fields, param, complaint):
    with pytest.raises(sut_runtime.SutError, match=complaint) as caught:
        sut_runtime.load(tiny_model("nllb")).translate("dog", **fields)
    assert caught.value.param == param


@pytest.mark.parametrize("variant", ["t5", "t5_1_1", "marian_many", "madlad", "m2m100", "nllb"])
def test_text_that_looks_like_a_special_token_is_not_read_as_one(tiny_model, variant):
    tokenizer = open_folder(tiny_model(variant)).load_tokenizer()
    ids = tokenizer.encode("a </s> <pad> <extra_id_0> >>fra<< <2de> __de__ deu_Latn", "source").ids
    vocabulary = tokenizer.vocabularies["source"]
    assert (vocabulary.control_ids | vocabulary.unknown_ids).intersection(ids) <= {
        vocabulary.unknown_id
    }


def test_one_model_with_no_direction_pivots_through_itself(tiny_model, tmp_path):
    folder = tiny.copy(tiny_model("t5"), tmp_path)
    tasks = tiny.TASKS | {"translation_ro_to_en": {"prefix": "translate Romanian to English: "}}
    tiny.edit_json(folder / "config.json", task_specific_params=tasks)
    model, fields = sut_runtime.load(folder), {"max_tokens": 5, "raw": True}
    between = model.translate("dog", source="ro", **fields)["results"][0]["text"]
    (result,) = model.translate("dog", source="ro", target="fr", **fields)["results"]
    assert result["text"] == model.translate(between, target="fr", **fields)["results"][0]["text"]
    assert (result["source"], result["pivot"], result["target"]) == ("ro", "en", "fr")


@pytest.mark.parametrize("code", ["zt", "zh-TW", "zh-Hant"])
def test_libretranslate_takes_traditional_chinese_as_a_source_of_plain_chinese(code):
    def direction(source, target, targets):
        return libretranslate.resolve_direction(
            SimpleNamespace(source=source, target=target), targets
        )

    served = {"zh": ["en"], "en": ["zh", "pt", "pt-BR"], "pt": [], "pt-BR": []}
    assert direction(code, "en", served) == ("zh", "en")
    assert direction(code, "en", served | {"zh-Hant": []}) == ("zh-Hant", "en")
    assert direction("en", "pb", served) == ("en", "pt-BR")
    with pytest.raises(sut_runtime.SutError, match="not supported"):
        direction("en", code, served)
