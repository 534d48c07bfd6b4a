"""Checks single sign-on against a real OpenID provider, for people and for programs."""

import base64
import http.client
import json
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from support import FULL_KEY, KEYS, Server, check_accessibility, check_layout, event

AUDIENCE = "https://ledger.example"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def provider(port, server):
    script = Path(__file__).with_name("provider.mjs")
    command = ["node", script, str(port), f"{server.url}/sign-in/callback"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "listening\n" in process.stdout
            yield
        finally:
            process.terminate()


def ledger(directory, provider_port, client):
    """Starts a server whose console signs in through the provider, as the given client."""
    port = free_port()
    limits = {"organisation": "acme", "entity-prefixes": ["ACME-"]}
    issuer = {
        "name": "corp",
        "url": f"http://localhost:{provider_port}",
        "audiences": [AUDIENCE],
        "grants": [
            {"claims": {"groups": "acme"}, "permissions": ["read"], **limits},
            {"claims": {"client_id": "erp"}, "permissions": ["events"], **limits},
        ],
        "console": {
            "redirect-url": f"http://127.0.0.1:{port}/sign-in/callback",
            "scopes": ["groups"],
            **client,
        },
    }
    settings = {"api-keys-path": "keys.json", "openid": {"issuers": [issuer]}}
    (directory / "keys.json").write_text(json.dumps(KEYS))
    (directory / "secret").write_text("a secret: 100%+\n")
    (directory / "settings.yaml").write_text(json.dumps(settings))
    return Server(directory, "-c", "settings.yaml", key=FULL_KEY, port=port)


def sign_in_as(page, name):
    page.get_by_role("link", name="Continue with corp").click()
    page.get_by_label("Name").fill(name)
    page.keyboard.press("Enter")


def access_token(port, audience):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {
        "Authorization": f"Basic {base64.b64encode(b'erp:erp').decode()}",
        "Content-Type": "application/x-www-form-urlencoded",
    }
    form = urlencode({"grant_type": "client_credentials", "resource": audience})
    connection.request("POST", "/token", form, headers)
    return json.load(connection.getresponse())["access_token"]


@pytest.mark.parametrize(
    "client",
    [{"client-id": "public"}, {"client-id": "confidential", "client-secret-path": "secret"}],
)
def test_a_person_signs_in_through_the_provider_and_sees_their_part(page, tmp_path, client):
    port = free_port()
    with ledger(tmp_path, port, client) as server, provider(port, server):
        server.send(event("ACME-1", "packed"), event("RIVAL-1", "secret"))
        url = server.page("search")
        assert page.goto(url).status == 401
        check_layout(page)
        check_accessibility(page)
        sign_in_as(page, "eve@rival")
        expect(page.get_by_role("alert")).to_contain_text("no grant matches")

        page.context.clear_cookies()
        page.goto(url)
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        sign_in_as(page, "ann@acme")
        expect(page.get_by_text("oidc:corp:ann@acme")).to_be_visible()
        expect(page.get_by_role("link", name="packed")).to_be_visible()
        assert page.url.rstrip("?") == url.rstrip("?") and "RIVAL" not in page.content()
        expect(page.get_by_role("link", name="Blocks")).to_have_count(0)
        page.goto(server.url)
        expect(page.get_by_text("only the entities whose ids start with ACME-")).to_be_visible()
        assert page.evaluate("fetch('/api/ledger/chains').then(it => it.status)") == 401

        # The provider's answer signs in no other attempt.
        [callback] = [it for it in addresses if it.startswith(f"{server.url}/sign-in/callback")]
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("API key")).to_be_visible()
        assert page.goto(callback).status == 401
        begun = server.request("GET", "/sign-in/provider?name=corp")
        cookie = {"Cookie": begun.getheader("Set-Cookie").split(";")[0]}
        replayed = server.request("GET", callback.removeprefix(server.url), headers=cookie)
        assert replayed.status == 401 and "another attempt" in replayed.text


def test_a_program_writes_with_an_access_token_across_a_change_of_the_providers_key(tmp_path):
    port = free_port()
    with ledger(tmp_path, port, {"client-id": "public"}) as server:

        def send(token, entity="ACME-1"):
            body, headers = json.dumps(event(entity, "made")), {"Authorization": f"Bearer {token}"}
            path = "/api/ledger/chains/default/events?wait=committed"
            return server.request("POST", path, body, headers).status

        with provider(port, server):
            old, foreign = access_token(port, AUDIENCE), access_token(port, "https://other.example")
            assert [send(old), send(old, "RIVAL-1"), send(foreign)] == [200, 403, 401]
        assert send(old) == 200
        with provider(port, server):
            assert [send(access_token(port, AUDIENCE)), send(old)] == [200, 401]
        stored = server.api("GET", "default/entities/ACME-1")["state"]
        assert (stored["submitted_by"], stored["organisation"]) == ("oidc:corp:erp", "acme")
