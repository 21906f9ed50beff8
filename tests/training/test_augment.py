import random
import re
from pathlib import Path

import pytest

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
from sut_runtime.text.corpus import Line
from sut_runtime.training.augment import Augmenter
from sut_runtime.training.examples import encode_corpus
from sut_runtime.training.recipe import DataRecipe, read_recipe

FOLDER = open_folder("en-de")
TOKENIZER, SHAPE = FOLDER.load_tokenizer(), FOLDER.config.shape


def varied(line, **shares):
    examples = encode_corpus([line] * 5000, TOKENIZER, SHAPE)
    result = Augmenter(examples, DataRecipe(**shares), TOKENIZER, SHAPE)(random.Random(0))
    return [tuple(map(TOKENIZER.decode, example)) for example in result]


def test_names_and_numbers_are_replaced_alike_on_both_sides():
    pairs = varied(Line("Tom has 12 Apples.", "Tom hat 12 Äpfel."), copy_share=1)
    for source, target in pairs:
        assert source.replace(" has", " hat").replace("Apples", "Äpfel") == target
        placeholders = re.findall(r"<placeholder\d+>", source)
        assert len(placeholders) == len(set(placeholders))
    assert len(set(pairs)) > 3000
    assert any("<placeholder" in source for source, _ in pairs)


def test_lookalike_names_start_with_a_piece_of_a_word_and_are_copied():
    def share_with_a_long_first_piece(**shares):
        pairs = varied(Line("Tom ran.", "Tom lief."), copy_share=1, **shares)
        assert all(source.replace(" ran", " lief") == target for source, target in pairs)
        firsts = [TOKENIZER.encode(s, "source").ids[:1] for s, _ in pairs if "<" not in s]
        return sum(len(TOKENIZER.decode(first)) > 2 for first in firsts) / len(firsts)

    assert share_with_a_long_first_piece() < 0.2
    assert share_with_a_long_first_piece(lookalike_share=1) > 0.6


def test_lookalike_names_are_refused_where_no_names_are_made():
    with pytest.raises(SutError, match=r"lookalike_share.*copy_share"):
        varied(Line("Go.", "Geh."), lookalike_share=0.5)
    stories = open_folder("stories")
    with pytest.raises(SutError, match=r"lookalike_share.*for translators"):
        Augmenter(
            [], DataRecipe(lookalike_share=0.5), stories.load_tokenizer(), stories.config.shape
        )


def test_joining_keeps_every_pair_once_and_joins_the_share_asked_for():
    counts = [
        (s.count("Go."), t.count("Geh.")) for s, t in varied(Line("Go.", "Geh."), join_share=0.4)
    ]
    assert all(source == target for source, target in counts)
    assert sum(count for count, _ in counts) == 5000
    assert sum(count for count, _ in counts if count > 1) == pytest.approx(2000, rel=0.08)


def test_the_bundled_recipes_are_valid():
    paths = list((Path(__file__).parents[2] / "recipes").rglob("*.toml"))
    assert len(paths) >= 4
    for path in paths:
        start = {} if "\ntask = " in path.read_text() else {"init": "first-stage"}
        assert read_recipe(path, {"data.train": ["data"], **start}).schedule.updates > 100


def test_a_noun_and_its_translation_become_the_same_placeholder():
    lines = [Line("I see the dog.", "Ich sehe den Hund.")] + [Line("Go.", "Geh.")] * 300
    lines += [Line("We feed a dog.", "Wir füttern einen Hund."), Line("My dog.", "Mein Hund.")]
    examples = encode_corpus(lines, TOKENIZER, SHAPE)
    augment = Augmenter(examples, DataRecipe(copy_share=1), TOKENIZER, SHAPE)
    pairs = {
        tuple(map(TOKENIZER.decode, e)) for seed in range(20) for e in augment(random.Random(seed))
    }
    replaced = [(s, t) for s, t in pairs if "the<placeholder" in s]
    assert replaced
    for source, target in replaced:
        assert re.findall(r"<\w+>", source) == re.findall(r"<\w+>", target)
        assert "Hund" not in target


def test_bare_pairs_lose_their_full_stops_and_some_their_first_capital():
    assert set(varied(Line("Come here.", "Komm her."), bare_share=1)) == {
        ("Come here", "Komm her"),
        ("come here", "Komm her"),
    }


def test_quoted_pairs_get_the_same_marks_on_both_sides_and_never_two_sets():
    assert set(varied(Line("Go.", "Geh."), quote_share=1)) == {
        ('"Go."', '"Geh."'),
        ("“Go.”", "“Geh.”"),
        ("(Go.)", "(Geh.)"),
    }
    assert set(varied(Line("Say hi.", "Sag „hallo“."), quote_share=1)) == {
        ("Say hi.", "Sag „hallo“.")
    }
