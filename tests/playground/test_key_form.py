"""The form that asks for an API key."""

import json

from playwright.sync_api import expect

from tests.playground.using import button, poll_now, settle, shown, visit
from tests.server.running import KEY


def test_the_form_closes_and_never_takes_the_rest_of_a_sentence(page, strict_server):
    page.goto(strict_server.url)
    button(page, "Close").click()
    expect(page.locator("#key")).to_be_hidden()
    expect(shown(page, "status")).to_have_text("Stopped.")

    page.fill("#input", "I am")
    expect(page.locator("#key")).to_be_visible()
    page.keyboard.type(" tired.")
    expect(page.locator("#input")).to_have_value("I am tired.")
    expect(page.locator("#key")).to_have_value("")
    page.keyboard.press("Escape")
    expect(page.locator("#key")).to_be_hidden()
    expect(page.locator("#input")).to_be_focused()


def test_the_form_goes_when_the_server_drops_its_keys(page, varied):
    visit(page, varied)
    settings = varied.http.get("/frontend/settings").json() | {"keyRequired": True}
    error = {"code": "missing_api_key", "message": "this server needs an API key"}
    page.route("**/frontend/settings", lambda route: route.fulfill(json=settings))
    page.route("**/v1/translate", lambda route: route.fulfill(status=401, json={"error": error}))
    page.fill("#input", "I am tired.")
    expect(page.locator("#key")).to_be_visible()
    page.unroute_all()
    poll_now(page)
    expect(page.locator("#key")).to_be_hidden()
    expect(page.locator("#output")).to_contain_text("müde")


def test_a_key_is_never_stored(page, strict_server):
    page.goto(strict_server.url)
    page.fill("#input", "I am tired.")
    page.fill("#key", KEY)
    button(page, "Use key").click()
    expect(page.locator("#output")).to_contain_text("müde")
    settle(page)
    page.reload()
    page.fill("#key", KEY)  # this time it is left in the field
    page.reload()
    expect(page.locator("#key")).to_be_visible()
    expect(page.locator("#key")).to_have_value("")
    stored = page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert "I am tired." in stored
    assert KEY not in stored + json.dumps(page.context.storage_state())
