"""The page while the server is away, and when it is back."""

import re

from playwright.sync_api import expect

from tests.playground.using import (
    button,
    choose_model,
    open_chat,
    poll_now,
    posts,
    say,
    settle,
    shown,
    visit,
)
from tests.server.running import serving

ROUTES = re.compile(r"/(ready|v1/.*|languages|frontend/settings)$")


def test_a_server_that_is_away_at_load_is_waited_for(page, varied):
    page.route(ROUTES, lambda route: route.abort("connectionrefused"))
    page.goto(varied.url)
    expect(page.locator("#away")).to_contain_text("The server cannot be reached.")
    page.fill("#input", "I am tired.")
    expect(shown(page, "status")).to_have_text("Waiting for the server…")

    error = {"code": "engine_unavailable", "message": "the server is not ready"}
    page.route(ROUTES, lambda route: route.fulfill(status=503, json={"error": error}))
    expect(page.locator("#away")).to_contain_text("the server is not ready")
    page.unroute(ROUTES)
    expect(shown(page, "status")).to_contain_text("Translated by")
    expect(page.locator("#input")).to_have_value("I am tired.")
    expect(page.locator("#away")).to_be_empty()


def test_a_restart_with_other_models_loses_no_input(page):
    with serving("en-de") as first:
        visit(page, first)
        expect(page.get_by_role("tab", name="Generate")).to_be_disabled()
        button(page, "fast").click()
        settle(page)
    page.fill("#input", "I am tired.")
    expect(page.locator("#away")).to_contain_text("The server cannot be reached.")
    page.keyboard.type(" Good morning.")
    with serving("stories", "en-de", "--port", first.url.rpartition(":")[2]):
        expect(page.locator("#output")).to_contain_text(re.compile("müde.*Guten Morgen"))
        expect(page.locator("#away")).to_be_empty()
        expect(page.locator("#input")).to_be_focused()
        expect(page.locator("#threshold-value")).to_have_text("0.2")
        expect(page.get_by_role("tab", name="Generate")).to_be_enabled()


def test_a_chat_message_waits_behind_a_proxys_error_page(page, varied):
    visit(page, varied)
    open_chat(page)
    page.route(ROUTES, lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    say(page, "dog")
    expect(page.locator("#away")).to_contain_text("The server cannot be reached.")
    page.keyboard.type("half a thought")
    page.unroute(ROUTES)
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.locator("#message")).to_have_value("half a thought")


def test_a_request_that_always_breaks_is_given_up(page, varied):
    visit(page, varied)
    sent = posts(page)
    page.route("**/v1/translate", lambda route: route.abort("connectionreset"))
    page.fill("#input", "I am tired.")
    expect(shown(page, "notice")).to_have_text("Error: the connection to the server broke")
    assert len(sent) == 3
    page.unroute("**/v1/translate")
    button(page, "Try again").click()
    expect(page.locator("#output")).to_contain_text("müde")


def test_the_menu_follows_the_servers_models(page, varied):
    visit(page, varied)
    choose_model(page, "both")
    settle(page)
    unloaded = {"backend": None, "device": None, "dtype": None}
    models = [m | unloaded for m in varied.http.get("/v1/models").json()["data"][:2]]
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": models}))
    poll_now(page)
    expect(page.locator("#model option")).to_have_text(
        ["Any that fits", "en-de (demonstration)", "it-en"]
    )
    expect(page.locator("#source")).to_have_value("it")  # only the demonstration reads English
    expect(shown(page, "status")).to_contain_text("by it-en")
    page.unroute("**/v1/models")
    poll_now(page)
    expect(page.get_by_role("combobox", name="Model")).to_have_value("both")
