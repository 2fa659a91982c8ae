//! The latency curve, drawn in a terminal.
