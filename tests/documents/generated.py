"""Generated texts and pages, and a model that mangles whatever it is given."""

import re

from hypothesis import strategies as st

WORDS = st.sampled_from(
    ["the", "dog", "Tom", "isn't", "here.", "Why?", "well,", "STOP", "(so)", "12"]
)
SPANS = [
    "https://a.org/b?c",
    "{{guest}}",
    "%2$d",
    "`a b`",
    "🧑🏽‍🍳",
    "ZX4477700",
    "Łucja",
    "@river",
]
SPACES = st.sampled_from(
    [" "] * 12 + ["  ", "\u00a0", "\t", "\n", "\r\n\r\n", "\n  ", "    ", "\u2028"]
)
TEXTS = st.lists(st.tuples(WORDS | st.sampled_from(SPANS), SPACES).map("".join), max_size=40).map(
    "".join
)


def wayward(rng):
    """A model that drops, repeats, shuffles and invents tokens, even placeholders and bytes."""

    def write(ids):
        kept = [i for i in ids for _ in range(rng.choice((0, 1, 1, 1, 2)))]
        kept += [rng.randrange(3, rng.choice((300, 4000))) for _ in range(rng.randint(1, 3))]
        return rng.sample(kept, len(kept)) if rng.random() < 0.5 else kept

    write.is_believed = rng.random() < 0.7
    return write


LEAVES = st.tuples(
    WORDS | st.sampled_from([*SPANS, "&amp;", "<!--c-->", "<br>"]),
    st.sampled_from(["", " ", " ", "\n "]),
)
PAGES = st.recursive(
    LEAVES.map("".join),
    lambda inner: st.tuples(
        st.sampled_from(["b", "i", "a", "p", ""]), st.lists(inner, max_size=5)
    ).map(
        lambda pair: (
            f"<{pair[0]} x='1'>{''.join(pair[1])}</{pair[0]}>" if pair[0] else "".join(pair[1])
        )
    ),
    max_leaves=30,
)


def assert_same_tags(page, output):
    assert sorted(re.findall("<[^>]*>", output)) == sorted(re.findall("<[^>]*>", page))
    unclosed = []
    for slash, tag in re.findall(r"<(/?)([biap])[ >]", output):
        if slash:
            assert unclosed.pop() == tag
        else:
            unclosed.append(tag)
    assert unclosed == []
