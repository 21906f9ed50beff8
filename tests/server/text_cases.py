"""The inputs in data/text-cases.jsonl, and the check of what a server makes of each."""

import json
import re
from pathlib import Path

LINES = (Path(__file__).parents[1] / "data/text-cases.jsonl").read_text("utf-8").strip().split("\n")
CASES = [json.loads(line) for line in LINES]
CHECKS = {
    "keep",
    "keep_any_order",
    "never",
    "same",
    "sentences",
    "max_chars",
    "like",
    "like_ignoring_case",
}


def assert_case_holds(server, case, preset):
    def translate(text):
        reply = server.post("translate", text=text, format=case.get("format"), preset=preset)
        return reply["results"][0]["text"], reply["usage"]["macs"]

    def words(text):
        return text.removeprefix("\ufeff").split()

    output, macs = translate(case["text"])
    assert case.keys() - {"kind", "text", "format"} <= CHECKS
    assert re.search(".*".join(map(re.escape, case.get("keep", []))), output, re.DOTALL)
    assert all(output.count(kept) == 1 for kept in case.get("keep_any_order", []))
    assert not any(banned in output for banned in case.get("never", []))
    assert len(output) <= case.get("max_chars", len(output))
    assert ((output, macs) == (case["text"], 0)) == case.get("same", False)
    if "sentences" in case:
        assert len(re.findall(r"(?<!\bDr)[.?!](?:\s|$)", output)) == case["sentences"]
    if "like" in case:
        assert words(output) == words(translate(case["like"])[0])
    if "like_ignoring_case" in case:
        assert output.casefold() == translate(case["like_ignoring_case"])[0].casefold()
