"""Tiny random models whose tokenizers and templates treat tools as each family's do."""

import tokenizers

from tests.chat import tiny
from tests.families.tiny import edit_json

QWEN_TAGS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]

_TEMPLATE = """
{%- if tools %}<|im_start|>tools PROMISE{{ tools | tojson(indent=1) }}<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }} {{ m.name }}:
    {{- RESULT if m.role == 'tool' else m.content | trim }}
    {%- for call in m.tool_calls %}{% set f = call.function %}{{ CALL }}{% endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""


def _template(promise="", call="''", result="m.content"):
    return _TEMPLATE.replace("PROMISE", promise).replace("CALL", call).replace("RESULT", result)


def _call(key):
    return f"""'{{"name": "' + f.name + '", "{key}": ' + f.arguments | tojson + '}}'"""


QWEN_TEMPLATE = _template(
    call=f"'<tool_call>\\n' + {_call('arguments')} + '\\n</tool_call>'",
    result="'<tool_response>' + m.content + '</tool_response>'",
)
LLAMA_TEMPLATE = _template(call=_call("parameters"), result="m.content | tojson")
GRANITE_TEMPLATE = _template(promise="Call them after <|tool_call|>.")
# For each: its architecture, its template, its special tokens and its other added tokens.
FAMILIES = {
    "qwen": ("Qwen3", QWEN_TEMPLATE, [], QWEN_TAGS),
    "llama": ("Llama", LLAMA_TEMPLATE, ["<|python_tag|>"], []),
    "granite": ("GraniteMoe", GRANITE_TEMPLATE, ["<|tool_call|>"], []),
    "no_tools": ("Llama", tiny.TEMPLATE, [], []),
}


def save(folder, family):
    kind, template, special, tags = FAMILIES[family]
    tokenizer = tiny._byte_level()
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens([tokenizers.AddedToken(tag, normalized=False) for tag in tags])
    tiny._save(folder, kind, tokenizer, head_dim=12)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def function(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties]}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def named(name):
    return {"type": "function", "function": {"name": name}}


# Their arguments are short, so that a random model comes to the end of them.
TOOLS = [
    function("weather", city={"type": "string", "maxLength": 6}, unit={"enum": ["C", "F"]}),
    function("lamp", on={"type": "boolean"}),
    named("now"),
]
