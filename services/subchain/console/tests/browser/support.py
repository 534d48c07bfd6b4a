"""Runs `selvage dev` for the browser tests, and checks what every page must satisfy."""

import http.client
import json
import os
import re
import ssl
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

CHECKOUT = Path(__file__).resolve().parents[5]
PROGRAM = Path(os.environ.get("SELVAGE_BIN", CHECKOUT / "target/debug/selvage")).resolve()
AXE = CHECKOUT / "target/browser/node_modules/axe-core/axe.min.js"
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 740}

# Markup that would run or show if it were not escaped, and Hebrew and Arabic text.
MARKUP = "<img src=x onerror=alert(1)>\"'</a>& שלום مرحبا"
KEYS = {
    "a" * 32: {"user_id": f"u{MARKUP}", "organisation": f"o{MARKUP}", "permissions": ["all"]},
    "b" * 32: {"user_id": "carrier", "permissions": ["events"]},
    "c" * 32: {"user_id": "anchors", "permissions": ["proofs"]},
}
FULL_KEY, RESTRICTED_KEY, USELESS_KEY = KEYS


class Server:
    """A `selvage dev` process on a free port of loopback, with its files in `directory`."""

    def __init__(self, directory, *arguments, key=None, port=0):
        self.directory, self.key, log = directory, key, directory / "log"
        command = [PROGRAM, "dev", "--listen", f"127.0.0.1:{port}", "--data", "data", *arguments]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while not (found := re.search(r"console +(\S+)/\n", log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(f"the server did not start: {log.read_text()}")
            time.sleep(0.05)
        self.url, self.output = found[1], log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def request(self, method, path, body=None, headers=None):
        """Sends a request that has only the given headers, and follows no redirect."""
        scheme, address = self.url.split("://")
        if scheme == "https":
            trust = ssl.create_default_context(cafile=self.directory / "ca.crt")
            connection = http.client.HTTPSConnection(address, timeout=60, context=trust)
        else:
            connection = http.client.HTTPConnection(address, timeout=60)
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def api(self, method, route, body=None, key=None):
        """Calls a route under `/api/ledger/chains/`, which must succeed, and returns its JSON."""
        headers = {"X-API-Key": key or self.key} if self.key else {}
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        response = self.request(method, f"/api/ledger/chains/{route}", text, headers)
        assert response.status < 300, response.text
        return json.loads(response.text)

    def send(self, *events, chain="default", key=None):
        """Sends events, and returns their final outcomes."""
        return self.api("POST", f"{chain}/events/bulk?wait=committed", events, key)["results"]

    def page(self, name, chain="default", **parameters):
        """Returns the URL of one of the console's pages."""
        return f"{self.url}/chains/{chain}/{name}?{urlencode(parameters)}"


def event(entity, kind, details=None, **fields):
    return {"entity_id": entity, "event_type": kind, "details": details or {}, **fields}


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def download(page, name):
    """Clicks the link `name`, and returns the download."""
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value


def fact(page, label):
    """Finds the value that a list of facts gives for `label`."""
    return page.locator(f'dt:text-is("{label}") + dd')


def check_layout(page):
    """Checks that no markup from an event is live, and that the page fits both widths."""
    assert page.locator("img[src=x]").count() == 0
    for size in PHONE, DESKTOP:
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url


def check_accessibility(page):
    """Checks that axe-core finds nothing serious: light on a desktop, and dark on a phone."""
    page.evaluate(AXE.read_text())
    for size, scheme in (PHONE, "dark"), (DESKTOP, "light"):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        violations = page.evaluate(
            "axe.run({resultTypes: ['violations']}).then(found => found.violations)"
        )
        serious = [it for it in violations if it["impact"] in ("serious", "critical")]
        assert [(it["id"], it["nodes"][0]["html"]) for it in serious] == [], (page.url, scheme)
