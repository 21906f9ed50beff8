"""What real programs send, and need in return."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.documents.fake import seen, translate
from tests.server.running import LONG, serving, wait_until


def libre(server, q, path="/translate", **fields):
    response = server.http.post(
        server.url + path, json={"q": q, "source": "en", "target": "de"} | fields
    )
    assert response.status_code == 200, response.text
    return response.json()


def test_weblates_marks_are_kept_and_the_words_beside_them_translated(server):
    text = "Your files were [X16X]deleted[X26X] today, [X40X]."
    assert seen(text) == ["Your files were deleted today, _.", "deleted"]
    assert translate(text)["text"] == text
    assert libre(server, "I am [X5X]tired[X14X].")["translatedText"] == "Ich bin [X5X]müde[X14X]."


def test_weblate_sees_no_error_while_the_engine_restarts():
    with serving("en-de") as server, ThreadPoolExecutor(2) as pool:
        engine = server.engine_pid
        os.kill(engine, signal.SIGSTOP)
        running = pool.submit(libre, server, "I am tired.")
        wait_until(lambda: server.metric("sut_requests_held") == 1)
        os.kill(engine, signal.SIGKILL)
        wait_until(lambda: server.http.get("/ready").status_code == 503)
        arriving = pool.submit(libre, server, "I am tired.")
        assert running.result() == arriving.result() == {"translatedText": "Ich bin müde."}


@pytest.mark.parametrize(
    ("post", "language"),
    [
        ("What would you like to eat with us this evening?", "en"),
        ("Was möchtet ihr heute Abend mit uns essen?", "de"),
    ],
)
def test_a_polls_options_take_the_language_of_mastodons_post(server, post, language):
    options = ["Pizza Margherita", "Error message", "Café au lait", "Sushi"]
    reply = libre(server, [f"<p>{post}</p>", *options], source="auto", format="html")
    assert [d["language"] for d in reply["detectedLanguage"]] == [language] * 5
    assert (reply["translatedText"][1:] == options) == (language == "de")


@pytest.mark.parametrize("text", ["hello Anna", "my piano", "Error message", "ok", "in a minute"])
def test_a_few_words_of_doubtful_language_are_translated(server, text):
    reply = libre(server, text, source="auto")
    assert reply["translatedText"] == libre(server, text)["translatedText"]
    assert reply["detectedLanguage"]["language"] == "en"


def test_an_endpoint_that_ends_in_a_slash_finds_the_routes(server):
    assert libre(server, "I am tired.", "//translate") == {"translatedText": "Ich bin müde."}
    assert (
        server.http.get(f"{server.url}//languages").json() == server.http.get("/languages").json()
    )


@pytest.mark.parametrize("fields", [{"format": ""}, {"alternatives": -1}, {"alternatives": "-1"}])
def test_empty_settings_are_libretranslates_defaults(server, fields):
    assert libre(server, "I am tired.", **fields) == {"translatedText": "Ich bin müde."}


def test_a_region_falls_back_and_another_script_is_refused(server):
    assert server.post("translate", text="Go.", source="en-GB", target="de-CH")["model"] == "en-de"
    fields = {"q": "Go.", "source": "en", "target": "de-Cyrl"}
    assert server.http.post("/translate", json=fields).status_code == 400


def test_the_openai_client_does_not_retry_a_missed_deadline(server):
    before = server.metric("sut_requests_total", outcome="deadline")
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="any") as client:
        late = {"deadline_ms": 1, "min_tokens": 500}
        with pytest.raises(openai.InternalServerError):
            client.completions.create(
                model="stories", prompt=LONG["prompt"], max_tokens=500, extra_body=late
            )
    assert server.metric("sut_requests_total", outcome="deadline") == before + 1


def test_an_evaluation_harness_gets_an_entry_for_every_token(server):
    story = server.post(
        "generate", prompt="Once upon a time", temperature=0, max_tokens=400, details=True
    )
    (result,) = story["results"]
    assert result["finish_reason"] == "stop"
    ids = [token["id"] for token in result["input_tokens"] + result["output_tokens"][:-1]]
    fields = {"echo": True, "max_tokens": 1, "logprobs": 1, "temperature": 0}
    (choice,) = server.post("completions", prompt=ids, **fields)["choices"]
    assert (choice["finish_reason"], choice["text"]) == (
        "stop",
        "Once upon a time" + result["text"],
    )
    expected = [token["logprob"] for token in result["output_tokens"]]
    assert choice["logprobs"]["token_logprobs"][4:] == pytest.approx(expected, abs=1e-4)
    assert "".join(choice["logprobs"]["tokens"]) == choice["text"]


def test_token_ids_are_read_as_they_are_given(server):
    def ids_of(text):
        tokens = server.post("score", prompt="", output=text)["results"][0]["output_tokens"]
        return [token["id"] for token in tokens]

    whole, by_letter = ids_of("the"), [ids_of("t")[-1], *(4 + ord(letter) for letter in "he")]
    reply = server.post(
        "completions", prompt=[whole, by_letter], echo=True, max_tokens=0, logprobs=0
    )
    assert [choice["text"] for choice in reply["choices"]] == ["the", "the"]
    assert [len(choice["logprobs"]["tokens"]) for choice in reply["choices"]] == [1, 3]


def test_what_vllms_benchmark_sends_is_obeyed(server):
    fields = {
        "prompt": "They lived happily ever after. The end.",
        "temperature": 0,
        "max_tokens": 300,
    }
    assert server.post("completions", **fields)["usage"]["completion_tokens"] < 300
    options = {"include_usage": True, "include_obfuscation": False}
    with server.stream(
        "completions", ignore_eos=True, top_k=-1, stream_options=options, **fields
    ) as events:
        *_, last, usage, _ = events
    assert (last["choices"][0]["finish_reason"], usage["usage"]["completion_tokens"]) == (
        "length",
        300,
    )
    stopped = server.post("completions", ignore_eos=True, stop=" ", **fields)
    assert stopped["usage"]["completion_tokens"] < 300
