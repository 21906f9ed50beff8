import torch

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.text.corpus import Line
from sut_runtime.training.batches import Batch
from sut_runtime.training.examples import encode_corpus
from sut_runtime.training.validation import validate
from tests.stored import FORMAT_1


def test_the_share_of_tokens_and_of_whole_lines_are_told_apart():
    folder = open_folder(FORMAT_1)
    lines = [
        Line("dog sees cat", "Hund sieht Katze"),
        Line("red dog", "rot Hund"),  # its padding must not count as wrong
        Line("dog sees cat", "Hund sieht rot"),
        Line("dog sees cat", "Hund sieht und"),
    ]
    examples = encode_corpus(lines, folder.load_tokenizer(), folder.config.shape)
    batches = [Batch.of(part, torch.device("cpu")) for part in (examples[:3], examples[3:])]
    result = validate(load_reference(folder), batches, 1.0)
    assert 0.7 < result.token_accuracy < 1
    assert f"tokens right {result.token_accuracy:.2%}  whole lines right 50.00%" in str(result)
