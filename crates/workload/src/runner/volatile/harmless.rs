//! Lists the volatile functions that a replay may call.

/// These built-in functions only sleep, or read a clock, a random source or the server's state.
const BUILT_IN: [&str; 33] = [
    "array_sample",
    "array_shuffle",
    "clock_timestamp",
    "current_query",
    "gen_random_uuid",
    "pg_blocking_pids",
    "pg_current_wal_flush_lsn",
    "pg_current_wal_insert_lsn",
    "pg_current_wal_lsn",
    "pg_database_size",
    "pg_indexes_size",
    "pg_is_in_recovery",
    "pg_is_wal_replay_paused",
    "pg_last_wal_receive_lsn",
    "pg_last_wal_replay_lsn",
    "pg_last_xact_replay_timestamp",
    "pg_lock_status",
    "pg_partition_ancestors",
    "pg_partition_tree",
    "pg_prepared_xact",
    "pg_relation_size",
    "pg_sequence_last_value",
    "pg_sleep",
    "pg_sleep_for",
    "pg_sleep_until",
    "pg_table_size",
    "pg_tablespace_size",
    "pg_total_relation_size",
    "random",
    "random_normal",
    "timeofday",
    "uuidv4",
    "uuidv7",
];
/// These extensions' functions are volatile only because they draw random numbers.
const LIBRARIES: [&str; 2] = ["$libdir/pgcrypto", "$libdir/uuid-ossp"];

/// `allowed` holds the user's patterns: `name`, `schema.name` or `schema.*`.
pub fn is_harmless(schema: &str, name: &str, library: Option<&str>, allowed: &[String]) -> bool {
    let spellings = [
        name.into(),
        format!("{schema}.{name}"),
        format!("{schema}.*"),
    ];
    let is_allowed = |pattern: &String| {
        let pattern = pattern.trim().trim_end_matches("()");
        (spellings.iter()).any(|spelling| spelling.eq_ignore_ascii_case(pattern))
    };
    schema == "pg_catalog" && BUILT_IN.contains(&name)
        || library.is_some_and(|library| LIBRARIES.contains(&library))
        || allowed.iter().any(is_allowed)
}
