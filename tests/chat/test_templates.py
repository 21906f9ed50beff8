"""A message stays text, and a template stays in its sandbox."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime import SutError
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.text.chat_template import ChatTemplate
from tests.chat.tiny import SPECIAL
from tests.families.tiny import edit_json
from tests.tools import FUZZ_SCALE

PIECES = [*SPECIAL, "<|im_", "end|>", "<", "|", ">", " ", "\n", "dog", "\ufdd0", "\ufdd1"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@pytest.mark.parametrize("variant", ["qwen2", "llama_2"])
def test_no_text_is_read_as_a_special_token_even_where_a_template_joins_it(chat_model, variant):
    tokenizer = open_folder(chat_model(variant)).load_tokenizer()
    joined = "{% for m in messages %}{{ m.content | trim }}{% endfor %}{{ extra }}"
    tokenizer.template = ChatTemplate(f"<|im_start|>{joined}{{{{ eos_token }}}}")

    @settings(max_examples=150 * FUZZ_SCALE)
    @given(st.lists(TEXTS, min_size=1, max_size=3), TEXTS)
    def check(texts, extra):
        prompt = tokenizer.chat_prompt(
            [{"role": "user", "content": t} for t in texts], {"extra": extra}
        )
        first, *between, last = prompt.encoding.ids
        assert (first, last) == (1, 2)
        assert min(between, default=9) >= len(SPECIAL)
        assert prompt == f"<|im_start|>{''.join(map(str.strip, texts))}{extra}<|im_end|>"
        assert str(tokenizer.decode(between)).lstrip(" ") == prompt[12:-10].lstrip(" ")

    check()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}text{% endfor %}{% endfor %}",
            "too much",
        ),
        ("{% if %}", "not valid Jinja: line 1"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
    ],
)
def test_a_template_that_fails_or_oversteps_is_an_error_that_says_so(source, cause):
    with pytest.raises(SutError, match=f"chat template .*{cause}"):
        ChatTemplate(source).render([{"role": "user", "content": "Hi"}], {})


def test_templates_have_the_helpers_that_they_expect():
    source = "{% for m in messages %}{% generation %}{{ m | tojson }}{% endgeneration %}"
    source += "{% break %}{% endfor %}"
    message = {"role": "user", "content": "<é>"}
    text = ChatTemplate(source + "{{ strftime_now('%Y') }}").render([message] * 2, {})
    assert (text[:-4], text[-4:].isdigit()) == (json.dumps(message, ensure_ascii=False), True)


def test_a_template_may_be_in_a_file_of_its_own_or_one_of_several(chat_model, tmp_path):
    folder = shutil.copytree(chat_model("qwen2"), tmp_path / "model")
    named = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    assert open_folder(folder).load_tokenizer().template.source == "b"
    (folder / "chat_template.jinja").write_text("c")
    assert open_folder(folder).load_tokenizer().template.source == "c"
