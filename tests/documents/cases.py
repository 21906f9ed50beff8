"""The inputs in tests/data/*.jsonl, each with what its translation must hold."""

import json
import re
from pathlib import Path

_KEYS = {"kind", "text", "format", "target", "keep", "keep_any_order", "one_of", "never", "like"}


def read_cases(name):
    lines = (Path(__file__).parents[1] / "data" / name).read_text("utf-8").strip().split("\n")
    return [json.loads(line) for line in lines]


def assert_holds(case, model):
    def translated(text):
        fields = {"format": case.get("format", "text"), "target": case.get("target", "de")}
        return model.translate(text, **fields)["results"][0]["text"]

    assert case.keys() <= _KEYS
    output = translated(case["text"])
    assert re.search(".*".join(map(re.escape, case.get("keep", []))), output, re.DOTALL), output
    assert all(output.count(text) == 1 for text in case.get("keep_any_order", [])), output
    assert not any(text in output for text in case.get("never", [])), output
    if "one_of" in case:
        assert sum(map(output.count, case["one_of"])) == 1, output
    if "like" in case:
        assert output.split() == translated(case["like"]).split()
