"""A model with a draft: the slider, the colours and the share that was kept."""

import pytest
from playwright.sync_api import expect

from tests.playground.using import button, choose_model, open_chat, posts, say, settle, shown
from tests.server.running import serving


@pytest.fixture(scope="module")
def drafted(chat_model, tiny_model):
    (large, small), (t5, t5_draft) = chat_model("with_draft"), tiny_model("t5_with_draft")
    drafts = ("--draft", f"large={small}", "--draft", f"t5-large={t5_draft}")
    with serving(large, chat_model("with_sampling"), t5, *drafts) as running:
        yield running


def visit(page, server):
    page.goto(server.url)
    expect(page.locator("#model")).to_have_value("t5-large")
    settle(page)


def written_by(node, name):
    return node.locator(f'.token[title="{name}"]').all_text_contents()


def test_the_slider_steers_a_chat_whose_answer_shows_the_drafts_tokens(page, drafted):
    visit(page, drafted)
    open_chat(page, max_tokens=24)
    expect(page.locator(".ends span")).to_have_text(["small alone", "large's own text"])
    sent, answer = posts(page), page.locator(".turn.assistant")
    page.locator("#threshold").fill("0.3")
    say(page, "dog")
    settle(page)
    fields = sent[-1].post_data_json
    assert fields["halting_threshold"] == 0.3
    reply = drafted.post("chat/completions", **fields | {"stream": False})
    assert answer.text_content() == reply["choices"][0]["message"]["content"]
    assert written_by(answer, "small")
    assert written_by(answer, "large")
    expect(shown(page, "legend")).to_have_text("Written bysmalllarge")
    expect(page.locator("#steps-name")).to_have_text("Proposals kept")
    kept = reply["usage"]["accepted_draft_tokens"] / reply["usage"]["draft_tokens"]
    expect(page.locator("#steps")).to_have_text(f"{int(100 * kept + 0.5)}%")

    page.locator("#threshold").fill("0")
    button(page, "Another answer").click()
    settle(page)
    assert written_by(answer, "small")
    assert not written_by(answer, "large")
    button(page, "New chat").click()
    expect(shown(page, "legend")).to_be_empty()


@pytest.mark.parametrize(
    ("text", "pieces", "spans"),
    [
        ("a 😀 b", [b"a", b" \xf0\x9f", b"\x98\x80", b" b"], ["a", " ", "😀", " b"]),
        ("dog ran", [b" dog", b" ran"], ["dog", " ran"]),
        (" dog", [b" dog"], [" dog"]),
    ],
)
def test_a_chats_tokens_are_placed_by_their_bytes(page, drafted, text, pieces, spans):
    page.goto(drafted.url)
    script = "async (given) => (await import('./playground/tokens.js')).placedByBytes(...given)"
    tokens = page.evaluate(script, [text, [{"bytes": list(piece)} for piece in pieces]])
    assert [text[token["start"] : token["end"]] for token in tokens] == spans


@pytest.mark.parametrize(
    ("threshold", "quality", "share"), [(0, 60, 10), (0.1, 80, 50), (0.6, 90, 75), (1, 100, 100)]
)
def test_a_drafts_curve_shows_agreement_against_latency(page, drafted, threshold, quality, share):
    points = [
        {"halting_threshold": at, "bleu": None, "agreement": agreed, "latency_ms": ms, "cost": 1}
        for at, agreed, ms in ((0, 60, 20), (0.2, 80, 100), (1, 100, 200))
    ]
    calibration = {"draft_digest": "sha256:0", "points": points, "data": {"name": "prompts"}}
    page.goto(drafted.url)
    script = """async (given) => (await import('./playground/curve.js'))
        .drawCurve(document.getElementById('curve'), ...given)"""
    assert page.evaluate(script, [calibration, threshold]) == (
        f"At this threshold: % agreement about {quality}.0, "
        f"for {share}% of the latency, on prompts."
    )


def test_a_continuation_is_coloured_by_who_wrote_it_and_not_by_steps(page, drafted):
    visit(page, drafted)
    expect(page.locator("#steps-name")).to_have_text("Proposals kept")
    expect(page.locator("#input-tokens")).to_be_empty()
    page.get_by_role("tab", name="Generate").click()
    page.locator("#threshold").fill("0.3")
    settle(page)
    assert written_by(shown(page, "result"), "small")
    assert written_by(shown(page, "result"), "large")


def test_a_model_with_its_own_sampling_and_no_knob_is_sent_neither(page, drafted):
    visit(page, drafted)
    open_chat(page)
    page.locator("#threshold").fill("0.3")
    choose_model(page, "with_sampling")
    temperature = page.get_by_role("tabpanel").get_by_label("Temperature")
    expect(temperature).to_have_attribute("placeholder", "0.3")
    sent = posts(page)
    say(page, "dog")
    settle(page)
    assert not {"halting_threshold", "temperature", "top_p"} & sent[-1].post_data_json.keys()
    expect(shown(page, "notice")).to_be_empty()

    # A reload of the server can take a draft away before the page has seen that.
    page.route(
        "**/chat/completions",
        lambda route: route.continue_(
            post_data=route.request.post_data_json | {"halting_threshold": 0.3}
        ),
    )
    say(page, "cat")
    expect(shown(page, "notice")).to_have_text(
        "Warning: 'with_sampling' has only one cost, so the halting threshold changed nothing."
    )
