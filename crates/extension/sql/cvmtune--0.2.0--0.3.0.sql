\echo Use "ALTER EXTENSION cvmtune UPDATE" to load this file. \quit

DROP VIEW cvmtune.queries;

-- The two views are replaced and not dropped, so that their grants and the views on them stay.
ALTER FUNCTION cvmtune._statements RENAME TO _former_statements;
CREATE FUNCTION cvmtune._statements()
RETURNS TABLE (dbid oid, userid oid, queryid int8, query text, verdict text, reason text,
               calls int8, total_ms float8, before_ms float8, after_ms float8, saved_ms float8, replay_ms float8,
               stock_ms float8, winner_ms float8, settings text, winners int8,
               stock_plan text, winning_plan text, finding text,
               queryids int8[], pinned bool, candidate text, bands int8, trials int8, searching bool,
               decided_at_us int8, last_used_us int8, queue_place int8, queue_ms float8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 100
AS 'MODULE_PATHNAME', 'cvmtune_statements_wrapper';

CREATE OR REPLACE VIEW cvmtune.statements AS
SELECT dbid, userid, queryid, query, verdict, reason, calls, total_ms, before_ms, after_ms, saved_ms, replay_ms,
       stock_ms, winner_ms, settings, winners, stock_plan, winning_plan, finding,
       queryids, pinned, candidate, bands, trials, searching,
       pg_catalog.to_timestamp(decided_at_us::float8 / 1e6) AS decided_at,
       pg_catalog.to_timestamp(last_used_us::float8 / 1e6) AS last_used,
       queue_place, queue_ms
FROM cvmtune._statements();
COMMENT ON VIEW cvmtune.statements IS 'The statements that the guard knows, and what their replays found';
DROP FUNCTION cvmtune._former_statements;

ALTER FUNCTION cvmtune._guard RENAME TO _former_guard;
CREATE FUNCTION cvmtune._guard()
RETURNS TABLE (observed int8, learning int8, waiting int8, trying int8, stock int8, adopted int8, pinned int8,
               trials_running int8, trials int8, evictions int8, saved_seconds float8, lost_seconds float8,
               recommended int8, skipped int8, lost_winners int8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1
AS 'MODULE_PATHNAME', 'cvmtune_guard_wrapper';
CREATE OR REPLACE VIEW cvmtune.guard AS SELECT * FROM cvmtune._guard();
DROP FUNCTION cvmtune._former_guard;

CREATE FUNCTION cvmtune._history()
RETURNS TABLE (dbid oid, userid oid, queryid int8, at_us int8, event text, cause text, stock_cost float8,
               settings text, stock_ms float8, winner_ms float8)
LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 100
AS 'MODULE_PATHNAME', 'cvmtune_history_wrapper';

CREATE VIEW cvmtune.history AS
SELECT dbid, userid, queryid, pg_catalog.to_timestamp(at_us::float8 / 1e6) AS happened_at, event, cause, stock_cost,
       settings, stock_ms, winner_ms
FROM cvmtune._history();
COMMENT ON VIEW cvmtune.history IS 'Each change to a statement''s verdicts, with its cause and the times that decided it';
GRANT SELECT ON cvmtune.history TO PUBLIC;

CREATE FUNCTION cvmtune.search(queryid int8, role regrole DEFAULT NULL) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_search_wrapper';
COMMENT ON FUNCTION cvmtune.search IS 'Has the worker search a statement''s plans now';

CREATE FUNCTION cvmtune.apply(queryid int8, role regrole DEFAULT NULL,
                              to_role regrole DEFAULT NULL, to_queryid int8 DEFAULT NULL) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_apply_wrapper';
COMMENT ON FUNCTION cvmtune.apply IS 'Lets those of a statement''s winners run that are safe, for as long as they are';

CREATE FUNCTION cvmtune._prove(request jsonb) RETURNS int8
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_prove_wrapper';
COMMENT ON FUNCTION cvmtune._prove IS 'Has the worker prove cost settings, for cvmtune settings apply and the feed';

CREATE FUNCTION cvmtune._protect(proof int8) RETURNS bool
LANGUAGE c VOLATILE STRICT AS 'MODULE_PATHNAME', 'cvmtune_protect_wrapper';
COMMENT ON FUNCTION cvmtune._protect IS 'Lets the statements that would lose by proved cost settings keep their plans';

CREATE FUNCTION cvmtune._proof() RETURNS jsonb
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'cvmtune_proof_wrapper';
COMMENT ON FUNCTION cvmtune._proof IS 'How far the proof of cost settings has come, for cvmtune settings show';

REVOKE ALL ON FUNCTION cvmtune.search, cvmtune.apply, cvmtune._prove, cvmtune._protect, cvmtune._proof FROM PUBLIC;
GRANT EXECUTE ON FUNCTION cvmtune._proof TO pg_read_all_stats;

DROP FUNCTION cvmtune.adopt, cvmtune.last_plan;
