"""Limits count the text to translate, and what waits in memory is bounded for each client."""

import asyncio
import contextlib
import io
import json
import random
import re
import zipfile

import docx
import httpx
import pytest
from starlette.requests import Request

from sut_server.http.body import SlowClientError, read_body
from sut_server.limits import Limits
from tests.server.running import wait_until

ENGLISH, GERMAN = "I am tired.", "Ich bin müde."
PAGE = f'<p>{ENGLISH}</p><img src="data:image/png;base64,{"A" * 520_000}">'


def upload(server, name, content, route="/v1/translate/file", **fields):
    return server.http.post(route, files={"file": (name, content)}, data=fields)


def test_a_large_catalogue_with_a_few_empty_entries_is_filled_in(server):
    done = "".join(f'msgid "{n} {"a" * 50}"\nmsgstr "{"b" * 50}"\n\n' for n in range(4990))
    empty = "".join(f'msgctxt "{n}"\nmsgid "{ENGLISH}"\nmsgstr ""\n\n' for n in range(10))
    assert len(done) > 500_000
    response = upload(server, "de.po", done + empty)
    assert (done in response.text, response.text.count(GERMAN)) == (True, 10)


def test_a_picture_in_a_page_is_not_counted_as_text_on_any_route(server):
    expected = PAGE.replace(ENGLISH, GERMAN)
    assert server.post("translate", text=PAGE, format="html")["results"][0]["text"] == expected
    assert upload(server, "a.html", PAGE).text == expected
    fields = {"q": PAGE, "source": "auto", "target": "de", "format": "html"}
    assert server.http.post("/translate", json=fields).json()["translatedText"] == expected


@pytest.mark.parametrize(
    ("name", "template"),
    [("a.txt", "{}"), ("a.html", "<p>{}</p>"), ("a.html", "<img alt='{}'>"), ("a.json", '["{}"]')],
)
def test_the_text_in_a_format_is_still_limited(strict_server, name, template):
    response = upload(strict_server, name, template.format("go " * 1700))
    assert (response.status_code, "--max-characters" in response.text) == (413, True)


def test_markup_that_each_alternative_repeats_counts_towards_the_reply(server):
    fields = {"text": PAGE * 3, "format": "html", "beam_size": 16, "n_best": 16}
    response = server.http.post("/v1/translate", json=fields)
    assert (response.status_code, "--max-reply-bytes" in response.text) == (413, True)


def test_one_clients_unfinished_bodies_fill_only_its_own_share_of_memory(server):
    body = json.dumps({"text": ENGLISH}).encode().ljust(4_000_000)
    head = b"POST /v1/translate HTTP/1.1\r\nHost: a\r\nContent-Length: 4000001\r\n\r\n"

    def status(address):
        transport = httpx.HTTPTransport(local_address=address)
        with httpx.Client(base_url=server.url, transport=transport, timeout=120) as http:
            return http.post("/v1/translate", content=body).status_code

    with contextlib.ExitStack() as unfinished:
        for count in range(1, 40):
            unfinished.enter_context(server.connect()).sendall(head + body)
            if count >= 33 and status("127.0.0.1") == 429:  # 33 fit in half of 256 MB
                break
        assert (count < 39, status("127.0.0.2")) == (True, 200)
    wait_until(lambda: status("127.0.0.1") == 200)


@pytest.mark.parametrize("route", ["/v1/translate/file", "/translate_file"])
def test_a_word_file_with_two_photos_is_translated_and_keeps_them(server, route):
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph(ENGLISH)
    document.save(file)
    photos = {f"word/media/image{n}.jpeg": random.Random(n).randbytes(3 << 20) for n in (1, 2)}
    with zipfile.ZipFile(file, "a") as archive:
        for name, photo in photos.items():
            archive.writestr(name, photo)
    response = upload(server, "a.docx", file.getvalue(), route, source="en", target="de")
    if route == "/translate_file":
        response = server.http.get(response.json()["translatedFileUrl"])
    assert [p.text for p in docx.Document(io.BytesIO(response.content)).paragraphs] == [GERMAN]
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        assert {name: archive.read(name) for name in photos} == photos


def test_an_upload_has_a_limit_of_its_own_which_is_for_the_file_alone(strict_server):
    def refusal(content, **more):
        files = {"file": ("a.html", content)} | more
        response = strict_server.http.post("/v1/translate/file", files=files)
        return response.status_code, re.findall(r"--[a-z-]+\)", response.text)

    page = f"<!--{'a' * 60_000}-->{ENGLISH}"  # over --max-body-bytes
    assert refusal(page) == (200, [])
    assert refusal(page * 2) == (413, ["--max-upload-bytes)"])
    for glossary in ((None, "a" * 60_000), ("terms.tsv", "a\tb\n" * 15_000)):
        assert refusal(ENGLISH, glossary=glossary) == (413, ["--max-body-bytes)"])


def test_an_upload_has_more_time_to_arrive_the_more_of_it_has_come(monkeypatch):
    async def read(piece):
        loop, pieces = asyncio.get_running_loop(), iter(range(5, -1, -1))
        clock = [loop.time()]
        monkeypatch.setattr(loop, "time", lambda: clock[0])

        async def receive():
            clock[0] += 20
            for _ in range(2):  # a timeout that is due goes off in the loop's next turn
                await asyncio.sleep(0)
            return {"type": "http.request", "body": piece, "more_body": next(pieces) > 0}

        http = Request({"type": "http", "headers": []}, receive)
        limits = Limits(max_body_bytes=100, client_timeout=30)
        return await read_body(http, limits, "max_upload_bytes", lambda size: None)

    assert len(asyncio.run(read(bytes(100)))) == 600
    with pytest.raises(SlowClientError):
        asyncio.run(read(bytes(10)))
