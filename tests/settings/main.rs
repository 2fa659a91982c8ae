//! `cvmtune settings`, against a real PostgreSQL.
#![cfg(test)]

mod apply;
mod connections;
mod like_psql;
mod measure;
mod overrides;
mod prices;
mod tool;
