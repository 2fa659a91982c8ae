//! Measurements to parameters. No I/O.
