//! Trials in the background. The slow plans here take tens of times as long as the fast ones, so
//! that a busy machine cannot change which one wins.

mod giving_way;
mod guarded;
mod plans;
mod safety;
mod stage;
