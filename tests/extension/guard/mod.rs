//! The guard on a real server.

mod access;
mod expressions;
mod limits;
mod prepared;
pub mod stage;
mod storage;
mod upgrade;
mod verdicts;
