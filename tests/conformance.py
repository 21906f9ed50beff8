"""The outputs of the SUT authors' code for the checkpoint in data/conformance."""

import json
from pathlib import Path

CONFORMANCE = Path(__file__).parent / "data" / "conformance"
SENTENCES = json.loads((CONFORMANCE / "expected.json").read_text(encoding="utf-8"))["sentences"]
RUNS = [(s, float(threshold), run) for s in SENTENCES for threshold, run in s["runs"].items()]
BEAM_RUNS = [(s, threshold, run["beam"]) for s, threshold, run in RUNS if "beam" in run]
