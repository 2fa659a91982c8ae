//! `cvmtune evaluate` and `cvmtune tune`, against a real PostgreSQL.
#![cfg(test)]

mod evaluate;
mod guarded;
mod queries;
mod safety;
mod support;
mod tune;
mod volatile;
