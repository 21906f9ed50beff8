import pytest
from playwright.sync_api import expect, sync_playwright

from sut_runtime.checkpoints.calibration import load_calibration
from sut_runtime.checkpoints.cascade_folder import open_model
from sut_runtime.checkpoints.folder import open_folder
from tests.cascades.made import TOY, by_length, write_cascade
from tests.playground.relay import relaying
from tests.server.running import serving
from tests.tools import tool

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")  # no longer: Playwright's event loop occupies this thread
def browser():
    (path,) = tool("chromium", "chromium-browser", "google-chrome")
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """A test fails if a script throws, breaks the content policy or asks another host."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, errors, urls, messages = context.new_page(), [], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    yield page
    context.close()
    assert errors == []
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []
    assert [message for message in messages if "Content Security Policy" in message] == []


@pytest.fixture(scope="package")
def varied(tiny_model, tmp_path_factory):
    """A model of each kind. Italian reaches German only through English."""
    from tests.chat.tiny import qwen2  # late: these import transformers
    from tests.families.tiny import marian

    root = tmp_path_factory.mktemp("playground")
    cascade = write_cascade(root / "both", [TOY, "en-de"], [by_length(3)])
    released = load_calibration(open_folder("en-de"))
    fitted = [released.confidence[0].model_copy(update={"stage": "en-de"})]
    changes = {"digest": open_model(cascade).digest, "confidence": tuple(fitted)}
    (cascade / "calibration.json").write_bytes(released.model_copy(update=changes).to_json())
    translators = ["en-de", marian(root / "it-en", "it", "en"), tiny_model("nllb"), cascade]
    with serving(*translators, "stories", qwen2(root / "talker")) as running:
        yield running


@pytest.fixture
def relay(varied):
    with relaying(varied.url) as running:
        yield running
