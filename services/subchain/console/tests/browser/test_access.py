"""Checks who may see what, and what the cookie and other sites' pages cannot do."""

import json
import subprocess
from urllib.parse import urlencode

from playwright.sync_api import expect

from support import (
    CHECKOUT,
    FULL_KEY,
    KEYS,
    RESTRICTED_KEY,
    USELESS_KEY,
    Server,
    check_accessibility,
    check_layout,
    download,
    event,
    search,
    sign_in,
)

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def test_a_shared_link_opens_after_signing_in(page, keyed):
    url = keyed.page("block", id=1)
    assert page.goto(url).status == 401
    for key, why in ("wrong", "is not known"), (USELESS_KEY, "lacks the scope"):
        sign_in(page, key)
        expect(page.get_by_role("alert")).to_contain_text(why)
    assert page.context.cookies() == []
    check_layout(page)
    check_accessibility(page)

    sign_in(page, FULL_KEY)
    assert page.url == url
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert page.evaluate("fetch('/api/ledger/chains').then(it => it.status)") == 401

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert page.context.cookies() == []


def test_a_restricted_key_sees_only_its_own_party(page, keyed):
    keyed.send(event("SHARED", "secret", {"price": "secret"}, event_id="theirs"))
    keyed.send(event("SHARED", "collected", event_id="ours"), key=RESTRICTED_KEY)
    page.goto(keyed.url)
    sign_in(page, RESTRICTED_KEY)
    for url in keyed.url, keyed.page("search"), keyed.page("entity", id="SHARED"):
        page.goto(url)
        expect(page.get_by_role("link", name="collected")).to_be_visible()
        assert "secret" not in page.content() and "price" not in page.content()
    assert len(download(page, "Download CSV").path().read_text().splitlines()) == 2

    search(page, "theirs")
    expect(page.get_by_text("No event matches")).to_be_visible()
    search(page, "ours")
    receipt = json.loads(download(page, "Download receipt").path().read_text())
    assert receipt["event"]["event_id"] == "ours"
    for name, wanted, status in (
        ("event", "theirs", 404),
        ("receipt", "theirs", 404),
        ("block", 2, 403),
    ):
        assert page.goto(keyed.page(name, id=wanted)).status == status


def test_only_the_consoles_own_forms_sign_in_and_out(keyed):
    form = urlencode({"key": FULL_KEY, "next": "//example.invalid/"})
    for path in "/sign-in", "/sign-out":
        for headers in {}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://example.invalid"}:
            response = keyed.request("POST", path, form, headers)
            assert (response.status, response.getheader("Set-Cookie")) == (403, None)
        response = keyed.request("POST", path, form, {"Origin": keyed.url})
        assert (response.status, response.getheader("Location")) == (303, "/")


def test_the_cookie_is_secure_under_tls_and_needs_no_state_on_the_server(tmp_path):
    subprocess.run([CHECKOUT / "clients/fixtures/make-certificates", "."], cwd=tmp_path, check=True)
    (tmp_path / "keys.json").write_text(json.dumps(KEYS))
    tls = "mode=tls", "cert-path=server.crt", "key-path=server.key"
    arguments = ["--api-keys=keys.json", *(f"--set=rest.tls.{it}" for it in tls)]
    with Server(tmp_path, *arguments) as server:
        response = server.request("POST", "/sign-in", f"key={FULL_KEY}", OWN_PAGE)
        cookie, *attributes = response.getheader("Set-Cookie").split("; ")
        assert cookie.startswith("__Host-") and "Secure" in attributes
        assert FULL_KEY not in cookie and FULL_KEY.encode().hex() not in cookie
    with Server(tmp_path, *arguments) as server:
        assert server.request("GET", "/", headers={"Cookie": cookie}).status == 200


def test_without_keys_other_sites_can_only_link_to_the_console(page, demo):
    # To a browser, localhost is another site than 127.0.0.1.
    page.goto(demo.url.replace("127.0.0.1", "localhost") + "/health")
    with page.expect_navigation() as navigation:
        page.evaluate("url => { location.href = url }", demo.url)
    assert navigation.value.request.header_value("sec-fetch-site") == "cross-site"
    expect(page.locator("h1")).to_contain_text("default")

    link = {
        "Sec-Fetch-Site": "cross-site",
        "Sec-Fetch-Mode": "navigate",
        "Sec-Fetch-Dest": "document",
    }
    for path, headers in [
        ("/api/ledger/chains", link),
        ("/", {**link, "Host": "example.invalid"}),
        ("/", {**link, "Sec-Fetch-Dest": "iframe"}),
        ("/", {**link, "Sec-Fetch-Mode": "cors", "Sec-Fetch-Dest": "empty"}),
    ]:
        assert demo.request("GET", path, headers=headers).status == 403, (path, headers)


def test_pages_have_a_strict_policy_and_the_api_keeps_its_json_errors(demo):
    for path, status in ("/", 200), ("/chains/none", 404), ("/chains/a%20b/search", 404):
        response = demo.request("GET", path)
        policy = response.getheader("Content-Security-Policy")
        assert (response.status, response.getheader("Cache-Control")) == (status, "no-store")
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    response = demo.request("GET", "/api/nothing")
    assert (response.status, json.loads(response.text)) == (404, {"detail": "Not Found"})
