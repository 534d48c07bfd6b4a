"""Calls a server through HieraChain's own SDK, as published.

Usage: python sdk.py URL API_KEY
"""

import asyncio
import sys
import time

from hierachain.sdk.client import (
    HieraChainAsyncClient,
    HieraChainClient,
    HieraChainClientConfig,
)

DETAILS = {"q": 100, "w": 1.5777777777770001, "big": 10**30 + 1, "s": "A&B <é> {{x}}"}


def synchronous(client):
    assert client.health_check()
    status = client.get_node_status()
    assert (status.status, status.chains_active) == ("active", 1), status

    body = {"entity_id": "P-1", "event_type": "made", "details": DETAILS}
    result = client.submit_event("default", body)
    assert result.message == "Event added to chain 'default'", result
    while not (trace := client.trace_entity("P-1", "default")).events:
        time.sleep(0.05)
    assert trace.chains == ["default"], trace
    assert [event["event_id"] for event in trace.events] == [result.event_id], trace
    assert client.trace_entity("nobody").events == []

    block = client.get_block("default", 2)
    assert block["events"][0]["details"] == DETAILS, block
    assert client.get_block("default", block["hash"]) == block
    assert client.get_block("default", 2, resolve_cid=True) == block

    stats = client.get_chain_stats("default")
    assert (stats.total_blocks, stats.total_events, stats.proof_count) == (3, 3, None)
    assert client.get_chain_stats("main_chain").registered_sub_chains == 1

    proof = client.submit_proof("default")
    assert (proof["success"], proof["proof_id"]) == (True, "default_3"), proof
    anchor = client.get_block("main_chain", 2)["events"][0]
    assert anchor["details"]["proof_hash"] == block["hash"], anchor
    assert client.submit_proof("default") == proof
    assert client.get_chain_stats("main_chain").proof_count == 1


async def asynchronous(config):
    async with HieraChainAsyncClient(config) as client:
        body = {"entity_id": "P-2", "event_type": "made", "event_id": "mine"}
        assert (await client.submit_event("default", body)).event_id == "mine"
        assert (await client.get_chain_stats("default")).chain_name == "default"


def main(url, api_key):
    config = HieraChainClientConfig(url, timeout=120, max_retries=0, api_key=api_key)
    with HieraChainClient(config) as client:
        synchronous(client)
    asyncio.run(asynchronous(config))
    print("the SDK works")


if __name__ == "__main__":
    main(*sys.argv[1:])
