//! What a client's backend does, in its order: `parser` identifies the statement, `planner` and `rule`
//! choose its plan, `executor`, `timing` and `fetches` run it and count the run, and `capture` takes a sample.
//!
//! A statement that has never been slow costs two looks at the clock, and takes no lock.

mod capture;
mod cheap;
mod executor;
mod fetches;
mod parser;
mod planner;
mod receiver;
mod rule;
mod texts;
mod timing;

pub fn install() {
    parser::install();
    planner::install();
    executor::install();
}
