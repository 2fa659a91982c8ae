//! `cvmtune profile` and `cvmtune compare`, on real processes and a real PostgreSQL.
#![cfg(test)]

mod command;
mod compare;
mod queries;
mod support;
