//! Finds which upstream Linux the running kernel is made from.

use std::fs;
use std::path::Path;

/// The major and minor version, and the patch level.
pub type Version = [u32; 3];

#[derive(Debug, Clone, PartialEq)]
pub struct KernelRelease {
    /// What `uname -r` prints.
    pub name: String,
    /// The kernel has all that this upstream version has. A vendor may have added later fixes.
    pub upstream: Version,
    /// Whether the vendor keeps the patch level at 0, and gives the true one nowhere.
    pub hides_patch_level: bool,
}

impl KernelRelease {
    pub(super) fn read(root: &Path) -> Option<Self> {
        let text = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
        Self::parse(
            text("proc/sys/kernel/osrelease").trim(),
            &text("proc/sys/kernel/version"),
            &text("proc/version_signature"),
        )
    }

    /// Debian gives the upstream version in `build`, which is `uname -v`, and Ubuntu in `signature`.
    fn parse(name: &str, build: &str, signature: &str) -> Option<Self> {
        let (named, suffix) = split_version(name)?;
        let debians = build.split_once(" Debian ").map(|(_, rest)| rest);
        let ubuntus = (signature.strip_prefix("Ubuntu ")).and_then(|it| it.split(' ').nth(1));
        let stated = (debians.or(ubuntus).and_then(split_version))
            .map(|(version, _)| version)
            .filter(|version| version[..2] == named[..2]);
        Some(Self {
            name: name.into(),
            upstream: stated.unwrap_or(named),
            hides_patch_level: stated.is_none() && named[2] == 0 && !suffix.is_empty(),
        })
    }
}

/// The version that `text` starts with, and what follows it.
fn split_version(text: &str) -> Option<(Version, &str)> {
    let (major, rest) = text.split_once('.')?;
    let (minor, rest) = rest.split_once('.')?;
    let suffix = rest.trim_start_matches(|it: char| it.is_ascii_digit());
    let [major, minor, patch] = [major, minor, rest.strip_suffix(suffix)?].map(str::parse);
    Some(([major.ok()?, minor.ok()?, patch.ok()?], suffix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    /// The texts are synthetic, in each distribution's form.
    #[test]
    fn the_upstream_version_is_found_where_a_distribution_keeps_it() {
        const DEBIAN: &str = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)\n";
        const UBUNTU: &str = "Ubuntu 5.15.0-133.144-generic 5.15.173\n";
        for (name, build, signature, expected) in [
            ("6.1.0-18-amd64\n", DEBIAN, "", Some(([6, 1, 76], false))),
            ("6.1.0-18-amd64", "#1 SMP", "", Some(([6, 1, 0], true))),
            (
                "5.15.0-133-generic",
                "#144-Ubuntu SMP",
                UBUNTU,
                Some(([5, 15, 173], false)),
            ),
            (
                "5.15.0-133-generic",
                "#144-Ubuntu SMP",
                "",
                Some(([5, 15, 0], true)),
            ),
            (
                "5.14.0-427.13.1.el9_4.x86_64",
                "#1 SMP",
                "",
                Some(([5, 14, 0], true)),
            ),
            (
                "6.1.79-99.164.amzn2023.x86_64",
                "#1 SMP",
                "",
                Some(([6, 1, 79], false)),
            ),
            ("6.6.17+", "", "", Some(([6, 6, 17], false))),
            ("6.1.0", "", "", Some(([6, 1, 0], false))),
            // A version of another series is not this kernel's.
            ("5.10.0-9-amd64", DEBIAN, "", Some(([5, 10, 0], true))),
            ("", DEBIAN, UBUNTU, None),
            ("6.1", "", "", None),
            ("6.1.é", "", "", None),
            ("6.1.99999999999", "", "", None),
        ] {
            let root = fake_root(&[
                ("proc/sys/kernel/osrelease", name),
                ("proc/sys/kernel/version", build),
                ("proc/version_signature", signature),
            ]);
            let read = KernelRelease::read(root.path());
            assert_eq!(
                read.map(|it| (it.upstream, it.hides_patch_level)),
                expected,
                "{name}"
            );
        }
    }
}
