//! The extension inside a real PostgreSQL, the one that `PG_CONFIG` names.
//! Run `scripts/build-extension` first: these tests use the library that it left.
#![cfg(test)]

mod access;
mod damage;
mod guard;
mod manual;
mod planner;
mod releases;
mod replay;
mod states;
mod support;
mod unpreloaded;
mod worker;
