-- The views for analysts. Their columns are a public interface, to which a release may only append.
-- Neither text nor jsonb can hold U+0000, so it is shown as U+001A, as in the view entity_state.
-- Each escaped backslash is respelt first, so that it cannot be taken for the start of an escape.
CREATE OR REPLACE FUNCTION history_text(value bytea) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT convert_from(decode(
        replace(replace(encode(value, 'escape'), E'\\\\', E'\\134'), E'\\000', E'\\032'), 'escape'), 'UTF8')
$$;

CREATE OR REPLACE FUNCTION history_jsonb(value bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN replace(replace(convert_from(value, 'UTF8'), E'\\\\', E'\\u005c'), E'\\u0000', E'\\u001a')::jsonb;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

-- PostgreSQL has no time before 4713 BC, and release 0.1.0 accepted earlier ones.
CREATE OR REPLACE FUNCTION history_time(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN micros > -210000000000000000
        THEN to_timestamp(micros / 1000000) + micros % 1000000 * interval '1 microsecond' END
$$;

CREATE OR REPLACE VIEW event_history AS
SELECT sequence, block, index, group_index,
    history_text(coalesce(event_id, tx_id)) AS event_id,
    history_text(tx_id) AS transaction_id,
    history_text(entity) AS entity_id,
    history_text(event_type) AS event_type,
    CASE status WHEN 1 THEN 'committed' WHEN 3 THEN 'conflict' ELSE 'invalid' END AS status,
    version,
    history_text(submitted_by) AS submitted_by,
    history_text(organisation) AS organisation,
    history_time(occurred_at) AS occurred_at,
    history_time(recorded_at) AS recorded_at,
    history_jsonb(body) -> 'details' AS details,
    history_jsonb(body) AS event,
    history_text(body) AS event_text,
    (SELECT history_text(coalesce(original.event_id, original.tx_id))
        FROM history_events original WHERE original.sequence = this.corrects) AS corrects,
    is_void,
    (SELECT history_text(coalesce(later.event_id, later.tx_id))
        FROM history_events later WHERE later.corrects = this.sequence) AS corrected_by,
    status = 1 AND NOT is_void
        AND NOT EXISTS (SELECT FROM history_events later WHERE later.corrects = this.sequence) AS is_standing,
    coalesce(place, sequence) AS place,
    -- The search for the field's name saves parsing the events that do not have it.
    CASE WHEN position('"inputs":['::bytea IN body) > 0 THEN history_jsonb(body) -> 'inputs' END AS inputs
FROM history_events this;

CREATE OR REPLACE VIEW entity_details AS
SELECT entity_id, coalesce(details, '{}') AS details, types
FROM (
    SELECT entity_id, jsonb_object_agg(event_type, events) AS types
    FROM (SELECT entity_id, event_type, count(*) AS events FROM event_history WHERE is_standing GROUP BY 1, 2) counted
    GROUP BY 1
) typed LEFT JOIN (
    SELECT entity_id, jsonb_object_agg(key, value) FILTER (WHERE value <> 'null') AS details
    FROM (
        SELECT DISTINCT ON (entity_id, key) entity_id, key, value
        FROM event_history, jsonb_each(details) WHERE is_standing ORDER BY entity_id, key, place DESC
    ) latest
    GROUP BY 1
) merged USING (entity_id);

CREATE OR REPLACE VIEW entity_links AS
SELECT DISTINCT input_id, entity_id, event_id, event_type, sequence
FROM event_history, jsonb_array_elements_text(inputs) input_id
WHERE is_standing AND input_id <> entity_id;

CREATE OR REPLACE VIEW event_history_height AS
SELECT (document::jsonb ->> 'height')::bigint AS indexed_height FROM history_position;
