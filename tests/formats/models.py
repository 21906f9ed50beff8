"""Stand-ins for a translator, whose output is known."""

import random

from sut_runtime.jobs.file_request import FileRequest
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.routing import Leg
from tests.documents.fake import answer, served, translate
from tests.documents.test_properties import wayward

MARKUP = [
    *("*", "**", "_", "`", "[", "](x)", "![", "<b>", "</i>", "&amp;", "#", "|", "\\", "$", "~~"),
    *("1.", "-", ">", "-->", "{", "}", "{\\b1}", "\\N", '"', "'", "%", "%s", "\n\n", "<!--", ": "),
    *("00:00:01,000 --> 00:00:02,000", "]]>", "<", "\x0b", "[^a]", "===", "---", ",", "!"),
]


def changing(ids):
    """Copies its source, but that a dog becomes a Hund, and a cat a Katze."""
    tokenizer = served().tokenizer
    words = {"dog": "Hund", "dogs": "Hunde", "cat": "Katze"}
    swaps = {
        tokenizer.encode(old, "source").ids[0]: tokenizer.encode(new, "target").ids
        for old, new in words.items()
    }
    return [own for token in ids for own in swaps.get(token, [token])]


def hostile(seed):
    """Shuffles and drops words, and writes every format's markup among them."""
    rng, encode = random.Random(seed), served().tokenizer.encode
    shuffle = wayward(rng)

    def write(ids):
        before, after = (encode(rng.choice(MARKUP), "target").ids for _ in range(2))
        kept = shuffle(ids)
        return rng.choice([[*before, *kept, *after], [*before, *reversed(ids), *after], kept, []])

    return write


def translated(text, form, model=changing, **fields):
    return translate(text, model, format=form, rng=random.Random(0), **fields)["text"]


def translated_file(content, name, model=changing, **fields):
    own = FileRequest.of(content, name, {"min_confidence": 0, **fields})
    return own.reply(answer(Job(Leg(served(), "en", "de"), own.request), model)[0])
