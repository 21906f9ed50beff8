import openai
import pytest

from tests.server.running import KEY

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PROMPT = "Once upon a time"


@pytest.fixture
def client(strict_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with openai.OpenAI(base_url=f"{strict_server.url}/v1", api_key=KEY, max_retries=0) as opened:
        yield opened


def complete(client, **fields):
    return client.completions.create(**{"model": "stories", "prompt": PROMPT} | fields)


def test_a_completion_is_the_native_routes(client, strict_server):
    fields = {
        "seed": 3,
        "top_p": 0.9,
        "presence_penalty": 1,
        "frequency_penalty": 0.5,
        "stop": ["!"],
    }
    unset = dict.fromkeys(("max_tokens", "logit_bias", "suffix", "echo"))
    extra = {"preset": "fast", "prompt_cache_key": "a", "metadata": {"run": "1"}}
    completion = complete(client, **fields, **unset, user="u", extra_body=extra)
    own = strict_server.post("generate", prompt=PROMPT, max_tokens=16, preset="fast", **fields)
    assert completion.choices[0].text == own["results"][0]["text"]
    assert completion.usage.macs == own["usage"]["macs"]
    assert completion.usage.total_tokens == 4 + own["usage"]["output_tokens"]
    assert completion.id == f"cmpl-{completion._request_id}"
    assert [model.id for model in client.models.list()] == ["en-de", "stories"]
    assert client.models.retrieve("stories").task == "generate"


def test_a_choices_index_is_its_prompts_times_n_plus_its_own(client):
    completion = complete(client, prompt=["Tim", "Sue"], n=3, seed=1, echo=True)
    texts = {choice.index: choice.text for choice in completion.choices}
    assert [texts[index][:3] for index in range(6)] == ["Tim"] * 3 + ["Sue"] * 3
    assert len(set(texts.values())) == 6
    assert completion.usage.prompt_tokens == 2


@pytest.mark.parametrize(("echo", "max_tokens"), [(False, 5), (True, 5), (True, 0)])
def test_logprobs_are_parallel_lists_that_spell_the_text(client, echo, max_tokens):
    (choice,) = complete(
        client, logprobs=2, temperature=0, echo=echo, max_tokens=max_tokens
    ).choices
    found, whole = choice.logprobs, ("" if echo else PROMPT) + choice.text
    assert "".join(found.tokens) == choice.text
    assert len(found.tokens) == 4 * echo + max_tokens
    lists = (found.tokens, found.token_logprobs, found.top_logprobs, found.text_offset)
    for token, logprob, top, offset in zip(*lists, strict=True):
        assert whole.startswith(token, offset)
        assert top[token] == logprob < 0
        assert len(top) in (2, 3)


def test_a_stream_joins_to_the_completion(client):
    fields = {"n": 2, "seed": 5, "echo": True, "logprobs": 1, "stop": " was"}
    *chunks, last = complete(client, **fields, stream=True, stream_options={"include_usage": True})
    whole = complete(client, **fields)
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert (parts[-1].finish_reason, parts[-1].logprobs) == (
            choice.finish_reason,
            choice.logprobs,
        )


def test_a_stream_that_fails_raises(client, strict_server):
    with strict_server.engine_paused(), pytest.raises(openai.APIError, match="deadline_ms"):
        list(complete(client, stream=True, extra_body={"deadline_ms": 100}))


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [1, 99999]},
        {"logit_bias": {"99999": 1}},
        {"suffix": "a"},
        {"best_of": 2},
        {"max_tokens": 0},
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(client, fields):
    with pytest.raises(openai.BadRequestError) as caught:
        complete(client, **fields)
    assert caught.value.param in fields


def test_errors_have_the_clients_own_types(client):
    with pytest.raises(openai.NotFoundError):
        complete(client, model="absent")
    with pytest.raises(openai.AuthenticationError):
        complete(client.with_options(api_key="wrong"))
