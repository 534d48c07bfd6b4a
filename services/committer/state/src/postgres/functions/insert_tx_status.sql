-- Stores every status, or none and returns the ids that are taken.
CREATE FUNCTION insert_tx_status(bytea[], integer[], bytea[]) RETURNS bytea[]
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tx_status (tx_id, status, height) SELECT * FROM unnest($1, $2, $3);
    RETURN ARRAY[]::bytea[];
EXCEPTION WHEN unique_violation THEN
    RETURN ARRAY(SELECT tx_id FROM tx_status WHERE tx_id = ANY ($1));
END
$$
