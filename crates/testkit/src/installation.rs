//! The PostgreSQL under test: the one that `PG_CONFIG` names, or else `pg_config` on PATH.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::output_of;

pub(crate) fn pg_config() -> OsString {
    std::env::var_os("PG_CONFIG")
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| "pg_config".into())
}

fn script(name: &str) -> Command {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts");
    Command::new(scripts.join(name))
}

/// Whether `scripts/build-extension` has been run for the PostgreSQL under test.
pub fn extension_is_built() -> bool {
    library().exists()
}

fn library() -> PathBuf {
    output_of(script("build-extension").arg("--path").arg(pg_config())).into()
}

pub(crate) fn add_stand_in(bin: &Path) {
    const NAME: &str = "custom_paths.so";
    let libraries = output_of(Command::new(bin.join("pg_config")).arg("--pkglibdir"));
    std::fs::copy(
        library().with_file_name(NAME),
        Path::new(&libraries).join(NAME),
    )
    .unwrap();
}

/// Stages a private installation in `directory`, and returns its bin directory.
pub(crate) fn stage(pg_config: OsString, directory: &Path, with_extension: bool) -> PathBuf {
    let mut command = script("private-postgres");
    if !with_extension {
        command.arg("--without-extension");
    }
    output_of(command.arg(pg_config).arg(directory)).into()
}
