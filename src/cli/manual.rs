//! Generates the man pages and shell completions from the same text as `--help`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

/// Lays the files out as Debian does under /usr/share.
pub fn write(share_dir: &Path) -> Result<()> {
    let all = super::Cli::command();
    // The completions would offer the hidden subcommands.
    let mut public = Command::new("cvmtune")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommands(
            all.get_subcommands()
                .filter(|one| !one.is_hide_set())
                .cloned(),
        );

    let pages = share_dir.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(public.clone(), pages)?;
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "cvmtune"),
        (Shell::Zsh, "zsh/vendor-completions", "_cvmtune"),
        (Shell::Fish, "fish/vendor_completions.d", "cvmtune.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public, "cvmtune", &mut script);
        fs::create_dir_all(share_dir.join(folder))?;
        fs::write(share_dir.join(folder).join(name), script)?;
    }
    Ok(())
}
