//! Why a statement is not replayed.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Writes,
    Volatile,
    TemporaryTable,
    ForeignTable,
    Distributed,
    TooLarge,
    OutOfMemory,
    Redefined,
    OtherPlan,
    Untyped,
    Unprintable,
    RoleRevoked,
    NeverFinished,
    /// With its SQLSTATE. The message is left out, as it may hold values.
    Failed([u8; 5]),
}

impl Obstacle {
    pub fn describe(self) -> String {
        let text = match self {
            Self::Writes => {
                "it writes without reading a table, or writes in a WITH clause, a rule or a function"
            }
            Self::Volatile => "it calls a volatile function",
            Self::TemporaryTable => "it reads a temporary table",
            Self::ForeignTable => "it reads a foreign table",
            Self::Distributed => "it has a distributed plan of Citus",
            Self::OutOfMemory => {
                "its replay needs more memory than cvmtune.replay_memory_limit allows"
            }
            Self::Redefined => "what it reads or calls is redefined after each sample",
            Self::OtherPlan => {
                "a replay does not get its clients' plan, as under plan hints or session_preload_libraries"
            }
            Self::TooLarge => "its text, values and settings take over 16 kB",
            Self::Untyped => "one of its values is a record without a named type",
            Self::Unprintable => "PostgreSQL cannot turn it or its values back into text",
            Self::RoleRevoked => "the user who ran it may no longer take its role",
            Self::NeverFinished => {
                "its replay could not connect, or was interrupted again and again"
            }
            Self::Failed(code) => {
                let code = String::from_utf8_lossy(&code);
                return format!("its replay failed with SQLSTATE {code}");
            }
        };
        text.into()
    }

    /// The finding for a statement of which not even a plan can be had.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Writes => {
                "Its time is probably in the writing. Look at the table's indexes, triggers and foreign keys, with EXPLAIN (ANALYZE) in a transaction that you roll back."
            }
            Self::TemporaryTable => {
                "Autovacuum never analyzes a temporary table, so have the application run ANALYZE on it after filling it."
            }
            Self::ForeignTable => {
                "Autovacuum never analyzes a foreign table, so run ANALYZE on it, or set use_remote_estimate. EXPLAIN (VERBOSE) shows what is sent to the other server."
            }
            Self::TooLarge => {
                "If a long list or value makes it so, join to a table of those values instead."
            }
            _ => {
                "cvmtune cannot see its plan. auto_explain can log it, with auto_explain.log_analyze on."
            }
        }
    }
}
