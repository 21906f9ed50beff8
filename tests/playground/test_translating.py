"""The Translate tab: the threshold, the models and their languages, formats and glossaries."""

import json
import re

from playwright.sync_api import expect

from sut_runtime.segmentation.glossary_file import parse_glossary
from tests.playground.using import button, choose_model, copied, drop, posts, settle, shown, visit
from tests.server.running import wait_until


def test_the_slider_changes_the_macs_the_colours_and_the_marked_point(page, varied):
    visit(page, varied)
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
    button(page, "fast").click()
    expect(page.locator("#threshold-value")).to_have_text("0.2")


def test_every_model_and_pair_is_on_offer_and_a_pivot_is_named(page, varied):
    visit(page, varied)
    choose_model(page, "")
    expect(page.locator("#model option")).to_have_text(
        ["Any that fits", "en-de (demonstration)", "it-en", "nllb", "both"]
    )
    page.fill("#input", "dog")
    listed = {e["code"]: e["targets"] for e in varied.http.get("/languages").json() if e["targets"]}

    def offered(menu):
        return set(page.locator(f"#{menu} option").evaluate_all("all => all.map(o => o.value)"))

    assert offered("source") == {*listed, "auto"}
    for source, targets in listed.items():
        page.get_by_label("Source language").select_option(source)
        assert offered("target") == set(targets)
    page.get_by_label("Source language").select_option(label="Italian")
    page.get_by_label("Target language").select_option(label="German")
    expect(shown(page, "status")).to_have_text(
        "Translated into English by it-en, and from that by en-de. "
        "en-de is a demonstration, too small for real work."
    )
    expect(page.get_by_role("slider")).to_be_enabled()  # for the second of the two


def test_a_model_of_many_languages_gets_menus_and_no_slider(page, varied):
    visit(page, varied)
    page.fill("#input", "dog")
    choose_model(page, "nllb")
    expect(page.get_by_role("slider")).to_be_hidden()
    expect(page.get_by_text("no halting gate")).to_be_visible()
    page.get_by_label("Target language").select_option(label="Traditional Chinese")
    settle(page)
    reply = varied.post("translate", text="dog", model="nllb", target="zh-Hant")
    assert page.text_content("#output") == reply["results"][0]["text"]
    expect(page.locator("#output")).to_have_attribute("lang", "zh-Hant")
    expect(page.locator("#steps")).to_have_text(str(reply["usage"]["output_tokens"]))

    choose_model(page, "en-de")
    expect(page.locator("#output")).to_contain_text("Hund")
    expect(page.get_by_label("Target language")).to_be_hidden()
    expect(page.locator("#output-name")).to_have_text("German")


def test_a_cascades_sentences_show_their_stage_and_confidence(page, varied):
    visit(page, varied)
    choose_model(page, "both")
    button(page, "balanced").click()
    page.fill("#input", "red dog\nWhere is the station?")
    settle(page)
    expect(shown(page, "legend .token")).to_have_text(["format-1", "en-de"])
    written = page.locator("#output .token")
    expect(written.first).to_have_text("rot Hund")
    expect(written.first).to_have_attribute("title", "format-1")
    expect(written.last).to_have_attribute("data-confidence", re.compile(r"\d+%"))
    colours = written.evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert len(set(colours)) == 2
    for red, green, blue in (map(int, re.findall(r"\d+", colour)) for colour in colours):
        assert red <= green <= blue  # shades of one blue, of which none is an alarm
    expect(shown(page, "legend")).to_contain_text("% confidence in the sentence")

    page.fill("#input", "Where is the station?\nMy sister is very tired.")
    page.get_by_role("slider").press("End")
    settle(page)
    expect(page.locator("#output [data-confidence]")).to_have_count(2)
    expect(page.get_by_role("tabpanel").locator(".token")).to_have_count(0)  # one stage wrote all


def test_only_the_sentence_of_low_confidence_is_underlined(page, varied):
    visit(page, varied)
    text = "Where is the station?\nThe fiscal subcommittee deliberated recapitalisation."
    for model in ("en-de", "both"):
        choose_model(page, model)
        button(page, "balanced").click()
        page.fill("#input", text)
        settle(page)
        expect(shown(page, "notice")).to_contain_text("Warning: the translation may be poor")
        (result,) = varied.post(
            "translate", text=text, model=model, preset="balanced", segments=True
        )["results"]
        first, second = result["segments"]
        assert second["confidence"] < 0.4 < first["confidence"]
        doubted = "".join(page.locator("#output .doubted").all_text_contents())
        assert doubted.replace(" ", "") == result["text"][second["start"] :].replace(" ", "")


def test_typing_cancels_the_request_that_it_outdates(page, varied):
    visit(page, varied)
    varied.wait_until_idle()
    before = varied.metric("sut_requests_total", outcome="cancelled")
    with varied.engine_paused():
        with page.expect_response("**/v1/translate"):
            page.fill("#input", "I am tired.")
        page.keyboard.type(" Good morning.")
        wait_until(lambda: varied.metric("sut_requests_total", outcome="cancelled") > before)
    expect(page.locator("#output")).to_contain_text("Guten Morgen")
    settle(page)
    assert "müde" in page.text_content("#output")


def test_a_translation_streams_and_can_be_stopped_and_tried_again(page, relay):
    visit(page, relay)
    relay.hold_next_stream()
    page.fill("#input", "I am tired. Good morning.")
    expect(page.locator("#output")).to_have_text(re.compile("^I"))
    button(page, "Stop").click()
    assert relay.hung_up.wait(30)
    expect(shown(page, "status")).to_have_text("Stopped.")
    button(page, "Try again").click()
    expect(page.locator("#output")).to_contain_text("Guten Morgen")


def test_every_format_of_the_server_is_on_offer_with_a_sample_that_translates(page, varied):
    visit(page, varied)
    route = varied.http.get("/openapi.json").json()["paths"]["/v1/translate"]["post"]
    fields = route["requestBody"]["content"]["application/json"]["schema"]["properties"]
    formats = page.locator("#format option").evaluate_all("all => all.map(o => o.value)")
    assert set(formats) == set(fields["format"]["enum"]) - {"unit"}  # which is for programs
    for name in formats:
        page.get_by_label("Format", exact=True).select_option(name)
        settle(page)
        text = page.input_value("#input")
        (result,) = varied.post("translate", text=text, format=name)["results"]
        assert page.text_content("#output") == result["text"] != text


def test_malformed_input_gets_the_servers_message_and_is_kept(page, varied):
    visit(page, varied)
    page.fill("#input", text := '{\n"a": "Good morning.";\n}')
    page.get_by_label("Format", exact=True).select_option("json")
    expect(shown(page, "notice")).to_contain_text(re.compile(r"Error: .*line \d"))
    expect(page.locator("#output")).to_be_empty()
    expect(page.locator("#input")).to_have_value(text)
    page.fill("#input", text.replace(";", ""))
    settle(page)
    assert "Guten Morgen" in json.loads(copied(page, "Copy"))["a"]
    expect(shown(page, "notice")).to_be_empty()


def test_a_glossary_is_typed_dropped_or_named(page, varied):
    visit(page, varied)
    sent = posts(page)
    page.fill("#input", "I have a ticket.")
    page.get_by_text("Glossary", exact=True).click()
    terms = page.get_by_label("Terms, one on each line")
    terms.fill("ticket = Vorgang\n\nhalf a line\na=b\tc")
    expect(page.locator("#output")).to_contain_text("Vorgang")
    assert sent[-1].post_data_json["glossary"] == {"ticket": "Vorgang", "a=b": "c"}
    expect(page.locator("#terms-problem")).to_contain_text("Line 3 is left out")
    expect(page.locator("#glossary summary")).to_have_text("Glossary: 2 terms, 1 line left out")

    lines = ["# saved by a spreadsheet", "Source\tTarget", "ticket\tFahrschein\ta note"]
    lines += ['"5"" disk"\tDiskette', "Polish\tPolnisch", "polish\tPolitur", "#1\tNr. 1"]
    terms.fill("")
    drop(page, {"terms.tsv": "\r\n".join(lines).encode("utf-16")})
    expect(page.locator("#output")).to_contain_text("Fahrschein")
    assert sent[-1].post_data_json["glossary"] == parse_glossary("\n".join(lines).encode(), "")
    drop(page, {"old.tsv": "ticket\tGebühr\n".encode("cp1252")})
    expect(page.locator("#terms-problem")).to_contain_text("old.tsv is not text in UTF-8")

    terms.fill("")
    page.get_by_label("Or the name of one on the server").fill("product")
    expect(shown(page, "notice")).to_contain_text(re.compile("Error: .*product"))
    assert sent[-1].post_data_json["glossary"] == "product"


def test_text_stays_text_and_is_copied_as_it_is(page, varied):
    visit(page, varied)
    text = "🧑🏽‍🍳 <img src=x onerror=alert(1)>\n\n  I am tired."
    page.fill("#input", text)
    settle(page)
    assert page.text_content("#input-tokens") == text
    assert page.locator("img").count() == 0
    (result,) = varied.post("translate", text=text)["results"]
    assert copied(page, "Copy") == result["text"]


def test_copying_works_where_the_browser_withholds_its_clipboard_api(page, varied):
    """As it does over plain HTTP, on any host but localhost."""
    visit(page, varied)
    page.evaluate("() => { navigator.clipboard.writeText = undefined; }")
    button(page, "Copy").press("Enter")
    expect(page.locator(".copy:focus")).to_have_count(1)
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#output")


def test_a_token_shows_its_trace_and_no_request_asks_for_one_until_then(page, varied):
    sent = posts(page)
    visit(page, varied)
    assert not any("trace" in request.post_data_json for request in sent)
    page.locator("#output .token", has_text="Bahnhof").first.click()
    expect(page.locator("#traced-token option:checked")).to_contain_text("output: Bahnhof")
    settle(page)
    fields = sent[-1].post_data_json | {"stream": False}
    tokens = varied.post("translate", **fields)["results"][0]["output_tokens"]
    token = next(token for token in tokens if "Bahnhof" in token["text"])
    rows = page.locator("#trace-table tr")
    expect(rows).to_have_count(1 + token["steps"])
    halts, experts = f"{token['halts'][0]:.1%}", [f"{a}, {b}" for a, b in token["experts"][0]]
    expect(rows.nth(1).locator("td")).to_have_text(["1", halts, halts, *experts])
    page.locator("#traced-token").select_option(index=0)
    expect(rows.first.locator("th")).to_have_count(5)  # the encoder has no cross-attention


def test_copy_is_not_offered_until_the_new_translation_is_done(page, varied):
    visit(page, varied)
    page.evaluate("navigator.clipboard.writeText('untouched')")
    with varied.engine_paused():
        page.fill("#input", "I am tired.")
        expect(button(page, "Copy")).to_be_disabled()
        button(page, "Copy").click(force=True)
        assert page.evaluate("navigator.clipboard.readText()") == "untouched"
        assert page.text_content("#announcement") == ""
    assert "müde" in copied(page, "Copy")


def test_a_pasted_text_is_offered_its_format(page, varied):
    visit(page, varied)
    suggestion = page.locator("#suggestion")
    page.fill("#input", "If a < b and c > d, write to <tom@example.org>.")
    expect(suggestion).to_be_hidden()
    page.fill("#input", "1\n00:00:01,000 --> 00:00:03,500\n<i>I am tired.</i>")
    expect(suggestion).to_contain_text("SRT")
    page.fill("#input", '<p title="Good morning.">I am tired.</p>')
    page.get_by_role("button", name="This looks like HTML").click()
    expect(page.locator("#output")).to_contain_text('title="Guten Morgen')
    expect(page.locator("#format")).to_have_value("html")
    expect(suggestion).to_be_hidden()


def test_a_warning_quotes_the_first_words_of_its_segments(page, varied):
    hard = "The fiscal subcommittee deliberated recapitalisation of quixotic zephyrs."
    quoted = "“The fiscal subcommittee deliberated recapitalisation of…”"
    visit(page, varied)
    for name, text, ending in [
        ("text", f"🙂🙂 Where is the station? {hard}", f"See {quoted}."),
        ("text", f"{hard}\n" * 7, f"{quoted} and 2 more."),
        ("html", f"<p>Where is the station?</p><p>The <b>fiscal</b>{hard[10:]}</p>", f"{quoted}."),
        ("json", f'{{\n  "a": "{hard}"\n}}', f"See line 2 ({quoted})."),
    ]:
        page.get_by_label("Format", exact=True).select_option(name)
        page.fill("#input", text)
        settle(page)
        assert ending in shown(page, "notice").text_content()
        assert "character" not in shown(page, "notice").text_content()
