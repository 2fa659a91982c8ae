//! Reads the executions that the extension has sampled.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::connection::{Client, Row};
use crate::statements;

/// With -1, `format_type` names a type without a length, where `character` would mean one letter.
const SAMPLES: &str = "
    SELECT json_build_object(
        'queryid', queryid, 'role', pg_get_userbyid(userid), 'number', sample, 'ms', ms,
        'query', min(value) FILTER (WHERE kind = 'query'),
        'parameters', coalesce(json_object_agg(name, json_build_object('type_name', format_type(typid, -1), 'value', value))
                               FILTER (WHERE kind = 'parameter'), '{}'),
        'settings', coalesce(json_object_agg(name, value) FILTER (WHERE kind = 'setting'), '{}'))::text
    FROM cvmtune.samples()
    WHERE kind <> 'setting' OR name !~* '^cvmtune[.]'
    GROUP BY userid, queryid, sample, ms ORDER BY queryid, userid, sample";

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Sample {
    pub queryid: i64,
    pub role: String,
    /// Its place among its statement's samples, from 1.
    pub number: u32,
    pub ms: f64,
    pub query: String,
    /// By the n of `$n`. A function's statement uses only some of the numbers.
    pub parameters: BTreeMap<usize, Parameter>,
    pub settings: BTreeMap<String, String>,
    /// Whether a byte that is not UTF-8 has been replaced, so that this is not what the client sent.
    #[serde(skip)]
    pub is_altered: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Parameter {
    /// It is quoted for SQL.
    pub type_name: String,
    pub value: Option<String>,
}

/// The connected database's samples that this role may see.
pub fn read(client: &mut Client) -> Result<Vec<Sample>> {
    let rows = statements::begin(client)?.query(SAMPLES, &[]);
    let rows = rows.map_err(statements::with_fix_if_denied(
        "give --admin-dsn a role that may read the samples, and not one that the queries run as. \
         It needs pg_read_all_stats, and GRANT EXECUTE ON FUNCTION cvmtune.samples",
    ))?;
    let parse = |row: &Row| {
        let json = String::from_utf8_lossy(row.bytes(0).unwrap_or_default());
        Ok(Sample {
            is_altered: matches!(json, Cow::Owned(_)),
            ..serde_json::from_str(&json).context("cvmtune.samples() has an unknown form")?
        })
    };
    rows.iter().map(parse).collect()
}
