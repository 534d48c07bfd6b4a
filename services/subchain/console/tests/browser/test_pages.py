"""Uses each page as a reader would."""

import csv
import json
import re
import subprocess
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from support import (
    MARKUP,
    PROGRAM,
    Server,
    check_accessibility,
    check_layout,
    download,
    event,
    fact,
    search,
)

ROWS = ".events tbody tr"


def read_csv(page):
    with open(download(page, "Download CSV").path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_overview_agrees_with_the_api(page, demo):
    summary = demo.api("GET", "default/summary?status=any")
    page.goto(demo.url)
    expect(page.locator(".tile").first).to_contain_text(f"{summary['total']:,}")
    expect(page.locator(ROWS)).to_have_count(10)
    expect(page.locator(".problem:visible")).to_have_count(0)
    check_layout(page)
    check_accessibility(page)

    bucket = summary["buckets"][-3]
    day = datetime.fromtimestamp(bucket["start"], UTC).strftime("%Y-%m-%d UTC")
    page.get_by_text("Show the counts").click()
    expect(page.locator(".counts li", has_text=day)).to_have_text(f"{day} {bucket['total']}")
    page.locator(".counts").get_by_role("link", name=day).click()
    assert len(read_csv(page)) == bucket["total"]


def test_an_empty_chain_comes_alive_and_says_what_goes_wrong(page, tmp_path):
    page.clock.install()
    with Server(tmp_path) as server:
        for url in server.page("search"), server.url:
            page.goto(url)
            expect(page.get_by_text("No events yet")).to_be_visible()
        check_layout(page)

        server.send(event("FIRST", "packed"))
        server.api("POST", "default/lockdown")
        page.clock.fast_forward(5000)
        expect(page.locator(ROWS).last).to_contain_text("FIRST")
        expect(page.get_by_text("The chain is locked down")).to_be_visible()
        check_accessibility(page)
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("This page cannot be updated")


def test_the_box_opens_an_entity_an_event_or_a_block_by_keyboard(page, demo):
    page.goto(demo.page("block", id=0))
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    block_hash = demo.api("GET", "default/blocks/3")["hash"]
    for text, heading in [
        ("PALLET-1", "PALLET-1"),
        ("demo-0001", "harvested · LOT-001"),
        ("Block 2", "Block 2"),
        (block_hash, "Block 3"),
    ]:
        page.keyboard.press("/")
        page.keyboard.insert_text(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(heading)


def test_a_search_has_filters_and_a_url_to_share(page, demo):
    page.goto(demo.page("search"))
    page.get_by_label("Type").fill("monitored")
    search(page, "lot=007 celsius>8")
    assert page.url == demo.page("search", q="lot=007 celsius>8", event_type="monitored")
    found = demo.api("GET", "default/events?details.celsius.gt=8&event_type=monitored")["events"]
    page.reload()
    expect(page.locator(f"{ROWS} .entity")).to_have_text([it["entity_id"] for it in found[::-1]])
    assert found
    check_layout(page)
    check_accessibility(page)

    search(page, "lot=7")
    expect(page.get_by_text("No event matches")).to_be_visible()
    search(page, "celsius>warm")
    expect(page.locator(".problem")).to_contain_text("celsius.gt")


def test_pages_and_the_csv_hold_every_result_and_keep_text_as_text(auditor, keyed):
    page, formula = auditor, '=HYPERLINK("x"),\n1'
    keyed.send(*[event(f"MANY-{n}", "many") for n in range(1000)])
    keyed.send(event(formula, "many", {"n": 10**30 + 1}, event_id="007"))
    page.goto(keyed.page("search", event_type="many"))
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(f"{ROWS} .entity").first).to_have_text("MANY-950")

    first, *rest = read_csv(page)
    assert (first["event_id"], first["entity_id"]) == ("'007", f"'{formula}")
    assert json.loads(first["details"]) == {"n": 10**30 + 1}
    assert [it["entity_id"] for it in rest] == [f"MANY-{n}" for n in reversed(range(1000))]


def test_a_timeline_shows_changes_conflicts_and_earlier_state(auditor, keyed):
    page = auditor
    keyed.send(event("..", "packed", {"site": "Lyon", "net.kg": 1, "gone": True}))
    keyed.send(event("..", "stale", {"site": "Oslo"}, expected_version=7))
    keyed.send(*[event("..", "moved", {"site": "Milan", "net.kg": 1, "n": n}) for n in range(25)])
    page.goto(keyed.page("entity", id=".."))
    expect(page.locator("#state")).to_contain_text("Version 25")

    # The page's last event is compared with one on the next page, and not with the conflict.
    oldest = page.locator(".timeline li").last
    expect(oldest.locator("del")).to_have_text(["Lyon"])
    expect(oldest).to_contain_text("Not repeated: gone. Unchanged values: 1.")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(".failure")).to_contain_text("It expected version 7 and lost a conflict")
    check_accessibility(page)

    for date, state in ("2020-01-01", "no committed event"), ("2200-01-01", "Version 25"):
        page.get_by_label("As recorded by").fill(date)
        page.get_by_role("button", name="Show state").click()
        expect(page.locator("#state")).to_contain_text(f"State at the end of {date} UTC")
        expect(page.locator("#state")).to_contain_text(state)
    page.locator(".values div", has_text="net.kg").get_by_role("link").click()
    expect(page.locator(ROWS)).to_have_count(26)
    page.get_by_role("link", name="Remove the condition").click()
    expect(page.locator(".conditions")).to_have_count(0)


def test_an_events_command_verifies_its_downloads(page, demo, tmp_path):
    page.goto(demo.page("event", id="demo-0003"))
    expect(fact(page, "Sent by")).to_have_text("packhouse")
    expect(fact(page, "Recorded")).to_have_text(re.compile(r"^[\d-]{10} [\d:.]+ UTC$"))
    for name in "Download receipt", "Download block 0":
        file = download(page, name)
        file.save_as(tmp_path / file.suggested_filename)
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    _, *arguments = page.evaluate("navigator.clipboard.readText()").split()
    verified = subprocess.check_output([PROGRAM, *arguments], cwd=tmp_path)
    assert json.loads(verified)["event_id"] == "demo-0003"

    trace = urlsplit(page.get_by_role("link", name="Find the trace").get_attribute("href"))
    assert (trace.netloc, trace.path) == ("localhost:16686", "/search")
    assert json.loads(parse_qs(trace.query)["tags"][0]) == {"selvage.tx.id": "demo-0003"}
    check_accessibility(page)

    page.emulate_media(media="print")
    expect(page.locator("nav:visible, button:visible, input:visible")).to_have_count(0)
    expect(fact(page, "Block hash")).to_be_visible()
    expect(page.get_by_text("Read from the chain default at")).to_be_visible()


def test_a_block_lists_its_events_with_their_outcomes(page, demo):
    lost = demo.api("GET", "default/events?status=conflict")["events"][0]
    block = demo.api("GET", f"default/blocks/{lost['block']}")
    page.goto(demo.page("block", id=lost["block"]))
    expect(fact(page, "Hash")).to_have_text(block["hash"])
    expect(fact(page, "Signed by")).to_have_text(block["creator_id"])
    outcomes = [
        "Conflict" if it["event_id"] == lost["event_id"] else "Committed" for it in block["events"]
    ]
    expect(page.locator(f"{ROWS} .outcome")).to_have_text(outcomes)
    check_accessibility(page)
    page.get_by_role("link", name="Previous block").click()
    expect(fact(page, "Hash")).to_have_text(block["previous_hash"])


def test_the_events_of_an_atomic_group_share_their_outcome(auditor, keyed):
    page, group = auditor, [event("G-1", "split"), event("G-2", "split", expected_version=3)]
    sent = keyed.api("POST", "default/events/bulk?atomic=true&wait=committed", group)["results"]
    page.goto(keyed.page("block", id=sent[0]["block"]))
    expect(page.locator(f"{ROWS} .outcome")).to_have_text(["Conflict", "Conflict"])
    page.get_by_role("link", name="split").last.click()
    expect(fact(page, "Atomic group")).to_have_text(f"Event 2 of 2 in {sent[0]['group_id']}")
    page.goto(keyed.page("entity", id="G-1"))
    expect(page.locator(".failure")).to_contain_text("Its atomic group lost a conflict")


def test_the_reference_has_every_operation_and_its_examples_run(auditor, keyed):
    page = auditor
    paths = json.loads(keyed.request("GET", "/openapi.json").text)["paths"]
    page.goto(keyed.page("api") + "#submitEvent")
    expect(page.locator(".method")).to_have_count(sum(map(len, paths.values())))
    expect(page.locator("#submitEvent .command")).to_be_visible()
    for name in "submitEvent", "submitEvents", "getOutcomes", "searchEvents", "traceEntity":
        command = page.locator(f"#{name} pre").text_content()
        script = f"SELVAGE_API_KEY={keyed.key}; {command} --fail --silent --noproxy '*'"
        assert json.loads(subprocess.check_output(["sh", "-c", script]))
    check_layout(page)
    check_accessibility(page)


def test_markup_and_right_to_left_text_stay_text_on_every_page(auditor, keyed):
    page, entity, kind, event_id = auditor, f"e{MARKUP}", f"t{MARKUP}", f"i{MARKUP}"
    details = {MARKUP: MARKUP, "reversed": "a\u202eb", "exact": 12345678901234567890123}
    [sent] = keyed.send(event(entity, kind, details, event_id=event_id, details_cid=MARKUP))
    for url in [
        keyed.url,
        keyed.page("search", event_type=kind, entity_id=entity),
        keyed.page("entity", id=entity),
        keyed.page("block", id=sent["block"]),
        keyed.page("event", id=event_id),
    ]:
        page.goto(url)
        for text in entity, kind, f"u{MARKUP}", "a[U+202E]b", "12345678901234567890123":
            expect(page.locator("main bdi").get_by_text(text, exact=True).first).to_be_visible()
        check_layout(page)
    page.locator(".values").get_by_role("link", name=MARKUP).click()
    expect(page.locator(f"{ROWS} .entity")).to_have_text([entity])

    search(page, f"x{MARKUP}")
    expect(page.get_by_role("searchbox")).to_have_value(f"x{MARKUP}")
    keyed.send(event("R", "forbidden", event_id=f"r{MARKUP}"))
    page.goto(keyed.page("event", id=f"r{MARKUP}"))
    expect(page.locator(".verdict")).to_contain_text("<b>is forbidden</b>")
    assert page.goto(keyed.page("entity", id=f"x{MARKUP}")).status == 404
    expect(page.locator("main")).to_contain_text(f"no event about the entity 'x{MARKUP}'")
    check_layout(page)
    check_accessibility(page)


def test_pages_stay_small_for_the_largest_events(auditor, keyed):
    page, chain = auditor, "large"
    keyed.api("POST", f"{chain}/create")
    for details in {"text": "<" * 1_040_000}, {"k" * 900_000: list(range(20_000))}:
        [sent] = keyed.send(event("W" * 512, "W" * 256, details), chain=chain)
        for url in [
            keyed.page("", chain),
            keyed.page("entity", chain, id="W" * 512),
            keyed.page("event", chain, id=sent["event_id"]),
            keyed.page("block", chain, id=sent["block"]),
        ]:
            response = page.goto(url)
            assert response.status == 200 and len(response.body()) < 200_000
            check_layout(page)
        expect(page.locator(ROWS)).to_have_count(1)


def test_the_demo_fills_only_an_empty_chain_and_only_once(tmp_path):
    def count(server):
        return server.api("GET", "default/stats")["total_events"]

    with Server(tmp_path, "--demo") as server:
        filled = count(server)
    with Server(tmp_path, "--demo") as server:
        assert count(server) == filled > 500 and "warning" not in server.output

    (used := tmp_path / "used").mkdir()
    with Server(used) as server:
        # The event is still waiting for its block when the server stops.
        server.api("POST", "default/events", event("MINE", "packed", event_id="mine"))
    with Server(used, "--demo") as server:
        server.api("GET", "default/events/mine?wait=committed")
        assert count(server) == 3 and "already holds events" in server.output


def test_a_chain_without_an_index_says_so_and_still_shows_events(page, tmp_path):
    with Server(tmp_path, "--no-history") as server:
        server.send(event("A", "packed", event_id="only"))
        page.goto(server.url)
        expect(page.get_by_text("This chain cannot be searched")).to_be_visible()
        search(page, "only")
        expect(page.locator(".verdict")).to_contain_text("Committed")
