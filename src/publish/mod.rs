//! What the daemon shows.
