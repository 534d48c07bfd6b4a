"""Times each page of the console on a chain, and again once the chain is ten times as long.

Usage: page_costs.py [EVENTS]. The default is a million. It fails if a time more than doubles.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from support import Server, event

BULK_EVENTS = 1000
SAMPLES = 51
START = datetime.now(UTC) - timedelta(days=28)


def numbered(n: int) -> dict[str, Any]:
    """A pallet has 4 events and a lot has 20. Every thousand events cover four weeks, and have a
    conflict and a rejection. One more entity gets an event in each hundred."""
    lot, occurred = f"{n // 20:07}", START + timedelta(minutes=40 * (n % 1000))
    fields: dict[str, Any] = {"event_id": f"e{n}", "occurred_at": occurred.isoformat()}
    fields |= {"inputs": [f"LOT-{lot}"]} if n % 4 == 0 else {}
    fields |= {998: {"expected_version": 99}, 999: {"corrects": "none"}}.get(n % 1000, {})
    entity = "TRUCK" if n % 100 == 97 else f"PALLET-{n // 4:07}"
    return event(
        entity, ["packed", "shipped", "checked", "received"][n % 4], {"lot": lot}, **fields
    )


def load(server: Server, start: int, end: int) -> None:
    def send(first: int) -> None:
        server.send(*map(numbered, range(first, min(end, first + BULK_EVENTS))))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(start, end, BULK_EVENTS)))
    deadline = time.monotonic() + 1800
    while server.request("GET", "/api/ledger/chains/default/events?limit=1").status != 200:
        assert time.monotonic() < deadline, "the search index did not catch up"


def measure(server: Server, events: int) -> dict[str, float]:
    """Returns each page's median time in milliseconds, over samples from the whole chain."""
    times: dict[str, list[float]] = {}
    for sample in range(SAMPLES):
        n = events * sample // SAMPLES // 20 * 20
        block = server.api("GET", f"default/events/e{n}")["block"]
        for name, path in {
            "overview": "",
            "all events": "search",
            "search by lot": f"search?q=lot%3D{n // 20:07}",
            "search by type": "search?event_type=shipped",
            "CSV of a lot": f"search.csv?details.lot={n // 20:07}",
            "bundle of a lot": f"search.bundle?details.lot={n // 20:07}",
            "entity": f"entity?id=PALLET-{n // 4:07}",
            "busy entity": "entity?id=TRUCK",
            "event": f"event?id=e{n}",
            "block": f"block?id={block}",
            "API": "api",
        }.items():
            began = time.perf_counter()
            response = server.request("GET", f"/chains/default/{path}")
            times.setdefault(name, []).append(1000 * (time.perf_counter() - began))
            assert response.status == 200 and 'class="notice problem">' not in response.text, path
    return {name: statistics.median(samples) for name, samples in times.items()}


def main(events: int) -> None:
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory)) as server:
        load(server, 0, events // 10)
        small = measure(server, events // 10)
        load(server, events // 10, events)
        full = measure(server, events)
    print(f"{'events':16}{events // 10:>13,}{events:>13,}  growth")
    for name, before in small.items():
        print(f"{name:16}{before:10.2f} ms{full[name]:10.2f} ms{full[name] / before:7.2f}x")
    if any(full[name] > 2 * before for name, before in small.items()):
        sys.exit("A page's time has more than doubled.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
