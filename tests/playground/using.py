"""What a user does with the page, and what they see."""

import os
import subprocess

from playwright.sync_api import expect

from tests.tools import tool

PHONE = {"width": 320, "height": 640}


def visit(page, server):
    """Opens the page, and chooses the one model here that is both quick and readable."""
    page.goto(server.url)
    choose_model(page, "en-de")
    expect(page.locator("#output")).to_contain_text("Wo ist der Bahnhof?")
    settle(page)


def choose_model(page, name):
    """An empty name is "Any that fits"."""
    page.get_by_role("combobox", name="Model").select_option(name)


def poll_now(page):
    """Makes the page ask the server for its models and settings, as it does every few seconds."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def settle(page):
    """Waits until no request is running or about to."""
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def shown(page, part):
    """The `status`, `notice` or `result` of the tab that is open."""
    return page.get_by_role("tabpanel").locator(f".{part}")


def posts(page):
    """A list that gains each POST as the page sends it."""
    sent = []
    page.on("request", lambda request: sent.append(request) if request.method == "POST" else None)
    return sent


def open_chat(page, max_tokens=12):
    page.get_by_role("tab", name="Chat").click()
    panel = page.get_by_role("tabpanel")
    panel.get_by_text("Options", exact=True).click()
    panel.get_by_label("Token limit").fill(str(max_tokens))


def say(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")


def drop(page, files):
    """Drops files, given as bytes by name, on the text box."""
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) {
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            }
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("#input", "dragover", {"dataTransfer": transfer})
    expect(page.locator("body")).to_have_class("dropping")
    page.dispatch_event("#input", "drop", {"dataTransfer": transfer})


def download(page):
    """The name and the bytes of the file on offer."""
    with page.expect_download() as started:
        page.get_by_role("link", name="Download").click()
    return started.value.suggested_filename, started.value.path().read_bytes()


def copied(page, name):
    """What the button of that name puts on the clipboard."""
    page.evaluate("navigator.clipboard.writeText('')")
    pressed = button(page, name).element_handle()
    pressed.click()
    for _ in range(1000):
        if text := page.evaluate("navigator.clipboard.readText()"):
            return text
        page.wait_for_timeout(20)
    raise AssertionError("nothing was copied")


def curl_line(page):
    page.get_by_text("This request as a curl line").click()
    expect(page.locator("#curl")).not_to_be_empty()
    return copied(page, "Copy the line")


def run_in_shell(line, folder, **environment):
    tool("curl")
    environment = os.environ | {"no_proxy": "*"} | environment
    done = subprocess.run(
        ["sh"], input=line.encode(), cwd=folder, env=environment, capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
