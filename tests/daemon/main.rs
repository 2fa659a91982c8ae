//! The real daemon, driven as an operator drives it.

#![cfg(test)]

mod advice;
mod clusters;
mod commands;
mod dashboards;
mod guard;
mod hardship;
mod harness;
mod lifecycle;
mod overhead;
mod page;
mod patroni;
mod pooler;
mod postgres;
mod prometheus;
mod reload;
mod synthetic;
mod tuned;
mod units;
