"""Checks the proofs that the pages show and download."""

import json
import subprocess
from pathlib import Path

from playwright.sync_api import Page, expect

from support import (
    MARKUP,
    PROGRAM,
    RESTRICTED_KEY,
    Server,
    check_accessibility,
    check_layout,
    download,
    event,
    fact,
    sign_in,
)


def save(page: Page, name: str, directory: Path) -> Path:
    file = download(page, name)
    file.save_as(directory / file.suggested_filename)
    return directory / file.suggested_filename


def test_a_bundle_proves_every_result_of_a_search(
    auditor: Page, keyed: Server, tmp_path: Path
) -> None:
    page, kind = auditor, f"bundled{MARKUP}"
    keyed.send(*[event(f"B-{n}", kind, event_id=f"b-{n}{MARKUP}") for n in range(2)])
    # The last group lies on two pages of the API's results, and has an event that does not match.
    for first in range(2, 1002, 100):
        group = [event(f"B-{n}", kind, event_id=f"b-{n}{MARKUP}") for n in range(first, first + 99)]
        group += [event("B-other", "other")]
        keyed.api("POST", "default/events/bulk?atomic=true&wait=committed", group)
    group = [event(f"B-last-{n}", kind, event_id=f"last-{n}") for n in range(20)]
    keyed.api("POST", "default/events/bulk?atomic=true&wait=committed", group)

    page.goto(keyed.page("search", event_type=kind))
    page.get_by_text("How to check a proof bundle").click()
    for name in "Download proof bundle", "block 0":
        save(page, name, tmp_path)
    _, *arguments = page.locator(".command pre").inner_text().split()
    proved = subprocess.check_output([PROGRAM, *arguments], cwd=tmp_path).splitlines()
    expected = [f"b-{n}{MARKUP}" for n in range(1002) if n < 2 or n % 100 != 1]
    expected += [it["event_id"] for it in group]
    assert [json.loads(line)["event_id"] for line in proved] == expected
    check_layout(page)
    check_accessibility(page)

    for parameters, why in (
        ({"event_type": "never sent"}, "a bundle would prove nothing"),
        ({"current": "true"}, "has another order"),
    ):
        page.goto(keyed.page("search.bundle", **parameters))
        expect(page.locator("main")).to_contain_text(why)


def test_a_restricted_keys_bundle_has_only_its_own_events(
    page: Page, keyed: Server, tmp_path: Path
) -> None:
    keyed.send(event("BOTH", "secret"))
    keyed.send(event("BOTH", "collected", event_id="bundled"), key=RESTRICTED_KEY)
    page.goto(keyed.page("entity", id="BOTH"))
    sign_in(page, RESTRICTED_KEY)
    lines = save(page, "Download proof bundle", tmp_path).read_text().splitlines()
    records = [json.loads(line) for line in lines]
    assert [it["event"]["event"]["event_id"] for it in records if "event" in it] == ["bundled"]
    assert records[-1] == {"end": {"events": 1}}


def test_an_events_page_shows_the_outcome_that_its_receipt_proves(page: Page, demo: Server) -> None:
    lost = demo.api("GET", "default/events?status=conflict")["events"][0]["event_id"]
    for event_id, outcome in ("demo-0001", "Committed"), (lost, "Conflict"):
        page.goto(demo.page("event", id=event_id))
        expect(fact(page, "Outcome")).to_have_text(f"{outcome} Signed by the Committer")
        receipt = json.loads(download(page, "Download receipt").path().read_text())
        assert receipt["outcome"]["status"] == outcome.lower()
    expect(fact(page, "Witnesses")).to_contain_text("No witnessed checkpoint")
