-- The functions, relations and domains that one piece of SQL or one stored expression refers to.
--   $1 its identifiers, $2 its operators, $3 the schemas on its search_path or NULL for any,
--   $4 object ids that it holds, $5 whether it runs with the connected role's rights.
WITH RECURSIVE identifiers AS (
    -- A qualifier that is no schema is a table's alias, and the name after it can still be a call.
    SELECT id.*, space.oid AS namespace, qualifier IS NOT NULL AND qualifier <> nspname AS is_field
    FROM jsonb_to_recordset($1::jsonb) AS id (qualifier name, name name, arguments int, is_cast bool,
                                             may_be_type bool, may_be_of_scalar bool)
    JOIN pg_namespace space ON nspname = qualifier OR coalesce(nspname = ANY ($3), true)
), relations AS (
    SELECT class.oid FROM identifiers JOIN pg_class class ON (relname, relnamespace) = (name, namespace) WHERE NOT is_field
    UNION SELECT unnest($4)
), called AS (
    SELECT proc.oid FROM identifiers JOIN pg_proc proc ON (proname, pronamespace) = (name, namespace)
    WHERE 'internal'::regtype::oid <> ALL (proargtypes) AND prorettype <> ALL ('{trigger,event_trigger}'::regtype[]::oid[])
      AND CASE WHEN is_field THEN arguments IS NULL AND pronargs - pronargdefaults <= 1
                    AND (may_be_of_scalar OR (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0]))
               -- An aggregate's ORDER BY, and a procedure's results, add to the count.
               WHEN prokind <> 'f' THEN arguments IS NOT NULL
               ELSE arguments >= pronargs - pronargdefaults AND (arguments <= pronargs OR provariadic <> 0) END
    UNION SELECT unnest($4)
), cast_to (oid) AS (
    -- The types that it can make a value of, and their parts. Only that runs a domain's checks.
    SELECT type.oid FROM identifiers JOIN pg_type type ON (typname, typnamespace) = (name, namespace)
    WHERE NOT is_field AND (is_cast OR may_be_type OR arguments = 1 OR EXISTS (SELECT FROM identifiers WHERE name ~ 'populate_record'))
    UNION SELECT unnest($4)
    UNION SELECT part FROM cast_to JOIN pg_type USING (oid), LATERAL (
        VALUES (typelem), (typbasetype)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) parts (part) WHERE part >= 16384
), types (oid) AS (
    -- Those of users and extensions that its values can have. Ids below 16384 are PostgreSQL's own.
    SELECT oid FROM (
        SELECT atttypid FROM relations JOIN pg_attribute ON attrelid = oid
        UNION SELECT reltype FROM relations JOIN pg_class USING (oid)
        UNION SELECT prorettype FROM called JOIN pg_proc USING (oid)
        UNION TABLE cast_to) found (oid) WHERE oid >= 16384
    UNION SELECT part FROM types JOIN pg_type USING (oid), LATERAL (
        VALUES (typelem), (typarray), (typbasetype)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) parts (part) WHERE part >= 16384
), functions (oid, means) AS (
    SELECT oid, NULL FROM called
    UNION ALL
    SELECT oprcode, 'the operator ' || oid::regoperator FROM pg_operator
    WHERE oid >= 16384 AND (oprleft < 16384 OR oprleft IN (TABLE types)) AND (oprright < 16384 OR oprright IN (TABLE types))
      -- IN, BETWEEN, LIKE, USING and sorting use operators without spelling them.
      AND ($1 <> '[]' AND oprname IN ('=', '<>', '<', '<=', '>', '>=', '~~', '~~*', '!~~', '!~~*', '~', '!~')
           OR EXISTS (SELECT FROM unnest($2) AS run WHERE strpos(run, oprname) > 0))
    UNION ALL
    SELECT castfunc, format('the cast from %s to %s', castsource::regtype, casttarget::regtype) FROM pg_cast
    WHERE oid >= 16384 AND $1 <> '[]'
      AND (castcontext <> 'e' OR casttarget IN (TABLE cast_to) OR EXISTS (SELECT FROM identifiers WHERE is_cast OR name = 'cast'))
      AND (castsource < 16384 OR castsource IN (TABLE types)) AND (casttarget < 16384 OR casttarget IN (TABLE types))
)
SELECT proc.oid, means, nspname::text AS schema, proname::text AS name, 'function' AS kind,
       -- These are STABLE, but they read whatever view or query a string names.
       provolatile = 'v' OR lanname IN ('internal', 'c')
           AND prosrc ~ '^((table|schema|database)_to_xml(_and_xmlschema)?$|crosstab|connectby|xpath_table)' AS is_volatile,
       probin AS library,
       CASE WHEN lanname IN ('sql', 'plpgsql') THEN prosrc END AS body,
       EXISTS (SELECT FROM unnest(proconfig) AS setting WHERE starts_with(setting, 'search_path=')) AS has_own_path,
       concat_ws(' ', prosqlbody, proargdefaults) AS trees,
       ARRAY(SELECT part FROM unnest(proargtypes::oid[] || prorettype) AS part WHERE part >= 16384
             UNION SELECT part FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn,
                 aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) AS part
             WHERE aggfnoid = proc.oid AND proc.oid >= 16384 AND part <> 0) AS parts
FROM functions JOIN pg_proc proc USING (oid)
JOIN pg_namespace space ON space.oid = pronamespace JOIN pg_language language ON language.oid = prolang
UNION ALL
SELECT class.oid, NULL, nspname, relname, CASE relkind WHEN 'v' THEN 'view' ELSE 'row security of' END,
       false, NULL, NULL, false,
       concat_ws(' ', (SELECT ev_action FROM pg_rewrite WHERE ev_class = class.oid AND ev_type = '1'),
                 (SELECT string_agg(polqual::text, ' ') FROM pg_policy WHERE polrelid = class.oid AND polcmd IN ('r', '*')
                  AND (NOT $5 OR EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))))),
       '{}'
FROM relations JOIN pg_class class USING (oid) JOIN pg_namespace space ON space.oid = relnamespace
WHERE relkind = 'v' OR relrowsecurity AND (NOT $5 OR row_security_active(class.oid))
UNION ALL
SELECT type.oid, NULL, nspname, typname, 'domain', false, NULL, NULL, false,
       coalesce((SELECT string_agg(conbin::text, ' ') FROM pg_constraint WHERE contypid = type.oid), ''), ARRAY[typbasetype]
FROM cast_to JOIN pg_type type USING (oid) JOIN pg_namespace space ON space.oid = typnamespace
WHERE typtype = 'd' AND type.oid >= 16384
