"""The browser and the servers that the tests share."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("support")
from support import DESKTOP, FULL_KEY, KEYS, Server, sign_in  # noqa: E402

expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A new visitor. A script error, a dialog or a breach of the page's policy fails the test."""
    context = browser.new_context(
        viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"]
    )
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A server without API keys, whose chain holds the sample events."""
    jaeger = "console.jaeger-url=http://localhost:16686/"
    with Server(tmp_path_factory.mktemp("demo"), "--demo", "--set", jaeger) as server:
        server.api("GET", "default/events/demo-0001?wait=committed")
        yield server


@pytest.fixture(scope="session")
def keyed(tmp_path_factory):
    """A server with API keys, and a rule that rejects the type `forbidden`."""
    directory = tmp_path_factory.mktemp("keyed")
    rule = {"expression": "event.event_type != 'forbidden'", "message": "<b>is forbidden</b>"}
    settings = {"batching": {"block-size": 200}, "certification": {"rules": [rule]}}
    (directory / "keys.json").write_text(json.dumps(KEYS))
    (directory / "settings.yaml").write_text(json.dumps(settings))
    with Server(
        directory, "--api-keys", "keys.json", "-c", "settings.yaml", key=FULL_KEY
    ) as server:
        yield server


@pytest.fixture
def auditor(page, keyed):
    """A visitor who has signed in to `keyed` with a key that may do everything."""
    page.goto(keyed.page("nowhere"))
    sign_in(page, FULL_KEY)
    return page
