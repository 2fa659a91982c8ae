//! The samplers through their public interface, on synthetic folders and on the running kernel.
#![cfg(test)]

mod disks;
mod kernel;
mod postmaster;
mod system;
mod usage;
