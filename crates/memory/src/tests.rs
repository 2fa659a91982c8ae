use cvmtune_testkit::fake_root;

use super::*;

const AVAILABLE: u64 = 1000 * 1024;
const V2_MOUNT: &str = "/ /cg rw - cgroup2 cgroup2 rw";

/// The headroom of a synthetic machine whose one cgroup mount is described from its root on.
fn headroom(cgroup: &str, mount: &str, files: &[(&str, &str)]) -> Result<u64> {
    let mountinfo = format!("1 0 8:1 / / rw - ext4 /dev/vda rw\n2 1 0:9 {mount}\n");
    let proc = [
        ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 1000 kB\n"),
        ("proc/self/cgroup", cgroup),
        ("proc/self/mountinfo", &mountinfo),
    ];
    memory_headroom_bytes(fake_root(&[&proc, files].concat()).path())
}

#[test]
fn without_a_tighter_limit_it_is_what_the_kernel_calls_available() {
    assert_eq!(headroom("", V2_MOUNT, &[]).unwrap(), AVAILABLE);
    for limit in ["max\n", "99999999\n"] {
        let files = [("cg/a/memory.max", limit), ("cg/a/memory.current", "5\n")];
        assert_eq!(headroom("0::/a\n", V2_MOUNT, &files).unwrap(), AVAILABLE);
    }
}

#[test]
fn the_tightest_limit_of_any_ancestor_counts() {
    for (parent_usage, room) in [("100", 400), ("750", 50), ("900", 0)] {
        let files = [
            ("cg/a/b/memory.max", "500"),
            ("cg/a/b/memory.current", "100"),
            ("cg/a/memory.max", "max"),
            ("cg/a/memory.high", "800"),
            ("cg/a/memory.current", parent_usage),
            ("cg/sibling/memory.max", "1"),
        ];
        assert_eq!(headroom("0::/a/b\n", V2_MOUNT, &files).unwrap(), room);
    }
}

#[test]
fn clean_file_cache_is_room_and_shared_memory_is_not() {
    let stat = "file 900\nshmem 500\nactive_file 100\ninactive_file 300\nfile_dirty 50\n";
    let files = [
        ("cg/memory.max", "1000"),
        ("cg/memory.current", "1000"),
        ("cg/memory.stat", stat),
    ];
    assert_eq!(headroom("0::/\n", V2_MOUNT, &files).unwrap(), 350);
}

#[test]
fn a_container_finds_its_limit_with_or_without_a_namespace() {
    let files = [("cg/memory.max", "500"), ("cg/memory.current", "100")];
    assert_eq!(headroom("0::/\n", V2_MOUNT, &files).unwrap(), 400);
    let subtree = r"/machine/my\134x2ddb /cg rw - cgroup2 cgroup2 rw";
    let group = r"0::/machine/my\x2ddb/payload";
    assert_eq!(headroom(group, subtree, &files).unwrap(), 400);
    // The mount's limit does not apply to a cgroup outside it.
    assert_eq!(headroom("0::/../b", V2_MOUNT, &files).unwrap(), AVAILABLE);
}

#[test]
fn version_1_counts_swap_limits_and_hidden_ancestors() {
    let groups = "4:memory:/docker/a\n1:cpu:/\n0::/\n";
    let mount = "/docker/a /cg rw - cgroup cgroup rw,memory";
    for (inherited, with_swap, room) in [(900, "5000", 630), (400, "5000", 130), (900, "950", 80)] {
        let stat = format!("hierarchical_memory_limit {inherited}\ntotal_inactive_file 30\n");
        let files = [
            ("cg/memory.limit_in_bytes", "900"),
            ("cg/memory.usage_in_bytes", "300"),
            ("cg/memory.memsw.limit_in_bytes", with_swap),
            ("cg/memory.memsw.usage_in_bytes", "900"),
            ("cg/memory.stat", &stat),
        ];
        assert_eq!(headroom(groups, mount, &files).unwrap(), room);
    }
}

#[test]
fn a_limit_that_cannot_be_understood_is_an_error_and_not_room() {
    for (file, cause) in [
        (("cg/memory.max", "lots"), "memory.max holds no number"),
        (("cg/memory.max", "500"), "memory.current"),
        (("proc/meminfo", "MemTotal: 1 kB"), "MemAvailable"),
    ] {
        let error = headroom("0::/\n", V2_MOUNT, &[file]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn this_machine_has_some_room_and_less_than_all_its_memory() {
    let room = memory_headroom_bytes(Path::new("/")).unwrap();
    let system = rustix::system::sysinfo();
    assert!(room > 0 && room < system.totalram * u64::from(system.mem_unit));
}

#[test]
fn the_least_limit_of_any_ancestor_counts_under_both_versions() {
    let mounts =
        "2 1 0:9 / /cg rw - cgroup2 cgroup2 rw\n3 1 0:8 / /huge rw - cgroup cgroup rw,hugetlb\n";
    let root = fake_root(&[
        ("proc/self/mountinfo", mounts),
        ("proc/1/cgroup", "0::/pod/db\n"),
        ("cg/pod/hugetlb.2MB.max", "0\n"),
        ("cg/pod/db/hugetlb.2MB.max", "max\n"),
        ("cg/pod/db/memory.max", "4096\n"),
        ("proc/2/cgroup", "5:hugetlb:/db\n"),
        ("huge/hugetlb.2MB.limit_in_bytes", "9223372036854771712\n"),
        ("huge/db/hugetlb.2MB.limit_in_bytes", "2097152\n"),
        ("proc/3/cgroup", "5:hugetlb:/\n"),
    ]);
    let limits = |pid| {
        let limits = cgroup_limits(root.path(), pid, Some(2 << 20)).unwrap();
        (limits.memory_bytes, limits.hugetlb_bytes)
    };
    assert_eq!(
        [1, 2, 3].map(limits),
        [(Some(4096), Some(0)), (None, Some(2 << 20)), (None, None)]
    );
}
