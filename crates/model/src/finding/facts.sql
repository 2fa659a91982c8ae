SELECT json_agg(json_build_object(
    'schema', nspname, 'name', relname, 'quoted', format('%I.%I', nspname, relname),
    'is_partition', relispartition, 'rows', reltuples, 'changed_rows', pg_stat_get_mod_since_analyze(c.oid),
    'columns', ARRAY(
        SELECT json_build_object('name', quote_ident(a.attname), 'type', format_type(atttypid, NULL),
            'is_sortable', (SELECT typcategory IN ('B', 'D', 'E', 'I', 'N', 'R', 'S', 'T', 'V') OR typname IN ('bytea', 'jsonb', 'uuid')
                            FROM pg_type WHERE oid = atttypid), 'n_distinct',
            (SELECT max(n_distinct) FROM pg_stats s WHERE (schemaname, tablename, s.attname) = (nspname, relname, a.attname)))
        FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'indexes', ARRAY(
        SELECT json_build_object('name', indexrelid::regclass, 'is_valid', indisvalid, 'is_partial', indpred IS NOT NULL,
            'keys', ARRAY(SELECT pg_get_indexdef(indexrelid, place, false) FROM generate_series(1, indnkeyatts) place))
        FROM pg_index WHERE indrelid = c.oid),
    'statistics', ARRAY(SELECT pg_get_statisticsobjdef_columns(oid) FROM pg_statistic_ext WHERE stxrelid = c.oid),
    'policies', ARRAY(
        SELECT json_build_array(quote_ident(polname), pg_get_expr(polqual, polrelid))
        FROM pg_policy WHERE polrelid IN (c.oid, pg_partition_root(c.oid)) AND polqual IS NOT NULL)))::text
FROM json_array_elements($1::text::json) wanted
JOIN pg_namespace n ON nspname = (wanted ->> 0)::name
JOIN pg_class c ON relnamespace = n.oid AND relname = (wanted ->> 1)::name
