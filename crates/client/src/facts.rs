//! Reads the server's memory settings and statistics, for the advice. Any role may.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::connection::Server;

const SETTINGS_AND_STATISTICS: &str = "
    SELECT json_build_object(
        'major', current_setting('server_version_num')::int / 10000,
        'shared_buffers_bytes', pg_size_bytes(current_setting('shared_buffers')),
        'work_mem_bytes', (SELECT pg_size_bytes(current_setting(name)) FROM pg_settings
                           WHERE name = 'work_mem' AND source IN ('default', 'configuration file', 'command line')),
        'max_connections', current_setting('max_connections')::int,
        'huge_pages', current_setting('huge_pages'),
        'is_on_huge_pages', nullif(current_setting('huge_pages_status', true), 'unknown') = 'on',
        'huge_pages_needed', nullif(current_setting('shared_memory_size_in_huge_pages', true)::int8, -1),
        'has_own_huge_page_size', current_setting('huge_page_size', true) <> '0' IS TRUE,
        'shared_memory_type', current_setting('shared_memory_type'),
        'io_method', current_setting('io_method', true),
        'has_io_uring', EXISTS (SELECT FROM pg_settings WHERE name = 'io_method' AND 'io_uring' = ANY (enumvals)),
        'pending_restart', ARRAY(SELECT name FROM pg_settings WHERE pending_restart),
        'on_command_line', ARRAY(SELECT name FROM pg_settings WHERE source = 'command line'),
        'is_under_patroni', EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'Patroni%'),
        'hit_bytes', sum(blks_hit) * current_setting('block_size')::int,
        'read_bytes', sum(blks_read) * current_setting('block_size')::int,
        'read_seconds', CASE WHEN current_setting('track_io_timing')::bool THEN sum(blk_read_time) / 1000 END,
        'temp_files', sum(temp_files),
        'temp_bytes', sum(temp_bytes),
        'active_seconds', sum(active_time) / 1000)::text
    FROM pg_stat_database";

const DATA_BYTES: &str =
    "SELECT sum(pg_database_size(oid))::int8 FROM pg_database WHERE datallowconn";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerFacts {
    pub major: u32,
    /// Whether the server is on a unix socket or loopback, and so probably on this machine.
    #[serde(default)]
    pub is_near: bool,
    pub postmaster_pid: Option<u32>,
    pub shared_buffers_bytes: u64,
    /// Absent if this role, database or DSN has its own, which hides the server's.
    pub work_mem_bytes: Option<u64>,
    pub max_connections: u64,
    pub huge_pages: String,
    /// The server says so itself from PostgreSQL 17 on.
    pub is_on_huge_pages: Option<bool>,
    pub huge_pages_needed: Option<u64>,
    pub has_own_huge_page_size: bool,
    pub shared_memory_type: String,
    /// Absent before PostgreSQL 18.
    pub io_method: Option<String>,
    pub has_io_uring: bool,
    /// The settings whose new values wait for a restart.
    pub pending_restart: BTreeSet<String>,
    /// The settings that ALTER SYSTEM cannot change, as the command line overrides it.
    pub on_command_line: BTreeSet<String>,
    /// Patroni keeps a connection to each server that it runs.
    #[serde(default)]
    pub is_under_patroni: bool,
    #[serde(flatten)]
    pub statistics: Statistics,
    /// Absent if the role may not see every database's size, or adding up the files is slow.
    pub data_bytes: Option<u64>,
}

/// The server gives totals over all databases, since their statistics were reset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub hit_bytes: f64,
    pub read_bytes: f64,
    pub read_seconds: Option<f64>,
    pub temp_files: f64,
    pub temp_bytes: f64,
    pub active_seconds: f64,
}

impl Statistics {
    /// Returns `None` if a total has fallen, as after a reset or a `DROP DATABASE`.
    pub fn since(self, earlier: Self) -> Option<Self> {
        let growth = |of: fn(Self) -> f64| Some(of(self) - of(earlier)).filter(|it| *it >= 0.0);
        Some(Self {
            hit_bytes: growth(|it| it.hit_bytes)?,
            read_bytes: growth(|it| it.read_bytes)?,
            read_seconds: (self.read_seconds.zip(earlier.read_seconds))
                .map(|(now, then)| now - then),
            temp_files: growth(|it| it.temp_files)?,
            temp_bytes: growth(|it| it.temp_bytes)?,
            active_seconds: growth(|it| it.active_seconds)?,
        })
    }
}

impl ServerFacts {
    pub fn read(server: &mut Server) -> Result<Self> {
        let row = (server.client.begin_read()?).query_one(SETTINGS_AND_STATISTICS, &[])?;
        let facts: Self =
            serde_json::from_str(row.try_get(0)?).context("cannot read the server's settings")?;
        let postmaster_pid = server.local_postmaster_pid()?;

        let mut transaction = server.client.begin_read()?;
        transaction.set_local(&["statement_timeout = '3s'"])?;
        let data_bytes =
            (transaction.query_one(DATA_BYTES, &[])).and_then(|row| row.try_get::<i64>(0));
        drop(transaction);
        Ok(Self {
            is_near: server.is_near,
            postmaster_pid,
            data_bytes: data_bytes.ok().and_then(|bytes| bytes.try_into().ok()),
            ..facts
        })
    }
}
