//! Checks whether PostgreSQL may read the segment, and names what forbids it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::Process;

use super::Finding;
use cvmtune_telemetry::platform::Confinement;

const NAME: &str = "segment_access";
const SEARCH: u32 = 0o1;
const READ: u32 = 0o4;

/// `is_denied` tells that PostgreSQL has tried, and was refused.
pub fn examine(postmaster_pid: u32, segment: &Path, is_denied: bool) -> Option<Finding> {
    let user = Process::new(postmaster_pid as i32).ok()?.status().ok()?;
    let forbids = |file: Metadata, right: u32| {
        let is_member = file.gid() == user.egid || user.groups.contains(&file.gid());
        let bit = match (file.uid() == user.euid, is_member) {
            (true, _) => right << 6,
            (_, true) => right << 3,
            _ => right,
        };
        file.mode() & bit == 0
    };
    let is_closed = |dir: &&Path| dir.metadata().is_ok_and(|dir| forbids(dir, SEARCH));
    if let Some(dir) = segment.ancestors().skip(1).filter(is_closed).last() {
        return Some(Finding::failed(
            NAME,
            format!("PostgreSQL's user cannot enter {}", dir.display()),
            "run the daemon with --segment in a directory that it can enter, and set cvmtune.segment to the same path",
        ));
    }
    if segment.metadata().is_ok_and(|file| forbids(file, READ)) {
        let cause = format!("PostgreSQL's user cannot read {}", segment.display());
        return Some(Finding::failed(
            NAME,
            cause,
            "start the daemon, which gives it the mode 0644",
        ));
    }
    Some(beyond_the_modes(
        Confinement::of(Path::new("/"), postmaster_pid),
        segment,
        is_denied,
    ))
}

fn beyond_the_modes(confinement: Option<Confinement>, segment: &Path, is_denied: bool) -> Finding {
    const ALLOWED: &str = "the files' modes let PostgreSQL read the segment";
    let folder = segment.parent().unwrap_or(segment).display();
    match (confinement, is_denied) {
        (None, false) => Finding::ok(NAME, "PostgreSQL's user can reach the segment"),
        (Some(confinement), false) => Finding::ok(
            NAME,
            format!("{ALLOWED}, but {confinement}; --dsn shows whether it can"),
        ),
        (None, true) => Finding::failed(
            NAME,
            format!("{ALLOWED}, yet it is denied, and neither SELinux nor AppArmor confines it"),
            format!(
                "look for an ACL with `getfacl {folder}`, and for InaccessiblePaths= in PostgreSQL's unit"
            ),
        ),
        (Some(confinement), true) => {
            let fix = match &confinement {
                Confinement::Selinux { .. } => {
                    // The packages label only the default folder, and RHEL 9 knows /run as /var/run.
                    let label = match segment.starts_with("/run/cvmtune") {
                        true => "semodule -i /usr/share/selinux/packages/cvmtune.cil".into(),
                        false => {
                            let var = if segment.starts_with("/run") {
                                "/var"
                            } else {
                                ""
                            };
                            format!(
                                "semanage fcontext -a -t postgresql_var_run_t '{var}{folder}(/.*)?'"
                            )
                        }
                    };
                    format!(
                        "as root, run `{label}` and `restorecon -R {folder}`; `ausearch -m avc` lists the denials"
                    )
                }
                Confinement::AppArmor { .. } => format!(
                    "add the rule `{} r,` to that profile in /etc/apparmor.d, and load it with `apparmor_parser -r`",
                    segment.display()
                ),
            };
            Finding::failed(
                NAME,
                format!("{ALLOWED}, but {confinement}, and it is denied"),
                fix,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cvmtune_advisor::findings::Severity;

    #[test]
    fn a_denied_read_is_put_down_to_selinux_only_where_it_confines() {
        let synthetic = || {
            Some(Confinement::Selinux {
                context: "u:r:postgresql_t:s0".into(),
            })
        };
        let fix = |confinement, segment: &str| {
            let finding = beyond_the_modes(confinement, segment.as_ref(), true);
            assert_eq!(finding.state, Severity::Failed);
            finding.fix.unwrap().to_string()
        };
        assert!(fix(synthetic(), "/run/cvmtune/parameters").contains("cvmtune.cil"));
        assert!(fix(synthetic(), "/dev/shm/own/parameters").contains("'/dev/shm/own(/.*)?'"));
        assert!(fix(synthetic(), "/run/own/parameters").contains("'/var/run/own(/.*)?'"));
        assert!(fix(None, "/run/cvmtune/parameters").contains("getfacl"));
        assert_eq!(
            beyond_the_modes(synthetic(), "/run/p".as_ref(), false).state,
            Severity::Ok
        );
    }
}
