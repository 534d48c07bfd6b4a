-- Creates every key, or none and returns the keys that exist.
CREATE FUNCTION {name}(bytea[], bytea[]) RETURNS bytea[]
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {table} (key, value) SELECT * FROM unnest($1, $2);
    RETURN ARRAY[]::bytea[];
EXCEPTION WHEN unique_violation THEN
    RETURN ARRAY(SELECT key FROM {table} WHERE key = ANY ($1));
END
$$
