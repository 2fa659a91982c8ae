//! Trials in the background. The slow plans here take tens of times as long as the fast ones, so
//! that a busy machine cannot change which one wins.

mod findings;
mod giving_way;
mod guarded;
mod identities;
mod limits;
mod lists;
mod plans;
mod proof;
mod reach;
mod records;
mod rows;
mod safety;
mod secrets;
mod stage;
mod truth;
mod watching;
mod writes;
