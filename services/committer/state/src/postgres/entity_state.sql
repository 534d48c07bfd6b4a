-- jsonb rejects \u0000 and exponents beyond its range, and one such event must not make queries
-- over all the others fail. \u0000 is replaced with an ASCII character, which every database
-- encoding has.
CREATE OR REPLACE FUNCTION selvage_jsonb(value bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN replace(replace(convert_from(value, 'UTF8'), E'\\\\', E'\\u005c'), E'\\u0000', E'\\u001a')::jsonb;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE VIEW entity_state AS
SELECT event ->> 'entity_id' AS entity_id, version, event ->> 'event_type' AS event_type,
    event ->> 'event_id' AS event_id,
    CASE jsonb_typeof(event -> 'timestamp') WHEN 'number' THEN to_timestamp((event ->> 'timestamp')::float8) END AS recorded_at,
    event -> 'details' AS details, event, key
FROM ns_events, selvage_jsonb(value) AS event;
