//! The functions behind the SQL objects. sql/cvmtune--*.sql declares each as `<name>_wrapper`,
//! and its column types must be the ones returned here.

mod explain;
mod views;
