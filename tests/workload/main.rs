//! `cvmtune evaluate` and `cvmtune tune`, against a real PostgreSQL.
#![cfg(test)]

mod answer;
mod evaluate;
mod guarded;
mod logs;
mod proof;
mod queries;
mod rights;
mod safety;
mod samples;
mod support;
mod tune;
mod volatile;
