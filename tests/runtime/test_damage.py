"""A damaged model either still works, or gets one line that says what is wrong."""

import json
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import sut_runtime
from sut_runtime.checkpoints.fairseq import import_fairseq
from tests.conformance import CONFORMANCE
from tests.runtime.damage import damaged, is_refused, with_odd_value
from tests.tools import FUZZ_SCALE


def test_damage_to_a_model_folder(conformance_model):
    outcomes = []

    @settings(max_examples=200 * FUZZ_SCALE)
    @given(st.sampled_from(sorted(path.name for path in conformance_model.iterdir())), st.data())
    def check(name, data):
        with tempfile.TemporaryDirectory() as scratch:
            path = shutil.copytree(conformance_model, Path(scratch) / "model") / name
            if name.endswith(".json") and data.draw(st.booleans()):
                path.write_text(json.dumps(with_odd_value(json.loads(path.read_bytes()), data)))
            else:
                path.write_bytes(damaged(path.read_bytes(), data))
            options = {"cache_tokens": 512, "max_batch": 2, "threads": 1}
            outcomes.append(
                is_refused(lambda: sut_runtime.load(path.parent, **options).translate("A fox."))
            )

    check()
    assert sum(outcomes) > len(outcomes) / 2


def test_damage_to_a_checkpoint():
    inputs, outcomes = (
        {"checkpoint": "checkpoint.pt", "source_dict": "dict.txt", "sentencepiece": "spm.model"},
        [],
    )

    @settings(max_examples=100 * FUZZ_SCALE)
    @given(st.sampled_from(["checkpoint", *inputs]), st.data())
    def check(argument, data):
        with tempfile.TemporaryDirectory() as scratch:
            paths = {key: CONFORMANCE / name for key, name in inputs.items()}
            (path := Path(scratch) / "damaged").write_bytes(
                damaged(paths[argument].read_bytes(), data)
            )
            paths |= {argument: path, "out": Path(scratch) / "out"}
            outcomes.append(is_refused(lambda: import_fairseq(**paths, source="en", target="de")))
            assert paths["out"].exists() != outcomes[-1]

    check()
    assert sum(outcomes) > len(outcomes) / 3
