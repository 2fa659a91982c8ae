\echo Use "CREATE EXTENSION cvmtune" to load this file. \quit

CREATE SCHEMA cvmtune;
GRANT USAGE ON SCHEMA cvmtune TO PUBLIC;

-- PARALLEL RESTRICTED: without preloading, only the session's own process holds the parameters.
CREATE FUNCTION cvmtune._parameters()
RETURNS TABLE (name text, value float8, unit text, source text)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 5
AS 'MODULE_PATHNAME', 'cvmtune_parameters_wrapper';

CREATE FUNCTION cvmtune._status()
RETURNS TABLE (state text, reason text, age interval)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1
AS 'MODULE_PATHNAME', 'cvmtune_status_wrapper';

CREATE VIEW cvmtune.parameters AS SELECT * FROM cvmtune._parameters();
COMMENT ON VIEW cvmtune.parameters IS 'The cost parameters in force; empty in state none';

CREATE VIEW cvmtune.status AS SELECT * FROM cvmtune._status();
COMMENT ON VIEW cvmtune.status IS 'Whether the parameters are live, holding or none, and why';

GRANT SELECT ON cvmtune.parameters, cvmtune.status TO PUBLIC;
