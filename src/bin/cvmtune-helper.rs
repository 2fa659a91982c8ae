//! The privileged helper as a program of its own. It names only the telemetry crate, so nothing
//! else of cvmtune is linked into the file that gets capabilities. It is in this package so that
//! `cargo install` brings it.

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let config_file = match arguments.as_slice() {
        [] => None,
        [dashes, file @ ..] if dashes == "--" && file.len() <= 1 => file.first().map(Path::new),
        _ => {
            eprintln!("usage: cvmtune-helper [-- CONFIG]. `cvmtune run` or systemd starts it.");
            return ExitCode::from(2);
        }
    };
    match cvmtune_telemetry::helper::serve(config_file) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
