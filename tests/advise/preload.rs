//! The manual's commands that preload the extension. Citus must stay first, or the server does not start.

use std::process::Command;

use cvmtune_testkit::Cluster;

use crate::tool::outcome;

/// Two libraries that every build has stand in for Citus and another extension.
const LISTS: [(&str, &[&str]); 2] = [
    ("", &["cvmtune"]),
    (
        "plpgsql, \"$libdir/dict_snowball\"",
        &["plpgsql", "$libdir/dict_snowball", "cvmtune"],
    ),
];

/// Runs the page's block that names the setting. Only its `psql` is real, and the rest print their arguments.
fn run_block(page: &str, cluster: &Cluster) -> String {
    let mut blocks = page
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let block = blocks
        .find(|it| it.contains("shared_preload_libraries"))
        .unwrap();
    let stand_ins = r#"sudo() { [ "$3" != psql ] || { shift 3; "$PSQL" "$@"; }; }; patronictl() { printf '%s\n' "$@"; }"#;
    let psql = cluster.program("psql");
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PSQL", psql.get_program());
    shell.envs(
        psql.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    outcome(shell.args(["-ec", &format!("{stand_ins}\n{block}")])).unwrap()
}

fn names(list: &str) -> Vec<&str> {
    list.split(',')
        .map(|it| it.trim_matches([' ', '"']))
        .collect()
}

#[test]
fn the_manuals_commands_put_cvmtune_after_the_libraries_that_are_preloaded() {
    for (before, after) in LISTS {
        let cluster = Cluster::builder()
            .setting("shared_preload_libraries", before)
            .start();
        let arguments = run_block(include_str!("../../docs/standbys.md"), &cluster);
        let list = (arguments.lines()).find_map(|it| it.strip_prefix("shared_preload_libraries="));
        assert_eq!(names(list.unwrap()), after);

        run_block(include_str!("../../docs/tutorial.md"), &cluster);
        let list = cluster.psql(
            "SELECT setting FROM pg_file_settings WHERE name = 'shared_preload_libraries' ORDER BY seqno DESC LIMIT 1",
        );
        assert_eq!(names(&list), after);
        // One pair of quotes around the whole list would make it one library's name.
        assert!(list.ends_with("cvmtune"), "{list}");
    }
}
