"""A message stays text, and a template stays in its sandbox."""

import asyncio
import functools
import itertools
import json
import shutil
import threading
import tracemalloc
from concurrent.futures import CancelledError
from types import SimpleNamespace

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime import SutError
from sut_runtime.budget import for_caller
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import TooLargeError
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.records import build
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.text.chat_template import ChatTemplate
from sut_server.http.dialects.chat import checked_prompt
from sut_server.limits import Limits
from sut_server.service.visit import Visit
from tests.chat.tiny import SPECIAL
from tests.families.tiny import edit_json
from tests.tools import FUZZ_SCALE

HI = [{"role": "user", "content": "Hi"}]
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
        assert prompt.text == f"<|im_start|>{''.join(map(str.strip, texts))}{extra}<|im_end|>"
        assert tokenizer.decode(between).lstrip(" ") == prompt.text[12:-10].lstrip(" ")

    check()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ lipsum(10**9) }}", "'lipsum' is undefined"),
        ("{% if %}", "not valid Jinja: line 1"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
    ],
)
def test_a_template_that_fails_or_oversteps_is_an_error_that_says_so(source, cause):
    with pytest.raises(SutError, match=f"chat template .*{cause}"):
        ChatTemplate(source).render(HI, {})


def test_tools_and_documents_are_none():
    source = "{% if tools is not none or documents is not none %}Tools: {% endif %}Hi"
    assert ChatTemplate(source).render(HI, {}) == "Hi"


def looped(body, times=99_999):
    return f"{{% for _ in range({times}) %}}{body}{{% endfor %}}"


def grown(first, following):
    """A template that sets a value again and again from itself, and then writes it."""
    loop = looped(f"{{% set ns.x = {following} %}}", 60)
    return f"{{% set ns = namespace(x={first}) %}}{loop}{{{{ ns.x }}}}"


@pytest.mark.parametrize(
    "source",
    [
        looped(looped("")),
        looped("{% for _ in big if false %}{% endfor %}"),
        looped("{{ big }}"),
        "{% set x %}" + looped("{{ big }}") + "{% endset %}",
        "{% set x %}" + looped("text " * 999) + "{% endset %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}",
        grown("'a'", "ns.x ~ ns.x"),
        grown("'a'", "ns.x + ns.x"),
        grown("[]", "[ns.x, ns.x]"),
        grown("{}", "dict(a=ns.x, b=ns.x)"),
        grown("3", "ns.x * ns.x"),
        *(
            f"{{{{ {expression} }}}}"
            for expression in [
                "'a' * 10**9",
                "10**9 * [0]",
                "9 ** (9 ** 9)",
                "'a'.ljust(10**9)",
                "'a' | center(1000000000)",
                "big.replace('a', big)",
                "big | replace(old='a', new=big)",
                "big.join(big)",
                "big | map('upper') | join(big)",
                "big | map('center', 9999) | list",
                "big.replace('a', '\\n') | indent(9999)",
                "big.translate({97: big})",
                "'%1000000000d' % 1",
                "'%*d' % (10**9, 1)",
                "'{:1000000000}'.format(1)",
                "('{0}' * 9999).format(big)",
                "[1] | batch(10**9, 0) | list",
                "range(9999) | list | tojson(indent=99999)",
                " ~ ".join(["big"] * 999),
            ]
        ),
    ],
    ids=lambda source: source[:70],
)
def test_a_template_that_loops_or_builds_too_much_is_refused_in_little_memory(source):
    template = ChatTemplate("{% set big = 'a' * 100000 %}" + source)
    assert template._compiled
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match=r"chat template takes over [\d.]+ \w+"):
            template.render(HI, {})
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_namespaces_cannot_hide_a_huge_value_from_the_limit():
    source = grown("1", "namespace(a=ns.x, b=ns.x)")
    assert ChatTemplate(source).render(HI, {}) == "<Namespace>"


@pytest.mark.parametrize("source", [looped(looped("")), "{{ ([[0]] * 9999) | sum(start=[]) }}"])
def test_a_template_stops_when_its_caller_has_gone(source):
    asked = itertools.count()
    with pytest.raises(CancelledError), for_caller(Bounds(abandoned=lambda: next(asked) > 9).check):
        ChatTemplate(source).render(HI, {})


def test_a_server_runs_even_a_short_conversations_template_off_its_event_loop(chat_model):
    model = ServedModel(open_folder(chat_model("qwen2")), EngineOptions())
    threads = set()
    bounds = Bounds(abandoned=lambda: threads.add(threading.current_thread()))
    context = SimpleNamespace(size=50, bounds=bounds, service=SimpleNamespace(limits=Limits()))
    context.parse = functools.partial(Visit.parse, context)
    asyncio.run(checked_prompt(context, build(Conversation, {"messages": HI}), model))
    assert threads
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(("count", "length"), [(4096, 1), (500, 1000), (1, 500_000)])
def test_the_longest_conversations_come_out_as_from_jinja_itself(count, length):
    source = """
        {%- macro turn(role, text) %}<{{ role | upper }}>{{ text | trim }}{% endmacro %}
        {%- set ns = namespace(users=0, roles='') %}
        {%- for m in messages[::-1] if m.role in ('user', 'tool') %}
            {%- set ns.users = ns.users + 1 %}
        {%- endfor %}
        {%- for m in messages %}
            {%- set ns.roles = ns.roles ~ m.role[0] %}
            {%- set text = m.content.split('</think>')[-1].replace('<image>', '<pad>' * 99) %}
            {{- turn(m.role, text | indent(2)) + ' %d of %s' % (loop.index, messages | length) }}
            {%- for key, value in m.items() if key != 'content' %}{{ [key, value] }}{% endfor %}
            {{- '{}!'.format(loop.revindex) if loop.index0 % 2 else none }}
        {%- endfor %}
        {{- messages | selectattr('role', 'eq', 'user') | map(attribute='role') | join(', ') }}
        {{- ns.users ~ ns.roles }}"""
    messages = [{"role": "user", "content": "a" * length} for _ in range(count)]
    plain = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    assert ChatTemplate(source).render(messages, {}) == plain.render(messages=messages)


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
