-- Sets each key's value and version, whatever they were.
CREATE FUNCTION {name}(bytea[], bytea[], bigint[]) RETURNS void
LANGUAGE sql AS $$
    UPDATE {table} stored SET value = given.value, version = given.version
    FROM unnest($1, $2, $3) given (key, value, version)
    WHERE stored.key = given.key
$$
