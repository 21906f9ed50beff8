"""The playground, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.running import KEY, serving
from tests.tools import tool

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    (path,) = tool("chromium", "chromium-browser", "google-chrome")
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def test_the_slider_changes_the_macs_the_colours_and_the_marked_point(page, server):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(server.url)
    expect(page.locator("#output")).to_contain_text("Wo ist der Bahnhof?")
    slider, macs, point = page.get_by_role("slider"), page.locator("#macs"), page.locator(".now")
    slider.press("End")
    expect(page.locator("#share")).to_have_text("100%")
    expect(page.locator("#output .token").first).to_have_attribute("title", "6 of 6 steps")
    dearest, place = macs.inner_text(), float(point.get_attribute("cx"))
    slider.click(position={"x": 1, "y": 16})
    expect(page.locator("#steps")).to_have_text("1.00")
    expect(page.locator("#output .token").first).to_have_attribute("title", "1 of 6 steps")
    assert macs.inner_text() != dearest
    assert float(point.get_attribute("cx")) < place
    slider.press("ArrowRight")
    expect(page.locator("#threshold-value")).to_have_text("0.05")

    page.get_by_role("tab", name="Translate").press("ArrowRight")
    expect(page.locator("#output")).to_contain_text("Once upon a time")
    assert all(url.startswith(server.url) for url in urls)


def test_text_stays_text_and_fits_a_phone(page, server):
    text = f"🧑🏽‍🍳 <img src=x onerror=alert(1)> https://example.org/{'a' * 90}"
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    expect(page.locator("#output")).to_contain_text("Bahnhof")
    page.get_by_role("textbox").fill(f"{text} I am tired.")
    expect(page.locator("#output")).to_contain_text(text.split()[-1])
    expect(page.locator("#input-tokens")).to_have_text(f"{text} I am tired.")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_model_of_many_languages_gets_menus_and_no_slider(page, tiny_model):
    with serving(tiny_model("nllb"), "en-de") as server:
        page.goto(server.url)
        expect(page.get_by_role("slider")).to_be_disabled()
        expect(page.get_by_label("Source language")).to_have_value("en")
        with page.expect_response(lambda r: "zh-Hant" in (r.request.post_data or "")) as answered:
            page.get_by_label("Target language").select_option(label="Traditional Chinese")
        assert answered.value.json()["results"][0]["target"] == "zh-Hant"
        page.locator("#model").select_option("en-de")
        expect(page.locator("#output")).to_contain_text("Bahnhof")
        expect(page.get_by_label("Target language")).to_be_hidden()
        expect(page.locator("#output-name")).to_have_text("German")


def test_it_asks_for_a_key(page, strict_server):
    page.goto(strict_server.url)
    expect(page.locator("#key")).to_be_focused()
    page.keyboard.type(f"{KEY}\n")
    expect(page.locator("#output")).to_contain_text("Bahnhof")
    expect(page.locator("#key")).to_be_hidden()
