"""The model, threshold and languages that the page picks, and the swap."""

from playwright.sync_api import expect

from tests.playground.using import button, choose_model, drop, posts, settle, shown, visit
from tests.server.running import serving


def test_the_page_picks_no_demonstration_where_a_real_translator_is_served(page, varied):
    assert varied.post("translate", text="dog", source="en", target="de")["model"] == "en-de"
    sent = posts(page)
    page.goto(varied.url)
    page.get_by_label("Target language").select_option(label="German")
    expect(shown(page, "status")).to_have_text("Translated by nllb.")
    assert {request.post_data_json.get("model") for request in sent} <= {"nllb", None}

    choose_model(page, "en-de")
    expect(shown(page, "status")).to_have_text("en-de is a demonstration, too small for real work.")


def test_a_failed_download_is_explained_and_the_demonstration_waits_to_be_chosen(page, tmp_path):
    with serving(SUT_MODELS="", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)) as stranded:
        page.goto(stranded.url)
        expect(shown(page, "notice")).to_contain_text("could not be downloaded")
        expect(shown(page, "notice")).to_contain_text("Model menu")
        expect(shown(page, "notice")).not_to_contain_text("/v1/")
        expect(page.locator("#output")).to_be_empty()
        choose_model(page, "en-de")
        expect(page.locator("#output")).to_contain_text("Bahnhof")


def test_the_threshold_starts_at_the_servers_default_and_not_at_a_preset(page, varied):
    visit(page, varied)
    for name in ("both", "en-de"):
        choose_model(page, name)
        default = varied.http.get(f"/v1/models/{name}").json()["halting_threshold"]
        expect(page.locator("#threshold-value")).to_have_text(f"{default:g}")


def test_the_source_language_can_be_detected_in_a_text_and_in_a_file(page, varied):
    italian = "Dove si trova la stazione? Mia sorella dice che il treno parte questa sera."
    visit(page, varied)
    expect(page.locator("#source option")).to_have_text(["English"])  # nothing to tell apart
    choose_model(page, "")
    page.get_by_label("Source language").select_option(label="Detect language")
    page.get_by_label("Target language").select_option(label="English")
    page.fill("#input", italian)
    expect(shown(page, "status")).to_have_text("Detected Italian. Translated by it-en.")
    drop(page, {"letter.unknown": italian.encode()})
    expect(shown(page, "status")).to_contain_text("The file is ready. Detected Italian.")


def test_a_text_in_a_language_that_the_model_cannot_read_is_refused_by_name(page, varied):
    visit(page, varied)
    page.fill("#input", "Où est la gare ? Ma sœur m'a dit que le dernier train part ce soir.")
    expect(shown(page, "notice")).to_contain_text("Error: the text is in French")
    expect(page.locator("#output")).to_be_empty()


def test_a_swap_turns_the_translation_into_the_text_and_can_be_undone(page, varied):
    visit(page, varied)
    page.fill("#input", "I am tired.")
    settle(page)
    translation, sent = page.text_content("#output"), posts(page)
    button(page, "Swap the languages").click()
    settle(page)
    expected = {"text": translation, "source": "de", "target": "en"}
    assert expected.items() <= sent[-1].post_data_json.items()
    expect(shown(page, "status")).to_have_text("Translated by nllb.")  # en-de has one direction
    button(page, "Swap the languages").click()
    expect(page.locator("#input")).to_have_value("I am tired.")
    expect(page.locator("#target")).to_have_value("de")

    choose_model(page, "it-en")
    expect(button(page, "Swap the languages")).to_be_disabled()
