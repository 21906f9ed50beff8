"""The curl line, run by a real shell."""

import json

import pytest
from playwright.sync_api import expect

from tests.playground.using import (
    curl_line,
    download,
    drop,
    open_chat,
    run_in_shell,
    say,
    settle,
    shown,
    visit,
)
from tests.server.running import KEY

AWKWARD = 'It\'s "late"! $HOME `touch made` $(touch made) C:\\new %s\n@me & 東京 🙂'


@pytest.mark.parametrize("padding", [0, 140_000], ids=["short", "too long for one argument"])
def test_the_line_gives_what_the_page_shows(page, varied, tmp_path, padding):
    visit(page, varied)
    page.fill("#input", AWKWARD + " " * padding)
    settle(page)
    reply = json.loads(run_in_shell(curl_line(page), tmp_path))
    assert reply["results"][0]["text"] == page.text_content("#output")
    assert list(tmp_path.iterdir()) == []


def test_the_line_for_a_chat_gives_its_last_answer(page, varied, tmp_path):
    visit(page, varied)
    open_chat(page)
    say(page, AWKWARD)
    settle(page)
    (choice,) = json.loads(run_in_shell(curl_line(page), tmp_path))["choices"]
    assert choice["message"]["content"] == page.locator(".turn").last.text_content()


def test_the_line_for_a_file_saves_what_the_page_downloads(page, varied, tmp_path):
    name, content = "it's; $a, b.md", b"# I have a ticket.\n"
    (tmp_path / name).write_bytes(content)
    visit(page, varied)
    drop(page, {name: content, "terms.tsv": b"ticket\tVorgang\n@a;type=b\t<it's\n"})
    expect(page.locator("#output")).to_contain_text("Vorgang")
    settle(page)
    run_in_shell(curl_line(page), tmp_path)
    saved_name, saved = download(page)
    assert (tmp_path / saved_name).read_bytes() == saved


def test_a_key_is_asked_for_and_is_never_in_the_line(page, strict_server, tmp_path):
    page.goto(strict_server.url)
    expect(page.get_by_label("This server needs an API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_label("That API key was refused")).to_be_focused()
    expect(shown(page, "status")).to_have_text("Waiting for an API key…")
    page.keyboard.type(f"{KEY}\n")
    expect(page.locator("#output")).to_contain_text("Bahnhof")
    expect(page.locator("#key")).to_be_hidden()
    assert KEY not in (line := curl_line(page))
    assert "Bahnhof" in run_in_shell(line, tmp_path, SUT_API_KEY=KEY).decode()
