-- The connection's login, the roles that $1 names, those whose names look like the ones that we
-- advise, and all that any of these is a member of.
WITH RECURSIVE wanted (oid) AS (
    SELECT oid FROM pg_roles WHERE rolname = session_user OR rolname::text = ANY ($1) OR rolname ~ '_replay[0-9]*$'
    UNION SELECT roleid FROM wanted JOIN pg_auth_members ON member = wanted.oid
), here (oid) AS (
    SELECT 0::oid UNION ALL SELECT oid FROM pg_database WHERE datname = current_database()
)
SELECT rolname::text, json_build_object(
    'attributes', array_remove(ARRAY[
        CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolcreatedb THEN 'CREATEDB' END,
        CASE WHEN rolreplication THEN 'REPLICATION' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END], NULL),
    'is_superuser', rolsuper,
    'can_log_in', rolcanlogin,
    -- What PostgreSQL's own roles have is not recorded.
    'has_own_rights', r.oid < 16384 OR EXISTS (
        SELECT FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND refobjid = r.oid AND dbid IN (TABLE here)),
    -- A grant has these two options from PostgreSQL 16.
    'memberships', ARRAY(
        SELECT json_build_object('role', pg_get_userbyid(roleid), 'is_admin', admin_option,
                                 'can_set', coalesce(to_jsonb(m) -> 'set_option', 'true'),
                                 'inherits', coalesce(to_jsonb(m) -> 'inherit_option', to_jsonb(rolinherit)))
        FROM pg_auth_members m WHERE member = r.oid ORDER BY roleid),
    -- The database's own value wins.
    'audits', ARRAY(
        SELECT json_build_object('name', name, 'value', value, 'is_in_force', lower(setting) IN (lower(value), 'all'))
        FROM (SELECT DISTINCT ON (name) name, setting, substr(pair, length(name) + 2) AS value
              FROM pg_db_role_setting, unnest(setconfig) pair JOIN pg_settings ON lower(name) = lower(split_part(pair, '=', 1))
              WHERE setrole = r.oid AND setdatabase IN (TABLE here) AND name ~* 'audit.*[.]'
              ORDER BY name, setdatabase DESC) own
        WHERE lower(value) NOT IN ('', 'none', 'off')))::text
FROM wanted JOIN pg_roles r USING (oid)
