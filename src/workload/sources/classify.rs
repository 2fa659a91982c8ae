//! Which statements may run.

use squawk_lexer::TokenKind;

use super::tokens::words;

/// How the names begin of functions whose effects a read-only transaction neither stops nor undoes.
const ACTING_FUNCTIONS: [&str; 22] = [
    "dblink",
    "lo_export",
    "pg_advisory_",
    "pg_backup_",
    "pg_buffercache_evict",
    "pg_cancel_backend",
    "pg_copy_",
    "pg_create_",
    "pg_drop_",
    "pg_file_",
    "pg_log_",
    "pg_logical_",
    "pg_promote",
    "pg_reload_conf",
    "pg_replication_",
    "pg_rotate_logfile",
    "pg_stat_reset",
    "pg_stat_statements_reset",
    "pg_switch_wal",
    "pg_terminate_backend",
    "pg_try_advisory_",
    "pg_wal_replay_",
];

/// Why it is not a query that may run, if it is not. The server refuses the writes that pass here.
pub fn refusal(sql: &str) -> Option<String> {
    let first = words(sql).next()?;
    let command: String = first
        .text
        .chars()
        .take(20)
        .collect::<String>()
        .to_uppercase();
    match command.as_str() {
        "SELECT" | "WITH" | "VALUES" | "TABLE" | "(" => acting_call(sql),
        "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "TRUNCATE" | "CREATE" | "ALTER" | "DROP" => {
            Some(format!("{command} writes, and only reads are run"))
        }
        "BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT" | "RELEASE" => {
            Some(format!(
                "{command} is left out: each query gets a read-only transaction of its own"
            ))
        }
        _ if command.contains(char::is_whitespace) && first.kind == TokenKind::Ident => Some(
            "it has a no-break or other special space, which SQL takes for a letter; use plain spaces".into(),
        ),
        _ if first.kind == TokenKind::Ident => Some(format!(
            "{command} does not begin a query, as SELECT, WITH, VALUES and TABLE do"
        )),
        _ => Some("it is not SQL, or a quote or a comment is left open".into()),
    }
}

fn acting_call(sql: &str) -> Option<String> {
    let mut previous = String::new();
    for word in words(sql) {
        if word.is("(") && previous == "set_config" {
            return Some("it calls set_config(), so the queries after it run without that setting; write it as SET".into());
        }
        if word.is("(")
            && ACTING_FUNCTIONS
                .iter()
                .any(|start| previous.starts_with(start))
        {
            return Some(format!(
                "it calls {previous}(), which acts even in a read-only transaction"
            ));
        }
        if word.is(".") && previous == "cvmtune" {
            return Some("it uses cvmtune's own schema".into());
        }
        previous = word.name();
    }
    None
}
