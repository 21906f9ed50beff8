"""The Generate and Chat tabs."""

import json
import re

from playwright.sync_api import expect

from sut_server.cli.chat import _CAUTIOUS_SAMPLING
from tests.playground.using import (
    PHONE,
    button,
    choose_model,
    copied,
    open_chat,
    posts,
    say,
    settle,
    shown,
    visit,
)

PROMPT = "Once upon a time"


def answer(server, *contents, seed=1):
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(contents)]
    fields = {"messages": messages, "seed": seed, "max_tokens": 12} | _CAUTIOUS_SAMPLING
    return server.post("chat/completions", **fields)["choices"][0]["message"]["content"]


def open_stories(page, relay):
    """Opens the Generate tab with `stories`, and holds its stream after the first words."""
    visit(page, relay)
    page.get_by_role("tab", name="Generate").click()
    expect(page.locator("#model")).to_have_value("talker")  # and not the demonstration before it
    settle(page)
    page.fill("#prompt", "")
    choose_model(page, "stories")
    expect(shown(page, "result")).to_be_empty()
    relay.hold_next_stream()
    page.fill("#prompt", PROMPT)


def turns(page):
    return page.locator(".turn").all_text_contents()


def test_a_continuation_streams_and_is_then_coloured(page, relay, varied):
    fields = {"prompt": PROMPT, "temperature": 0.6, "seed": 1}
    whole = PROMPT + varied.post("generate", **fields)["results"][0]["text"]
    open_stories(page, relay)
    expect(shown(page, "result")).to_contain_text(PROMPT)
    assert whole.startswith(so_far := shown(page, "result").text_content())
    assert len(so_far) > len(PROMPT)
    expect(shown(page, "result")).to_have_attribute("aria-busy", "true")
    relay.released.set()
    settle(page)
    assert copied(page, "Copy") == whole
    assert shown(page, "result .token").count() > 10
    button(page, "Another sample").click()
    settle(page)
    assert shown(page, "result").text_content() != whole


def test_a_continuation_is_ended_by_stop_and_by_typing(page, relay):
    open_stories(page, relay)
    expect(shown(page, "result")).to_contain_text(PROMPT)
    button(page, "Stop").click()
    assert relay.hung_up.wait(30)
    expect(shown(page, "status")).to_have_text("Stopped.")
    expect(shown(page, "result")).to_contain_text(PROMPT)
    expect(button(page, "Stop")).to_be_disabled()

    relay.hold_next_stream()
    page.fill("#prompt", "One day")
    # The stopped story is still on show, and may hold these words further on.
    expect(shown(page, "result")).to_have_text(re.compile("^One day"))
    page.keyboard.type(", Tom")
    assert relay.hung_up.wait(30)
    settle(page)
    assert shown(page, "result").text_content().startswith("One day, Tom")


def test_a_chat_sends_its_history_and_can_answer_again(page, varied):
    visit(page, varied)
    open_chat(page)
    expect(page.locator("#model option")).to_have_text(["talker"])
    say(page, "<b>dog</b>")
    settle(page)
    say(page, "cat")
    settle(page)
    asked = ["<b>dog</b>", answer(varied, "<b>dog</b>"), "cat"]
    assert turns(page) == [*asked, answer(varied, *asked)]
    assert page.locator("main b").count() == 0
    expect(page.locator("#steps")).to_have_text("12")
    button(page, "Another answer").click()
    settle(page)
    assert turns(page) == [*asked, answer(varied, *asked, seed=2)]
    assert copied(page, "Copy") == turns(page)[-1]

    sent = posts(page)
    button(page, "New chat").click()
    page.get_by_label("System prompt").fill("Be brief.")
    say(page, "red")
    settle(page)
    assert [m["content"] for m in sent[-1].post_data_json["messages"]] == ["Be brief.", "red"]


def test_a_stopped_answer_stays_in_the_conversation(page, relay, varied):
    visit(page, relay)
    open_chat(page)
    relay.hold_next_stream()
    say(page, "dog")
    expect(page.locator(".turn")).to_have_count(2)
    page.keyboard.press("Escape")
    assert relay.hung_up.wait(30)
    _, begun = turns(page)
    assert begun
    assert answer(varied, "dog").startswith(begun)
    say(page, "cat")
    settle(page)
    assert turns(page) == ["dog", begun, "cat", answer(varied, "dog", begun, "cat")]


def test_an_answer_whose_connection_breaks_is_asked_for_again(page, relay, varied):
    visit(page, relay)
    open_chat(page)
    relay.hold_next_stream()
    say(page, "dog")
    expect(page.locator(".turn")).to_have_count(2)
    relay.cut()
    settle(page)
    assert turns(page) == ["dog", answer(varied, "dog")]


def test_a_refused_message_goes_back_into_the_box(page, varied):
    visit(page, varied)
    open_chat(page, max_tokens=0)
    say(page, "dog")
    expect(shown(page, "notice")).to_have_text(
        re.compile(r"Error: the token limit [^_]*\. Change the Token limit, under Options\.$")
    )
    expect(page.get_by_role("textbox", name="Message")).to_have_value("dog")
    assert turns(page) == []


def test_an_answer_fits_the_schema_and_a_bad_schema_says_where_to_change_it(page, varied):
    visit(page, varied)
    open_chat(page, max_tokens=99)
    box, options = page.get_by_label("JSON schema"), page.locator("#chat-options")
    for text, cause in [("{type}", "is not JSON"), ('{"not": {"type": "null"}}', ".*not")]:
        box.fill(text)
        say(page, "dog")
        expect(shown(page, "notice")).to_have_text(
            re.compile(rf"^Error: the schema ?{cause}[^_]* under Options\.$")
        )
        expect(page.get_by_role("textbox", name="Message")).to_have_value("dog")

    box.fill(json.dumps({"enum": ["dog", "cat"]}))
    page.reload()
    expect(options).to_have_text("Options: with a schema")
    say(page, "dog")
    settle(page)
    assert json.loads(turns(page)[1]) in ["dog", "cat"]
    options.click()
    box.fill("")
    expect(options).to_have_text("Options")
    sent = posts(page)
    say(page, "cat")
    settle(page)
    assert "response_format" not in sent[-1].post_data_json


def hidden_below(locator):
    """How many pixels of an element's text lie below the part that is in view."""
    return locator.evaluate("e => Math.round(e.scrollHeight - e.scrollTop - e.clientHeight)")


def next_frames(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def test_the_log_follows_an_answer_that_was_written_behind_another_tab(page, varied):
    page.set_viewport_size(PHONE)
    visit(page, varied)
    open_chat(page)
    log = page.locator("#log")
    with varied.engine_paused():
        say(page, "dog\n" * 12)
        height = log.evaluate("e => e.scrollHeight")
        page.get_by_role("tab", name="Translate").click()
    settle(page)
    page.get_by_role("tab", name="Chat").click()
    next_frames(page)
    assert log.evaluate("e => e.scrollHeight") > height + 20
    assert hidden_below(log) <= 1


def test_a_long_continuation_is_followed_unless_the_reader_scrolls_up(page, relay):
    open_stories(page, relay)
    result, long_prompt = shown(page, "result"), "Tom ran.\n" * 20 + "One day"
    expect(result).to_contain_text(PROMPT)
    page.fill("#prompt", long_prompt)
    settle(page)
    next_frames(page)
    assert result.evaluate("e => e.scrollTop") > 100
    assert hidden_below(result) <= 1

    relay.hold_next_stream()
    page.fill("#prompt", long_prompt + ", Lily")
    expect(result).to_contain_text("One day, Lily")
    result.evaluate("e => { e.scrollTop = 0; }")
    next_frames(page)
    relay.released.set()
    settle(page)
    next_frames(page)
    assert result.evaluate("e => e.scrollTop") == 0


def test_a_model_that_states_no_defaults_samples_as_in_sut_chat(page, varied):
    visit(page, varied)
    sent = posts(page)
    page.get_by_role("tab", name="Generate").click()
    expect(page.locator("#model")).to_have_value("talker")
    settle(page)
    open_chat(page)
    say(page, "dog")
    settle(page)
    assert [request.url.rpartition("/")[2] for request in sent] == ["generate", "completions"]
    for request in sent:
        assert request.post_data_json.items() >= _CAUTIOUS_SAMPLING.items()
        assert "halting_threshold" not in request.post_data_json  # it has no knob
    page.get_by_role("tabpanel").get_by_label("Temperature").fill("0")
    say(page, "cat")
    settle(page)
    assert sent[-1].post_data_json["temperature"] == 0
