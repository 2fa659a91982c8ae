//! `cvmtune advise` and `cvmtune selftest`. No test here writes to this machine's /etc: drop-in
//! files go under a folder, and the real ones are tried in the emulated guest.

#![cfg(test)]

mod drop_ins;
mod preload;
mod selftest;
mod server;
mod tool;
mod trials;
mod verify;
