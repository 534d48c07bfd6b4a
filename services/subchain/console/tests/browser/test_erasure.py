"""Checks how the pages show erased values."""

import re

from playwright.sync_api import Page, expect

from support import MARKUP, Server, check_accessibility, check_layout, event, fact


def test_an_erased_value_is_marked_on_every_page_and_leads_to_its_erasure(
    auditor: Page, keyed: Server
) -> None:
    page, name = auditor, f"driver{MARKUP}"
    details = {name: "Annabel", "phone": "Kept", "lookalike": {"erased_by": "nobody"}}
    [sent] = keyed.send(event("ERASED", "driven", details, erasable=[name, "phone"]))
    event_page = keyed.page("event", id=sent["event_id"])
    page.goto(event_page)
    expect(page.locator(".values dd")).to_have_text(["Annabel", "Kept", "nobody"])

    request = {"event_ids": [sent["event_id"]], "fields": [name], "reason": f"why{MARKUP}"}
    keyed.api("POST", "default/erasures", request)
    for url, count in [
        (keyed.page("search", entity_id="ERASED"), 1),
        (keyed.page("block", id=sent["block"]), 1),
        (keyed.page("entity", id="ERASED"), 2),
        (event_page, 1),
    ]:
        page.goto(url)
        expect(page.locator(".erased")).to_have_text([re.compile("Erased")] * count)
        assert "Annabel" not in page.content() and "Kept" in page.content()
        check_layout(page)
    check_accessibility(page)

    fact(page, "Erased details").get_by_role("link", name=name).click()
    page.get_by_role("link", name="erasure", exact=True).click()
    expect(page.locator(".values")).to_contain_text(f"why{MARKUP}")
