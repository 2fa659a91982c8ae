//! What a client's backend does, in its order: `parser` and `utility` identify the statement, `planner` and `rule`
//! choose its plan, `executor`, `timing` and `fetches` run it and count the run, and `capture` takes a sample.
//!
//! A statement that has never been slow costs four looks at the clock, and takes no lock.

mod capture;
mod cheap;
mod coverage;
mod executor;
mod fetches;
mod notice;
mod parser;
mod planner;
mod receiver;
mod rule;
mod texts;
mod timing;
mod utility;

pub fn install() {
    parser::install();
    utility::install();
    planner::install();
    executor::install();
}
