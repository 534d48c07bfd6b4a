"""Checks how the pages show the links between events: corrections and lineage."""

import json
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from support import (
    FULL_KEY,
    KEYS,
    MARKUP,
    PHONE,
    RESTRICTED_KEY,
    Server,
    check_accessibility,
    check_layout,
    event,
    fact,
    sign_in,
)


def node(page: Page, name: str) -> Locator:
    return page.locator(".node", has=page.get_by_text(name, exact=True))


def columns(page: Page) -> list[list[str]]:
    """Returns the ids in each column of the lineage, from left to right."""
    found: dict[int, list[str]] = {}
    read = "all => all.map(it => [it.children[1].x.baseVal.value, it.firstChild.textContent])"
    for x, name in page.locator(".node").evaluate_all(read):
        found.setdefault(x, []).append(name)
    return [found[x] for x in sorted(found)]


def test_the_demo_shows_a_lineage_a_correction_and_a_rejection(page: Page, demo: Server) -> None:
    page.goto(demo.url)
    expect(page.locator("#rejections li")).to_contain_text(["packhouse"])
    page.goto(demo.page("entity", id="MIX-007"))
    assert columns(page) == [["LOT-006", "LOT-007"], ["PALLET-29", "PALLET-32"], ["MIX-007"]]
    node(page, "LOT-007").focus()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("LOT-007")
    assert [len(it) for it in columns(page)] == [1, 7, 1]
    check_layout(page)
    check_accessibility(page)

    page.goto(demo.page("entity", id="PALLET-2"))
    correction = page.locator(".timeline li").first
    expect(correction.locator(".changes")).to_contain_text("4145 → to 414.5")


def test_a_correction_stands_in_the_place_of_its_original(auditor: Page, keyed: Server) -> None:
    page, wrong, right = auditor, f"wrong{MARKUP}", f"right{MARKUP}"
    for sent in [
        event("MENDED", "received", {"kg": 4125, "place": "dock", "typo": 1}, event_id=wrong),
        event("MENDED", "moved", {"place": "shelf"}),
        event("MENDED", "moved", {"place": "bin"}, event_id="stray"),
        event("MENDED", "received", {"kg": 412.5, "place": "dock"}, event_id=right, corrects=wrong),
        event("MENDED", "moved", {"why": MARKUP}, corrects="stray", void=True),
    ]:
        keyed.send(sent)
    page.goto(keyed.page("entity", id="MENDED"))
    expect(page.locator("#state .values dd")).to_have_text(["412.5", "shelf"])

    keyed.send(event("MENDED", "moved", {"place": "van"}))
    page.reload()
    last, void, correction, stray, _, original = page.locator(".timeline li").all()
    expect(last.locator("del")).to_have_text(["shelf"])
    expect(void).to_contain_text("Withdraws stray.")
    expect(correction.locator("del")).to_have_text(["4125"])
    expect(correction).to_contain_text("Removed: typo.")
    expect(stray.locator(".mark")).to_have_text("Superseded")
    check_layout(page)
    check_accessibility(page)

    original.get_by_role("link", name=right).click()
    fact(page, "Corrects").get_by_role("link", name=wrong).click()
    expect(page.locator(".superseded")).to_contain_text(right)
    check_layout(page)
    check_accessibility(page)
    page.goto(keyed.page("search", entity_id="MENDED"))
    marks = ["Void", "Correction", "Superseded", "Superseded"]
    expect(page.locator(".mark")).to_have_text(marks)


def test_a_lineage_keeps_text_as_text_and_survives_a_cycle(auditor: Page, keyed: Server) -> None:
    page, source, made = auditor, f"s{MARKUP}", f"m{MARKUP}"
    keyed.send(event("RING", f"k{MARKUP}", inputs=[source, made], event_id="ring"))
    keyed.send(event(made, MARKUP, inputs=["RING"]))
    page.goto(keyed.page("event", id="ring"))
    expect(fact(page, "Made from").get_by_role("link")).to_have_text([source, made])
    page.goto(keyed.page("entity", id="RING"))
    assert columns(page) == [[source, made], ["RING"], [made]]
    page.get_by_text("Show the links as a list").click()
    expect(page.locator(".edges li").first).to_have_text(
        f"RING was made from {source} by k{MARKUP}"
    )
    check_layout(page)
    check_accessibility(page)

    # An input needs no event of its own.
    node(page, "No events").click()
    expect(page.locator("h1")).to_have_text(source)
    assert columns(page) == [[source], ["RING"], [made]]


def test_a_large_lineage_is_cut_short_and_says_so(auditor: Page, keyed: Server) -> None:
    page = auditor
    keyed.send(*[event(f"PART-{n}", "cut", inputs=["WHOLE"]) for n in range(500)])
    page.set_viewport_size(PHONE)
    page.goto(keyed.page("entity", id="WHOLE"))
    assert [len(it) for it in columns(page)] == [1, 30]
    expect(page.locator(".here")).to_be_in_viewport()
    expect(page.locator("#lineage")).to_contain_text("Only the nearest links are drawn")
    check_layout(page)


def test_limited_keys_see_no_lineage_beyond_their_limits(page: Page, tmp_path: Path) -> None:
    limited = {"user_id": "ours", "permissions": ["read"], "entity_prefixes": ["OUR-"]}
    (tmp_path / "keys.json").write_text(json.dumps({**KEYS, "d" * 32: limited}))
    with Server(tmp_path, "--api-keys", "keys.json", key=FULL_KEY) as server:
        server.send(event("OUR-1", "made"), key=RESTRICTED_KEY)
        server.send(*[event(it, "made", inputs=["OUR-1"]) for it in ("OUR-2", "secret")])
        for key, expected in (RESTRICTED_KEY, []), ("d" * 32, [["OUR-1"], ["OUR-2"]]):
            page.context.clear_cookies()
            page.goto(server.page("entity", id="OUR-1"))
            sign_in(page, key)
            expect(page.locator(".timeline li")).to_have_count(1)
            assert columns(page) == expected and "secret" not in page.content()
        expect(page.locator("#lineage")).to_contain_text("Entities that you may not read")
        assert page.goto(server.url).status == 200
        expect(page.locator(".problem:visible, .tile")).to_have_count(0)
