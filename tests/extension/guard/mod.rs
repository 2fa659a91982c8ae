//! The guard on a real server.

mod access;
mod expressions;
mod notices;
mod prepared;
pub mod stage;
mod storage;
mod upgrade;
mod verdicts;
