-- Creates empty tables. The old ones are renamed here, and dropped only once the views have been
-- pointed at the new ones, so that the views keep their grants and whatever depends on them.
-- Readers and writers lock history_position first, and so does this.
ALTER TABLE IF EXISTS history_position RENAME TO history_position_old;
ALTER TABLE IF EXISTS history_events RENAME TO history_events_old;
ALTER TABLE IF EXISTS history_terms RENAME TO history_terms_old;

CREATE TABLE history_position (
    sole boolean PRIMARY KEY DEFAULT true CHECK (sole),
    document text NOT NULL
);
-- Texts are bytea, because text cannot hold U+0000. Times are microseconds since 1970.
CREATE TABLE history_events (
    sequence bigint PRIMARY KEY,
    block bigint NOT NULL,
    occurred_at bigint NOT NULL,
    recorded_at bigint NOT NULL,
    version bigint,
    index integer NOT NULL,
    group_index integer NOT NULL,
    status integer NOT NULL,
    tx_id bytea NOT NULL,
    -- NULL if the event has its transaction's id.
    event_id bytea,
    entity bytea NOT NULL,
    event_type bytea NOT NULL,
    submitted_by bytea,
    organisation bytea,
    -- For a committed correction, the events that it replaces and that opened its place.
    corrects bigint,
    place bigint,
    is_void boolean NOT NULL,
    body bytea NOT NULL
);
-- The query service finds the transaction of an event in an atomic group through this index.
CREATE INDEX ON history_events (event_id) WHERE event_id IS NOT NULL;
-- The view event_history finds an event's correction through this index.
CREATE INDEX ON history_events (corrects) WHERE corrects IS NOT NULL;
CREATE TABLE history_terms (key bytea PRIMARY KEY, value bytea NOT NULL);
