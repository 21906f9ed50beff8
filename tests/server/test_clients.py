"""Named clients on a real server: their priorities, quotas, metrics, log lines and caches."""

import contextlib
import hashlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from sut_server.limits import Limits
from sut_server.service.admission import Admission, QueueFullError, Seat
from tests.server.running import KEY, serving, wait_until
from tests.stored import OURO

SENTENCE = {"model": "en-de", "text": "Where is the station?"}
LIBRE = {"q": "Go.", "source": "en", "target": "de"}
CHAT = {"messages": [{"role": "user", "content": "Tell me of rivers. " * 3}], "max_tokens": 2}
FILE_ROUTES = ("/v1/translate/file", "/translate_file")
QUOTA = 2e9
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    (shutil.copytree(OURO, folder / "chat") / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "terms.tsv").write_text("station\tHaltepunkt\n")
    (folder / "sut.toml").write_text(f"""
        max_queue = 64
        log_format = "json"
        models = ["en-de", "stories", "chat"]
        clients.web.key_sha256 = "{hashlib.sha256(b"web-key").hexdigest()}"
        clients.night = {{ key = "night-key", priority = "batch" }}
        clients.small = {{ key = "small-key", macs_per_minute = {QUOTA} }}
        clients.leaver = {{ key = "leaver-key", macs_per_minute = 1e15 }}
        clients.files = {{ key = "files-key", macs_per_minute = 1 }}
        glossaries.product = "terms.tsv"
    """)
    with serving("--config", folder / "sut.toml", SUT_API_KEYS=f"{KEY},plain-key") as server:
        yield server


def post(server, client, route, **fields):
    return server.http.post(route, json=fields, headers={"authorization": f"Bearer {client}-key"})


def logged(server, response):
    lines = map(json.loads, server.log.splitlines())
    return next(f for f in lines if f.get("request_id") == response.headers["x-request-id"])


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v1/translate", SENTENCE),
        ("/v1/completions", {"prompt": "Once", "max_tokens": 2, "echo": True, "logprobs": 1}),
        ("/v1/chat/completions", CHAT | {"stream": True}),
        ("/translate", LIBRE),
    ],
)
def test_a_clients_priority_is_its_default_and_its_highest(teams, route, fields):
    for client, asked, given in [
        ("web", None, None),
        ("web", "batch", "batch"),
        ("night", None, "batch"),
        ("night", "interactive", "batch"),
    ]:
        response = post(teams, client, route, **fields, priority=asked)
        assert (response.status_code, response.headers.get("x-priority")) == (200, given)
        line = logged(teams, response)
        assert (line["client"], line.get("priority")) == (client, given)
        assert line["macs"] > line["tokens"] > 0
    assert post(teams, "web", route, **fields, priority="urgent").status_code == 400
    assert "-key" not in teams.log


def test_a_form_takes_a_priority_and_a_clients_key(teams):
    response = teams.http.post(
        "/translate", data=LIBRE | {"api_key": "web-key", "priority": "batch"}
    )
    assert (logged(teams, response)["client"], response.headers["x-priority"]) == ("web", "batch")


def test_batch_requests_leave_room_in_the_queue_and_lower_no_interactive_threshold(teams):
    fields = SENTENCE | {"halting_threshold": 0.9, "min_halting_threshold": 0.1}
    with ThreadPoolExecutor(1) as pool, teams.engine_paused(), contextlib.ExitStack() as waiting:
        for _ in range(56):
            waiting.enter_context(teams.send("translate", **SENTENCE, priority="batch"))
        wait_until(lambda: teams.metric("sut_requests_held") == 56)
        refused = post(teams, "night", "/v1/translate", **SENTENCE)
        assert (refused.status_code, refused.json()["error"]["code"]) == (429, "queue_full")
        answer = pool.submit(post, teams, "web", "/v1/translate", **fields)
        wait_until(lambda: teams.metric("sut_requests_held") == 57)
        assert teams.metric("sut_overload_ratio") == 1
    assert answer.result().json()["halting_threshold"] == 0.9
    teams.wait_until_idle()


def test_large_batch_requests_leave_room_for_a_large_interactive_one():
    admission = Admission(Limits(max_segments=100), max_batch=8)
    *batch, refused, interactive = seats = [Seat(print) for _ in range(5)]
    for seat in seats:
        admission.enter(seat)
    for seat in batch:
        admission.lower_priority(seat)
        admission.load(seat, 100)
    admission.lower_priority(refused)
    with pytest.raises(QueueFullError):
        admission.load(refused, 100)
    assert [admission.level(seat) for seat in (refused, interactive)] == [0.5, 0]
    admission.load(interactive, 100)


def test_many_requests_at_once_cannot_overspend_a_quota(teams):
    with ThreadPoolExecutor(40) as pool:
        send = lambda _: post(teams, "small", "/v1/translate", **SENTENCE)  # noqa: E731
        responses = list(pool.map(send, range(80)))
    costs = [response.json()["usage"]["macs"] for response in responses if response.is_success]
    assert QUOTA <= sum(costs) < QUOTA + costs[0] < 1.1 * QUOTA
    assert teams.metric("sut_client_macs_total", client="small") == sum(costs)
    used = teams.metric("sut_client_quota_used_ratio", client="small")
    assert used == pytest.approx(sum(costs) / QUOTA)
    for route, fields in (("/v1/translate", SENTENCE), ("/translate", LIBRE)):
        response = post(teams, "small", route, **fields)
        assert (response.status_code, "macs_per_minute" in response.text) == (429, True)
        assert 1 < int(response.headers["retry-after"]) <= 60
    refusals = teams.metric("sut_client_requests_total", client="small", outcome="over_quota")
    assert refusals == 82 - len(costs)
    assert post(teams, "web", "/v1/translate", **SENTENCE).is_success


def test_leaving_a_stream_before_its_end_does_not_escape_the_quota(teams):
    fields = {"prompt": ["Once"] * 64, "max_tokens": 500, "ignore_eos": True, "stream": True}
    headers = {"authorization": "Bearer leaver-key"}
    with teams.http.stream("POST", "/v1/generate", json=fields, headers=headers) as response:
        next(response.iter_lines())
    teams.wait_until_idle()
    assert teams.metric("sut_client_macs_total", client="leaver") == 0
    assert teams.metric("sut_client_quota_used_ratio", client="leaver") > 0


def test_no_key_reuses_a_prefix_that_another_sent(teams):
    def cached(key):
        headers = {"authorization": f"Bearer {key}"}
        reply = teams.http.post("/v1/chat/completions", json=fields, headers=headers).json()
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    fields = CHAT | {"messages": [{"role": "system", "content": "A secret plan. " * 4}]}
    keys = ["leaver-key", KEY, "plain-key"]
    assert [cached(key) for key in keys] == [0, 0, 0]
    assert all(cached(key) > 8 for key in keys)


def test_the_clients_add_up_to_the_totals(teams):
    for client in ("web", "night", "plain"):
        assert post(teams, client, "/v1/translate", **SENTENCE).is_success
    teams.wait_until_idle()
    for unit in ("macs", "tokens"):
        assert teams.metric(f"sut_client_{unit}_total") == teams.metric(f"sut_{unit}_total")
        assert teams.metric(f"sut_client_{unit}_total", client="none") > 0
    names = {s.labels["client"] for s in teams.samples() if "client" in s.labels}
    assert names == {"web", "night", "small", "leaver", "files", "none"}


def upload(server, client, route, **fields):
    form = {"source": "en", "target": "de"} | fields
    files = {"file": ("a.md", SENTENCE["text"].encode())}
    headers = {"authorization": f"Bearer {client}-key"}
    return server.http.post(route, data=form, files=files, headers=headers)


@pytest.mark.parametrize("route", FILE_ROUTES)
def test_a_file_has_a_priority_and_counts_for_its_client(teams, route):
    for client, asked, given in [
        ("web", "", None),
        ("web", "batch", "batch"),
        ("night", "interactive", "batch"),
    ]:
        before = teams.metric("sut_client_macs_total", client=client)
        response = upload(teams, client, route, priority=asked)
        assert (response.status_code, response.headers.get("x-priority")) == (200, given)
        spent = teams.metric("sut_client_macs_total", client=client) - before
        assert spent == logged(teams, response)["macs"] > 0


def test_a_file_spends_a_quota_and_is_then_refused_before_it_is_parsed(teams):
    assert upload(teams, "files", FILE_ROUTES[0]).is_success
    for route in FILE_ROUTES:
        response = upload(teams, "files", route, format="docx")
        assert (response.status_code, int(response.headers["retry-after"]) > 60) == (429, True)


@pytest.mark.parametrize("route", ["/v1/translate", "/translate", *FILE_ROUTES])
def test_every_route_takes_the_name_of_a_glossary_or_its_terms(teams, route):
    def translate(glossary):
        if route not in FILE_ROUTES:
            fields = LIBRE | {"q": SENTENCE["text"]} if route == "/translate" else SENTENCE
            return post(teams, "web", route, **fields, glossary=glossary)
        field = glossary if isinstance(glossary, str) else json.dumps(glossary)
        response = upload(teams, "web", route, glossary=field)
        if route == "/translate_file" and response.is_success:
            return teams.http.get(response.json()["translatedFileUrl"])
        return response

    assert "Haltepunkt" in translate("product").text
    assert "Gleisanlage" in translate({"station": "Gleisanlage"}).text
    refused = translate("other")
    assert refused.status_code == 400
    assert "there is no glossary 'other'; this server's config has product" in refused.text
