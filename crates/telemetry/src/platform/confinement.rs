//! Tells whether SELinux or AppArmor restricts a process, beyond what files' modes allow.

use std::fmt;
use std::path::Path;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Confinement {
    Selinux { context: String },
    AppArmor { profile: String },
}

impl Confinement {
    /// Returns `None` for a process that is unconfined, or whose violations are only logged.
    pub fn of(root: &Path, pid: u32) -> Option<Self> {
        let read = |path: &str| {
            let text = std::fs::read_to_string(root.join(path)).ok()?;
            Some(text.trim_end_matches(['\0', '\n']).to_owned())
        };
        let label = read(&format!("proc/{pid}/attr/current"));
        if read("sys/fs/selinux/enforce").as_deref() == Some("1") {
            let is_confined = |context: &String| {
                (context.split(':').nth(2)).is_some_and(|domain| !domain.starts_with("unconfined_"))
            };
            return label
                .filter(is_confined)
                .map(|context| Self::Selinux { context });
        }
        let label = read(&format!("proc/{pid}/attr/apparmor/current")).or(label)?;
        let profile = label.strip_suffix(" (enforce)")?.into();
        Some(Self::AppArmor { profile })
    }
}

impl fmt::Display for Confinement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Selinux { context } => write!(formatter, "SELinux confines it as {context}"),
            Self::AppArmor { profile } => {
                write!(formatter, "AppArmor confines it with the profile {profile}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_testkit::fake_root;

    fn of_synthetic(enforce: &str, label: &str) -> Option<String> {
        let files = [
            ("sys/fs/selinux/enforce", enforce),
            ("proc/7/attr/current", label),
        ];
        Confinement::of(fake_root(&files).path(), 7).map(|found| found.to_string())
    }

    #[test]
    fn only_what_is_enforced_counts() {
        let confined = "system_u:system_r:postgresql_t:s0\0";
        assert_eq!(
            of_synthetic("1", confined).unwrap(),
            "SELinux confines it as system_u:system_r:postgresql_t:s0"
        );
        assert_eq!(
            of_synthetic("", "postgres (enforce)\n").unwrap(),
            "AppArmor confines it with the profile postgres"
        );
        for (enforce, label) in [
            ("0", confined),
            ("1", "system_u:system_r:unconfined_service_t:s0\0"),
            ("", "postgres (complain)\n"),
            ("", "unconfined\n"),
        ] {
            assert_eq!(of_synthetic(enforce, label), None, "{label}");
        }
    }
}
