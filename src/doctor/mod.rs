//! Each link of the chain.
