//! The kernel's flaws that make an item unsafe, and whether a kernel has them.

use cvmtune_telemetry::platform::{KernelRelease, Version};

pub struct Flaw {
    /// What it does, as a sentence without its full stop.
    harm: &'static str,
    /// The first fixed version of each series, from the oldest. All after the last are fixed too.
    fixed_in: &'static [Version],
}

/// The tasklet that decrypts a read can write to freed memory.
pub const CRYPT_TASKLETS: Flaw = Flaw {
    harm: "no_read_workqueue can corrupt data (CVE-2024-26718)",
    fixed_in: &[[5, 15, 169], [6, 1, 79], [6, 6, 18], [6, 7, 6]],
};

/// Until Linux commit 716ff71ae234 the driver bypassed the halt routine that TDX needs.
pub const TDX_HALT: Flaw = Flaw {
    harm: "the haltpoll driver can make a vCPU of a TDX guest miss its wake-up",
    fixed_in: &[[6, 3, 0]],
};

/// A flaw that the kernel is not known to be free of.
pub struct Exposure {
    /// Whether the kernel's upstream version is known, and has the flaw.
    pub is_known: bool,
    /// The flaw and this kernel's standing, in whole sentences.
    pub text: String,
}

impl Flaw {
    /// Returns `None` only for a kernel that is known to be fixed.
    pub fn exposure(&self, release: Option<&KernelRelease>) -> Option<Exposure> {
        let (is_known, standing) = match release {
            Some(release) if self.is_fixed_in(release.upstream) => return None,
            Some(release) if release.hides_patch_level => (
                false,
                format!(
                    "The name of this kernel, {}, does not show whether it has the fix; its vendor can say.",
                    release.name
                ),
            ),
            Some(release) => (
                true,
                format!(
                    "This kernel is made from {}, so it lacks the fix unless its vendor has added it.",
                    dotted(release.upstream)
                ),
            ),
            None => (false, "This kernel's version could not be read.".into()),
        };
        let fixed = Vec::from_iter(self.fixed_in.iter().copied().map(dotted)).join(", ");
        Some(Exposure {
            is_known,
            text: format!(
                "On an unfixed kernel, {}. Linux has the fix from {fixed} on. {standing}",
                self.harm
            ),
        })
    }

    fn is_fixed_in(&self, version: Version) -> bool {
        let in_its_series = |fixed: &Version| fixed[..2] == version[..2] && version >= *fixed;
        self.fixed_in.iter().any(in_its_series)
            || self.fixed_in.last().is_some_and(|last| version >= *last)
    }
}

fn dotted([major, minor, patch]: Version) -> String {
    format!("{major}.{minor}.{patch}")
}
