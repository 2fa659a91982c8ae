//! `cvmtune settings`, against a real PostgreSQL.
#![cfg(test)]

mod apply;
mod connections;
mod measure;
mod overrides;
mod tool;
