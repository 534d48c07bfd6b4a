"""Checks what the overview says about replicas, backups, witnesses and rejections."""

import base64
import hashlib
import json
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from support import (
    FULL_KEY,
    MARKUP,
    PROGRAM,
    RESTRICTED_KEY,
    Server,
    check_accessibility,
    check_layout,
    event,
    sign_in,
)

Replicas = dict[str, tuple[str, subprocess.Popen[bytes]]]


def tile(page: Page, label: str) -> Locator:
    return page.locator(".tile", has=page.get_by_role("heading", name=label, exact=True))


def bound_socket() -> socket.socket:
    """Returns a socket that holds a free port of loopback, and refuses connections."""
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


def address_of(bound: socket.socket) -> str:
    return f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def replicas(tmp_path: Path) -> Iterator[Replicas]:
    """Three replicas of one chain: the REST API's URL and the process of each, by its address."""
    with ExitStack() as stack:
        addresses = [address_of(stack.enter_context(bound_socket())) for _ in range(6)]
    peers, started = addresses[:3], {}
    settings = {"identity-path": "identity", "cluster": {"peers": peers}}
    (tmp_path / "cluster.yaml").write_text(json.dumps(settings))
    found = [PROGRAM, "chain", "init", "--config=cluster.yaml", "--set=data-path=data-0"]
    subprocess.run(found, cwd=tmp_path, check=True)
    with ExitStack() as stack:
        for n, (peer, rest) in enumerate(zip(peers, addresses[3:], strict=True)):
            own = f"data-path=data-{n}", f"rest.endpoint={rest}", "monitoring.endpoint=127.0.0.1:0"
            command = [PROGRAM, "start", "ordering", "--config=cluster.yaml", f"--listen={peer}"]
            process = subprocess.Popen([*command, *(f"--set={it}" for it in own)], cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            started[peer] = f"http://{rest}", process
        for url, _ in started.values():
            retry = ["--retry", "120", "--retry-delay", "1", "--retry-all-errors"]
            ready = ["curl", "--fail", "--silent", "--noproxy", "*", *retry]
            subprocess.run([*ready, f"{url}/api/ledger/ready"], check=True)
        yield started


def test_the_overview_follows_the_replicas_and_remembers_a_backup(
    page: Page, replicas: Replicas, tmp_path: Path
) -> None:
    page.goto(next(iter(replicas.values()))[0])
    expect(tile(page, "Replicas")).to_contain_text("3 of 3")
    expect(tile(page, "Last backup")).to_contain_text("None")
    expect(page.locator("#replicas b")).to_have_text(sorted(replicas))
    leader = page.locator("#replicas li", has_text="Leader").locator("b").inner_text()

    # Only the leader takes part in the backup, and the others still know of it without the leader.
    url, process = replicas.pop(leader)
    subprocess.run([PROGRAM, "chain", "backup", tmp_path / "backup", "--url", url], check=True)
    process.kill()
    [(url, _), (_, last_peer)] = replicas.values()
    page.goto(url)
    expect(tile(page, "Last backup")).to_contain_text(re.compile(r"\d+ seconds? ago"))
    expect(tile(page, "Replicas")).to_contain_text(re.compile(r"2 of 3\s+In service"))
    silent = page.locator(".problem", has_text="A replica does not answer")
    expect(silent).to_contain_text(leader)
    expect(silent).to_contain_text("docs/tasks/alerts.md#selvagemaintenance")
    expect(page.locator("#replicas li", has_text=leader)).to_contain_text("No answer")

    last_peer.kill()
    leaderless = page.locator(".problem", has_text="The chain has no leader")
    expect(leaderless).to_contain_text("alerts.md#selvagenoleader", timeout=60_000)
    expect(page.locator("#rejections")).to_contain_text("They cannot be read now")
    check_layout(page)
    check_accessibility(page)


def test_a_new_chain_has_nothing_to_report_but_a_witness_that_is_down(
    page: Page, tmp_path: Path
) -> None:
    # The key is that of an Ed25519 cosigner whose public key is the curve's base point.
    name, key = "<b>witness</b>שלום", b"\x04\x58" + b"\x66" * 31
    key_id = hashlib.sha256(f"{name}\n".encode() + key).hexdigest()[:8]
    with bound_socket() as closed:
        verifier_key = f"{name}+{key_id}+{base64.b64encode(key).decode()}"
        witness = {"url": f"http://{address_of(closed)}", "key": verifier_key}
        (tmp_path / "settings.yaml").write_text(json.dumps({"witnesses": [witness]}))
        with Server(tmp_path, "-c", "settings.yaml") as server:
            page.goto(server.url)
            expect(tile(page, "Replicas")).to_contain_text("1 of 1")
            expect(tile(page, "Witnessed checkpoint")).to_contain_text("None yet")
            expect(page.locator("#rejections")).to_contain_text("There are no recent rejections")
            problem = page.locator("#problems .problem")
            expect(problem).to_contain_text("The newest blocks are not witnessed")
            expect(problem).to_contain_text(f"{name}: It cannot be reached")
            expect(problem).to_contain_text("alerts.md#selvagecheckpointnotwitnessed")


def test_rejections_are_listed_for_those_who_may_see_them(page: Page, keyed: Server) -> None:
    keyed.send(event("R", "forbidden", event_id="carriers"), key=RESTRICTED_KEY)
    keyed.send(event("R", "forbidden", event_id=f"listed{MARKUP}"))
    page.goto(keyed.url)
    sign_in(page, RESTRICTED_KEY)
    expect(page.locator("#rejections a")).to_have_text(["carriers"])
    expect(page.locator(".tile, #replicas")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, FULL_KEY)
    count = keyed.api("GET", "default/stats")["rejected_events"]
    expect(tile(page, "Rejections").locator(".figure")).to_have_text(str(count))
    newest = page.locator("#rejections li").first
    expect(newest.locator("bdi")).to_contain_text(
        [f"listed{MARKUP}", f"u{MARKUP}", "<b>is forbidden</b>"]
    )
    check_layout(page)
    check_accessibility(page)
    newest.get_by_role("link").click()
    expect(page.locator(".verdict")).to_contain_text("Rejected")
