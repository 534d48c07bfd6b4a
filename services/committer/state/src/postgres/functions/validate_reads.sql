-- Returns the positions, from 1, of the keys that have another version. NULL stands for absent.
CREATE FUNCTION {name}(bytea[], bigint[]) RETURNS integer[]
LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT given.place::integer
        FROM unnest($1, $2) WITH ORDINALITY given (key, version, place)
        LEFT JOIN {table} stored USING (key)
        WHERE stored.version IS DISTINCT FROM given.version
        ORDER BY given.place
    )
$$
