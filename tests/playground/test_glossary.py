"""Glossary terms as people type them, and as spreadsheets save them."""

from playwright.sync_api import expect

from tests.documents.glossary_files import SAVED, TERMS, UNCLEAR
from tests.playground.using import drop, posts, settle, visit

READ = {
    "a => b": ("a", "b"),
    '"c" = "d"': ("c", "d"),
    "e -> f": ("e", "f"),
    "g → h": ("g", "h"),
    "'i' = 'j'": ("i", "j"),
    "“k” = „l“": ("k", "l"),
    '"m=n" = "o, p";': ("m=n", "o, p"),
    '5" disk=Diskette': ('5" disk', "Diskette"),
    "e-mail --> E-Mail": ("e-mail", "E-Mail"),
    "^Open$ = Öffnen": ("^Open$", "Öffnen"),
    "English = German": ("English", "German"),
}
MARKED = ["q == r", "s = t = u", '"v": "w"', "x, y", "z =", '"unclosed = quote']
FILES = {
    "commas.csv": 'source,target\nticket,Vorgang\n"a, b = c","d; e"\n',
    "semicolons.csv": '\ufeffticket;Vorgang\r\n;\r\na, b = c;"d; e"\r\n',
    "titled.csv": 'Terms;;\r\rNote;Target;Source\r"two\rlines";Vorgang;ticket\r;"d; e";a, b = c',
    "typed.tsv": 'ticket = Vorgang\n"a, b = c" = d; e',
}


def open_glossary(page, server):
    visit(page, server)
    page.fill("#input", "I have a ticket.")
    page.get_by_text("Glossary", exact=True).click()
    return posts(page)


def test_a_typed_line_is_read_as_it_was_meant_or_is_marked(page, varied):
    sent = open_glossary(page, varied)
    page.fill("#terms", "\n".join([*READ, *MARKED]))
    settle(page)
    assert sent[-1].post_data_json["glossary"] == dict(READ.values())
    expect(page.locator("#glossary summary")).to_contain_text(f"{len(MARKED)} lines left out")
    expect(page.locator("#terms-problem")).to_contain_text(f"Line {len(READ) + 1} is left out")


def test_a_files_terms_are_added_to_the_typed_ones(page, varied):
    sent = open_glossary(page, varied)
    for name, content in FILES.items():
        page.fill("#terms", "dog = Hund")
        drop(page, {name: content.encode()})
        expect(page.locator("#glossary summary")).to_have_text("Glossary: 3 terms")
        expect(page.locator("#terms-problem")).to_be_empty()
        settle(page)
        terms = sent[-1].post_data_json["glossary"]
        assert terms == {"dog": "Hund", "ticket": "Vorgang", "a, b = c": "d; e"}

    drop(page, {"more.csv": b"dog,Hund\nhalf a row,\nticket,Karte\n"})
    expect(page.locator("#terms-problem")).to_contain_text("more.csv: Line 2 is left out")
    expect(page.locator("#terms-problem")).to_contain_text("already has a translation")
    expect(page.locator("#glossary summary")).to_have_text("Glossary: 3 terms, 1 line left out")


def read_in_browser(page, text):
    return page.evaluate(
        """async (text) => {
            const script = document.querySelector("script[type=module]").src;
            const { readTermsFile } = await import(new URL("glossary-lines.js", script));
            const { terms, problems } = readTermsFile(text);
            return [Object.fromEntries(terms), problems];
        }""",
        text.removeprefix("\ufeff"),
    )


def test_a_file_gives_the_terms_that_it_gives_on_the_server_or_a_complaint(page, varied):
    visit(page, varied)
    for name, text in SAVED.items():
        assert read_in_browser(page, text) == [TERMS, []], name
    for text in UNCLEAR:
        assert read_in_browser(page, text)[1], text
