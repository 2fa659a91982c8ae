//! PostgreSQL's own regression suite with the extension at work, on a server with assertions.
#![cfg(test)]

mod compare;
mod exceptions;
mod modes;
mod transcript;
