//! The real daemon, driven as an operator drives it.

#![cfg(test)]

mod commands;
mod guard;
mod harness;
mod lifecycle;
mod postgres;
mod prometheus;
mod reload;
mod tuned;
mod units;
