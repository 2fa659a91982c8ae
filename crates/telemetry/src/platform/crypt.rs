//! Finds the dm-crypt volumes, and the flags that they are open with.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

#[derive(Debug, Clone, PartialEq)]
pub struct CryptVolume {
    pub name: String,
    /// LUKS2 can keep dm-crypt's flags in its header.
    pub is_luks2: bool,
    /// Only root can find these out.
    pub flags: Option<BTreeSet<CryptFlag>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CryptFlag {
    AllowDiscards,
    SameCpuCrypt,
    SubmitFromCryptCpus,
    HighPriority,
    NoReadWorkqueue,
    NoWriteWorkqueue,
}

impl CryptFlag {
    fn of_word(word: &str) -> Option<Self> {
        Some(match word {
            "allow_discards" => Self::AllowDiscards,
            "same_cpu_crypt" => Self::SameCpuCrypt,
            "submit_from_crypt_cpus" => Self::SubmitFromCryptCpus,
            "high_priority" => Self::HighPriority,
            "no_read_workqueue" => Self::NoReadWorkqueue,
            "no_write_workqueue" => Self::NoWriteWorkqueue,
            _ => return None,
        })
    }

    /// The option of `cryptsetup` that sets it.
    pub fn option(self) -> &'static str {
        match self {
            Self::AllowDiscards => "--allow-discards",
            Self::SameCpuCrypt => "--perf-same_cpu_crypt",
            Self::SubmitFromCryptCpus => "--perf-submit_from_crypt_cpus",
            Self::HighPriority => "--perf-high_priority",
            Self::NoReadWorkqueue => "--perf-no_read_workqueue",
            Self::NoWriteWorkqueue => "--perf-no_write_workqueue",
        }
    }
}

/// cryptsetup starts a volume's uuid with `CRYPT-` and its format.
pub(super) fn volumes(root: &Path) -> Vec<CryptVolume> {
    const ENCRYPTED: [&str; 3] = ["LUKS1", "LUKS2", "PLAIN"];
    let volume = |disk: fs::DirEntry| {
        let read = |name| fs::read_to_string(disk.path().join(name)).ok();
        let uuid = read("dm/uuid")?;
        let format = uuid.strip_prefix("CRYPT-")?.split('-').next()?;
        ENCRYPTED.contains(&format).then_some(CryptVolume {
            name: read("dm/name")?.trim().into(),
            is_luks2: format == "LUKS2",
            flags: None,
        })
    };
    let disks = fs::read_dir(root.join("sys/block")).into_iter().flatten();
    let mut volumes: Vec<_> = disks.flatten().filter_map(volume).collect();
    volumes.sort_by(|a, b| a.name.cmp(&b.name));
    volumes
}

/// dmsetup prints no keys unless it is told to.
pub(super) fn ask_dmsetup(volumes: &mut [CryptVolume]) {
    if volumes.is_empty() {
        return;
    }
    let mut dmsetup = Command::new("dmsetup");
    dmsetup.env("PATH", "/usr/sbin:/sbin:/usr/bin");
    if let Ok(output) = dmsetup.args(["table", "--target", "crypt"]).output() {
        take_tables(volumes, &String::from_utf8_lossy(&output.stdout));
    }
}

fn take_tables(volumes: &mut [CryptVolume], tables: &str) {
    for volume in volumes {
        let table =
            (tables.lines()).find_map(|line| line.strip_prefix(&volume.name)?.strip_prefix(": "));
        volume.flags = table.map(|it| it.split(' ').filter_map(CryptFlag::of_word).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::CryptFlag::*;
    use super::*;
    use cvmtune_testkit::fake_root;

    #[test]
    fn synthetic_volumes_are_read_with_their_flags() {
        let root = fake_root(&[
            ("sys/block/dm-0/dm/uuid", "CRYPT-LUKS2-00ff-data\n"),
            ("sys/block/dm-0/dm/name", "data\n"),
            ("sys/block/dm-1/dm/uuid", "CRYPT-VERITY-00ff-usr\n"),
            ("sys/block/dm-1/dm/name", "usr\n"),
            ("sys/block/dm-2/dm/uuid", "CRYPT-PLAIN-data2\n"),
            ("sys/block/dm-2/dm/name", "data2\n"),
            ("sys/block/dm-3/dm/uuid", "CRYPT-LUKS1-00ff-swap\n"),
            ("sys/block/dm-3/dm/name", "swap\n"),
        ]);
        let mut read = volumes(root.path());
        take_tables(
            &mut read,
            "data2: 0 8 crypt aes 00 0 8:0 0 2 no_read_workqueue no_write_workqueue\n\
             data: 0 8 crypt aes 00 0 8:1 0 2 allow_discards sector_size:4096\n",
        );
        assert_eq!(
            Vec::from_iter(
                read.iter()
                    .map(|it| (it.name.as_str(), it.is_luks2, it.flags.clone()))
            ),
            [
                ("data", true, Some([AllowDiscards].into())),
                (
                    "data2",
                    false,
                    Some([NoReadWorkqueue, NoWriteWorkqueue].into())
                ),
                ("swap", false, None),
            ]
        );
    }
}
