"""Wide and narrow, light and dark, by keyboard and to a screen reader."""

import re

import pytest
from playwright.sync_api import expect

from tests.playground.using import (
    PHONE,
    button,
    drop,
    fits_its_window,
    open_chat,
    say,
    settle,
    shown,
    visit,
)

LAPTOP = {"width": 1280, "height": 800}
LONG_WORD = "a" * 90
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"


def tab_to(page, locator):
    for _ in range(40):
        page.keyboard.press("Tab")
        if locator.evaluate("node => node === document.activeElement"):
            return
    raise AssertionError(f"the Tab key never reaches {locator}")


def unnamed_controls(page):
    roles = "button|textbox|combobox|slider|spinbutton|link|tab|region|log"
    return re.findall(rf"- (?:{roles})\b(?! \").*", page.locator("body").aria_snapshot())


def test_a_laptop_shows_the_threshold_and_its_cost_and_folds_the_rest_away(page, varied):
    page.set_viewport_size(LAPTOP)
    visit(page, varied)
    for part in ("#input", "#output", "#threshold", "#macs", "#curve"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    for part in ("#terms", "#curl", "#key"):
        expect(page.locator(part)).to_be_hidden()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 128) == (scheme == "dark")


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_slider_and_stop_stay_still_as_the_result_changes(page, varied, size):
    def places():
        settle(page)
        return [
            control.evaluate("e => (box => [box.x, box.y + scrollY])(e.getBoundingClientRect())")
            for control in (page.get_by_role("slider"), button(page, "Stop"))
        ]

    page.set_viewport_size(size)
    visit(page, varied)
    first = places()
    page.fill("#input", "<b>The fiscal subcommittee deliberated recapitalisation.</b>\n" * 20)
    expect(shown(page, "notice")).to_contain_text("Warning")
    assert places() == first
    page.locator("#translate-panel .copy").click()
    expect(button(page, "Copied")).to_be_visible()
    assert places() == first
    page.fill("#input", "")
    assert places() == first


def test_a_chat_fills_a_laptops_window_and_shows_no_useless_slider(page, varied):
    page.set_viewport_size(LAPTOP)
    visit(page, varied)
    page.get_by_role("tab", name="Chat").click()
    assert page.locator("#log").bounding_box()["height"] > 0.6 * LAPTOP["height"]
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    expect(page.locator("#threshold")).to_be_hidden()


def test_every_tab_fits_a_phone_and_names_its_controls(page, varied):
    page.set_viewport_size(PHONE)
    visit(page, varied)
    open_chat(page)
    page.evaluate(OPEN_ALL)

    def check():
        settle(page)
        assert fits_its_window(page)
        assert unnamed_controls(page) == []

    say(page, LONG_WORD)
    check()
    page.get_by_role("tab", name="Generate").click()
    check()
    page.get_by_role("tab", name="Translate").click()
    page.fill("#input", f"See https://example.org/{LONG_WORD}")
    check()
    drop(page, {f"{LONG_WORD}.txt": b"I am tired."})
    check()
    pane = page.locator(".pane", has=button(page, "Remove file"))
    assert pane.evaluate("e => e.scrollHeight <= e.clientHeight")


def test_the_keyboard_alone_translates_tunes_copies_and_chats(page, varied):
    visit(page, varied)
    keys = page.keyboard
    tab_to(page, page.locator("#input"))
    keys.press("Control+A")
    keys.type("I have a ticket.")
    tab_to(page, page.locator("#glossary summary"))
    keys.press("Enter")
    keys.press("Tab")
    keys.type("ticket = Vorgang")
    expect(page.locator("#output")).to_contain_text("Vorgang")
    settle(page)
    tab_to(page, button(page, "Copy"))
    keys.press("Space")
    page.wait_for_function("() => navigator.clipboard.readText().then(Boolean)")
    assert "Vorgang" in page.evaluate("navigator.clipboard.readText()")
    tab_to(page, page.get_by_role("slider"))
    keys.press("End")
    expect(page.locator("#share")).to_have_text("100%")
    tab_to(page, page.locator("#request summary"))
    keys.press("Enter")
    expect(page.locator("#curl")).to_contain_text('"halting_threshold":1,')

    tab_to(page, page.get_by_role("tab", name="Translate"))
    keys.press("ArrowLeft")
    expect(page.get_by_role("tab", name="Chat")).to_be_focused()
    tab_to(page, page.locator("#message"))
    keys.type("red")
    keys.press("Shift+Enter")
    keys.type("dog\n")
    expect(page.locator(".turn")).to_have_count(2)
    keys.press("Escape")
    settle(page)
    assert page.locator(".turn").first.text_content() == "red\ndog"
