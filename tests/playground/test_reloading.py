"""What the page keeps over a reload."""

from playwright.sync_api import expect

from tests.playground.using import button, choose_model, open_chat, posts, say, settle, shown, visit


def test_a_reload_keeps_the_text_the_glossary_the_chat_and_the_settings(page, varied):
    visit(page, varied)
    page.get_by_label("Format", exact=True).select_option("markdown")
    page.fill("#input", "# I have a ticket.")
    page.get_by_text("Glossary", exact=True).click()
    page.fill("#terms", "ticket = Vorgang")
    button(page, "fast").click()
    open_chat(page)
    say(page, "<b>dog</b>")
    settle(page)
    page.keyboard.type("half a thought")
    turns = page.locator(".turn").all_text_contents()
    assert len(turns) == 2

    page.reload()
    expect(page.get_by_role("tab", name="Chat")).to_have_attribute("aria-selected", "true")
    assert page.locator(".turn").all_text_contents() == turns
    expect(page.locator("#message")).to_have_value("half a thought")
    expect(button(page, "Another answer")).to_be_enabled()
    sent = posts(page)
    button(page, "Send").click()
    settle(page)
    assert [m["content"] for m in sent[-1].post_data_json["messages"]] == [*turns, "half a thought"]
    assert sent[-1].post_data_json["max_tokens"] == 12

    page.get_by_role("tab", name="Translate").click()
    expect(page.locator("#output")).to_contain_text("Vorgang")
    expected = {"text": "# I have a ticket.", "format": "markdown", "model": "en-de"}
    assert (expected | {"halting_threshold": 0.2}).items() <= sent[-1].post_data_json.items()


def test_a_reload_keeps_the_languages_and_gives_back_an_unanswered_message(page, varied):
    visit(page, varied)
    page.fill("#input", "dog")
    choose_model(page, "")
    page.get_by_label("Source language").select_option(label="Italian")
    page.get_by_label("Target language").select_option(label="German")
    open_chat(page)
    with varied.engine_paused():
        say(page, "cat")
        page.reload()
    expect(page.locator("#message")).to_have_value("cat")
    expect(page.locator(".turn")).to_have_count(0)
    page.get_by_role("tab", name="Translate").click()
    expect(shown(page, "status")).to_contain_text("by it-en, and from that by en-de")


def test_the_browser_asks_before_it_drops_a_text_that_is_too_large_to_keep(page, varied):
    visit(page, varied)
    open_chat(page)
    page.get_by_role("tab", name="Translate").click()
    # The field is out of sight, which spares the browser from laying out so long a text.
    page.evaluate("document.getElementById('system').value = 'a '.repeat(3e6)")
    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
