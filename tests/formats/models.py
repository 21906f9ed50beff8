"""Stand-ins for a translator, whose output is known."""

import copy
import random

from sut_runtime.registry.routing import Leg
from sut_runtime.schema.files import FileRequest
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.directions import Prompt
from tests.documents.fake import answer, plan_job, served, translate
from tests.documents.generated import wayward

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

    write.is_believed = shuffle.is_believed
    return write


def translated(text, form, model=changing, **fields):
    return translate(text, model, format=form, rng=random.Random(0), **fields)["text"]


def translated_file(content, name, model=changing, **fields):
    own = FileRequest.of(content, name, {"min_confidence": 0, **fields})
    return own.reply(
        answer(plan_job(Leg(served(), "en", "de"), own.request, document=own.file.document), model)[
            0
        ]
    )


def leg(source, target):
    """The fake model for any two languages. It has one direction, so it needs no prompt."""
    model = copy.copy(served())
    model.directions = copy.copy(model.directions)
    model.directions.prompt = lambda *_: Prompt()
    return Leg(model, source, target)


def translated_into(target, text, form, model=changing, source="en"):
    """The result, with its text and its warnings."""
    request = TranslateRequest(text=text, format=form, min_confidence=0)
    reply, streamed = answer(plan_job(leg(source, target), request), model)
    assert streamed == reply["results"][0]["text"]
    return reply["results"][0]


def rewriting(rewrite):
    """A model that applies a function to the text of each segment, which has no placeholders."""
    tokenizer = served().tokenizer

    def write(ids):
        text = "".join(tokenizer.token_text(token, "source") for token in ids).strip()
        return tokenizer.encode(rewrite(text), "target").ids

    return write
