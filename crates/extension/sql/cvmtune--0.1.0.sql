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

CREATE FUNCTION cvmtune._bands()
RETURNS TABLE (dbid oid, userid oid, queryid int8, verdict text, candidate text, pinned bool, reason text,
               stock_cost float8, runs int8, trials int8, stock_ms float8, candidate_ms float8,
               saved_ms float8, lost_ms float8, decided_at_us int8, last_used_us int8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 100
AS 'MODULE_PATHNAME', 'cvmtune_bands_wrapper';

CREATE VIEW cvmtune.bands AS
SELECT dbid, userid, queryid, verdict, candidate, pinned, reason, stock_cost, runs, trials, stock_ms, candidate_ms,
       saved_ms, lost_ms, pg_catalog.to_timestamp(decided_at_us::float8 / 1e6) AS decided_at,
       pg_catalog.to_timestamp(last_used_us::float8 / 1e6) AS last_used
FROM cvmtune._bands();
COMMENT ON VIEW cvmtune.bands IS 'The guard''s verdict on each band of like runs of a statement';

CREATE VIEW cvmtune.queries AS
SELECT DISTINCT ON (dbid, userid, queryid)
       dbid, userid, queryid, verdict, candidate, pinned, reason, stock_cost,
       (pg_catalog.sum(runs) OVER statement)::int8 AS runs, (pg_catalog.sum(trials) OVER statement)::int8 AS trials,
       stock_ms, candidate_ms,
       pg_catalog.sum(saved_ms) OVER statement AS saved_ms, pg_catalog.sum(lost_ms) OVER statement AS lost_ms,
       decided_at, last_used, pg_catalog.count(*) OVER statement AS bands
FROM cvmtune.bands WINDOW statement AS (PARTITION BY dbid, userid, queryid)
ORDER BY dbid, userid, queryid, last_used DESC;
COMMENT ON VIEW cvmtune.queries IS 'The guard''s verdict on each statement, for the band that it used last';

CREATE FUNCTION cvmtune._guard()
RETURNS TABLE (observed int8, learning int8, waiting int8, trying int8, stock int8, adopted int8, pinned int8,
               trials_running int8, trials int8, evictions int8, saved_seconds float8, lost_seconds float8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1
AS 'MODULE_PATHNAME', 'cvmtune_guard_wrapper';

CREATE VIEW cvmtune.guard AS SELECT * FROM cvmtune._guard();
COMMENT ON VIEW cvmtune.guard IS 'The guard''s totals since the server started';

GRANT SELECT ON cvmtune.bands, cvmtune.guard, cvmtune.queries TO PUBLIC;

CREATE FUNCTION cvmtune.pin(queryid int8, plan text DEFAULT 'current', role regrole DEFAULT NULL) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_pin_wrapper';
COMMENT ON FUNCTION cvmtune.pin IS 'Freezes a statement on its current plan, or on stock''s';

CREATE FUNCTION cvmtune.unpin(queryid int8, role regrole DEFAULT NULL) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_unpin_wrapper';
COMMENT ON FUNCTION cvmtune.unpin IS 'Hands a pinned statement back to the guard';

CREATE FUNCTION cvmtune.reset(queryid int8 DEFAULT NULL, role regrole DEFAULT NULL) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_reset_wrapper';
COMMENT ON FUNCTION cvmtune.reset IS 'Forgets the verdicts and pins of one statement, of one role, or all';

CREATE FUNCTION cvmtune.export_verdicts() RETURNS jsonb
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_export_wrapper';
COMMENT ON FUNCTION cvmtune.export_verdicts IS 'Every settled verdict, for cvmtune.import_verdicts';

CREATE FUNCTION cvmtune.import_verdicts(verdicts jsonb) RETURNS int8
LANGUAGE c STRICT VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_import_wrapper';
COMMENT ON FUNCTION cvmtune.import_verdicts IS 'Adds exported verdicts, on a standby too';

CREATE FUNCTION cvmtune.last_plan() RETURNS jsonb
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_last_plan_wrapper';
COMMENT ON FUNCTION cvmtune.last_plan IS 'This session''s last plan under always, for cvmtune.adopt';

CREATE FUNCTION cvmtune.adopt(plan jsonb, stock_ms float8, candidate_ms float8,
                              role regrole DEFAULT pg_catalog.quote_ident(current_user)::regrole) RETURNS bool
LANGUAGE c STRICT VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_adopt_wrapper';
COMMENT ON FUNCTION cvmtune.adopt IS 'Hands the guard a plan that was timed elsewhere';

REVOKE ALL ON FUNCTION cvmtune.pin, cvmtune.unpin, cvmtune.reset, cvmtune.export_verdicts, cvmtune.import_verdicts,
    cvmtune.adopt FROM PUBLIC;
