"""/docs. The `page` fixture fails a test whose browser asks any other host for anything."""

import json

from playwright.sync_api import expect

from tests.playground.using import PHONE, button, copied, download, fits_its_window, run_in_shell
from tests.server.running import KEY


def open_route(page, path):
    card = page.locator("#routes details", has=page.locator(f"summary code:text-is('{path}')"))
    card.locator("summary").press("Enter")
    return card


def test_every_route_and_field_is_listed_and_fits_a_phone(page, varied):
    page.set_viewport_size(PHONE)
    assert (
        "default-src 'self';" in page.goto(f"{varied.url}/docs").headers["content-security-policy"]
    )
    paths = varied.http.get("/openapi.json").json()["paths"]
    operations = [(path, each) for path, methods in paths.items() for each in methods.values()]
    expect(page.locator("#routes summary > code")).to_have_text([path for path, _ in operations])
    for card, (_, operation) in zip(page.locator("#routes details").all(), operations, strict=True):
        listed = set(card.locator("tbody th").all_text_contents())
        assert listed >= {parameter["name"] for parameter in operation.get("parameters", [])}
        assert listed >= operation["responses"].keys()
        for content in operation.get("requestBody", {}).get("content", {}).values():
            assert listed >= content["schema"]["properties"].keys()

    card = open_route(page, "/v1/translate")
    beam = card.locator("tr", has=page.locator("th", has_text="beam_size")).locator("td")
    expect(beam).to_have_text(["integer (at least 1, at most 64)", "1", "1 is greedy."])
    card.get_by_role("link", name="Reply", exact=True).click()
    expect(page.locator("#object-Reply").get_by_text("halting_threshold")).to_be_visible()
    expect(page.locator("#key")).to_be_hidden()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert fits_its_window(page)


def test_a_request_is_tried_with_a_key(page, strict_server, tmp_path):
    page.goto(f"{strict_server.url}/docs")
    card = open_route(page, "/v1/translate")
    button(card, "Send").click()
    expect(card.get_by_role("status")).to_contain_text("401")
    page.get_by_label("API key").fill(KEY)
    button(card, "Send").click()
    expect(card.locator(".body")).to_contain_text('"text": "Wo ist der Bahnhof?"')
    assert KEY not in (line := copied(page, "Copy as curl"))
    assert "Bahnhof" in run_in_shell(line, tmp_path, SUT_API_KEY=KEY).decode()


def test_parameters_and_files_are_tried(page, varied):
    page.goto(f"{varied.url}/docs")
    card = open_route(page, "/v1/models/{name}")
    card.get_by_label("name").fill("stories")
    page.keyboard.press("Enter")
    expect(card.locator(".body")).to_contain_text('"id": "stories"')
    card = open_route(page, "/tokenizer_info")
    card.get_by_label("model").fill("talker")
    page.keyboard.press("Enter")
    expect(card.locator(".body")).to_contain_text("<|im_end|>")

    card = open_route(page, "/v1/translate/file")
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"I am tired.\n"}
    card.get_by_label("file", exact=True).set_input_files(file)
    button(card, "Send").click()
    name, content = download(page)
    assert (name, "müde" in content.decode()) == ("a.de.txt", True)
    expect(card.locator(".headers")).to_contain_text("x-sut-reply")


def test_a_stream_is_shown_as_it_comes_and_can_be_stopped(page, relay):
    page.goto(f"{relay.url}/docs#post-v1-generate")
    card = page.locator("#routes [open]")
    card.get_by_role("textbox", name="Body").fill(json.dumps({"prompt": "Once", "stream": True}))
    relay.hold_next_stream()
    button(card, "Send").click()
    expect(card.locator(".body")).to_contain_text('"delta"')
    button(card, "Stop").click()
    assert relay.hung_up.wait(30)
    expect(card.get_by_role("status")).to_have_text("Stopped.")


def test_the_page_waits_for_a_server_that_is_away(page, varied):
    page.route("**/openapi.json", lambda route: route.abort("connectionrefused"))
    page.goto(f"{varied.url}/docs")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    page.unroute("**/openapi.json")
    expect(page.get_by_role("heading", name="Routes")).to_be_visible()
    expect(page.locator("#away")).to_be_empty()
