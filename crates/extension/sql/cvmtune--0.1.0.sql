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

CREATE FUNCTION cvmtune._counters()
RETURNS TABLE (name text, session int8, server int8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 7
AS 'MODULE_PATHNAME', 'cvmtune_counters_wrapper';

CREATE FUNCTION cvmtune._units()
RETURNS TABLE (name text, measured float8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 5
AS 'MODULE_PATHNAME', 'cvmtune_units_wrapper';

CREATE VIEW cvmtune.cost_units AS
SELECT name, measured * CASE name WHEN 'effective_cache_size' THEN 1
                        ELSE pg_catalog.current_setting('cpu_tuple_cost')::float8 END AS value
FROM cvmtune._units();
COMMENT ON VIEW cvmtune.cost_units IS 'The measured cost settings that calibrated plans are made with';

CREATE FUNCTION cvmtune.explain(query text)
RETURNS TABLE (plan text, node int4, depth int4, operation text,
               startup_cost float8, total_cost float8, rows float8,
               working_set float8, overflow float8, datamovecost float8,
               accesses float8, access_overflow float8, rmptcost float8, note text)
LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE ROWS 20
AS 'MODULE_PATHNAME', 'cvmtune_explain_wrapper';
COMMENT ON FUNCTION cvmtune.explain IS 'The stock and the calibrated plan of a query, with each node''s penalties';

CREATE VIEW cvmtune.counters AS SELECT * FROM cvmtune._counters();
COMMENT ON VIEW cvmtune.counters IS 'What cvmtune has done in planning, in this session and since the server started';

CREATE VIEW cvmtune.parameters AS SELECT * FROM cvmtune._parameters();
COMMENT ON VIEW cvmtune.parameters IS 'The cost parameters in force; empty in state none';

CREATE VIEW cvmtune.status AS SELECT * FROM cvmtune._status();
COMMENT ON VIEW cvmtune.status IS 'Whether the parameters are live, holding or none, and why';

GRANT SELECT ON cvmtune.cost_units, cvmtune.counters, cvmtune.parameters, cvmtune.status TO PUBLIC;
