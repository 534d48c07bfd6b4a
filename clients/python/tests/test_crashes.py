"""The sync and async clients send and follow 10,000 events while the server is killed twice."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from support import BlockingAsyncClient, Server, until

from selvage import Client, Event

SENDERS, EVENTS_EACH, LOT = 4, 2500, 250
# The followers trigger the kills, so the senders must not get far ahead of them.
LEAD_MAX = 2000
KINDS = [Client, BlockingAsyncClient]


def test_each_event_arrives_exactly_once_through_two_kills(tmp_path):
    sent = [[] for _ in range(SENDERS)]
    followed = [[] for _ in KINDS]

    def send(sender):
        with closing(KINDS[sender % 2](server.url)) as client:
            for first in range(0, EVENTS_EACH, LOT):
                until(lambda: sum(map(len, sent)) < min(map(len, followed)) + LEAD_MAX)
                lot = [Event(f"s{sender}", "counted", {"n": first + n}) for n in range(LOT)]
                # Both ways of sending are in use, and half of the senders do not wait for blocks.
                wait = "committed" if sender < 2 else None
                outcomes = [client.send(lot[0], wait=wait), *client.send_many(lot[1:], wait=wait)]
                sent[sender] += [outcome.event_id for outcome in outcomes]

    def follow(kind, events):
        with closing(kind(server.url)) as client:
            for event in client.follow(entity_prefix="s"):
                if event.event_type == "last":
                    return
                events.append(event)

    with ThreadPoolExecutor(SENDERS + len(KINDS)) as pool, Server(tmp_path) as server:
        followers = [pool.submit(follow, *pair) for pair in zip(KINDS, followed, strict=True)]
        senders = [pool.submit(send, sender) for sender in range(SENDERS)]
        for count in 1000, 4000:
            until(lambda count=count: min(map(len, followed)) >= count)
            server.kill()
            assert sum(map(len, sent)) < SENDERS * EVENTS_EACH, "the kill came too late"
            server.start()
        for sender in senders:
            sender.result(timeout=120)
        with Client(server.url) as client:
            client.send(Event("stop", "last"))
            versions = [client.state(f"s{sender}").version for sender in range(SENDERS)]
        for follower in followers:
            follower.result(timeout=120)

    assert versions == [EVENTS_EACH - 1] * SENDERS
    for events in followed:
        assert len(events) == 10_000 and {event.status for event in events} == {"committed"}
        for sender, ids in enumerate(sent):
            own = [(it.details["n"], it.event_id) for it in events if it.entity_id == f"s{sender}"]
            assert own == list(enumerate(ids))
