CREATE FUNCTION selvage_refuse_restore() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a dump cannot be loaded into %, which Selvage has already set up', TG_TABLE_NAME
    USING HINT = 'Restore into an empty database, or let Selvage rebuild this one from its ledger.';
END $$
