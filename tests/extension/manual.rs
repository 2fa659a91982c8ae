//! docs/sql.md against the extension.

use std::collections::BTreeMap;

use crate::support::*;

const MANUAL: &str = include_str!("../../docs/sql.md");

#[test]
fn it_has_each_setting_with_its_default_and_each_view_column_and_function() {
    let Some(mut cluster) = start(preloaded()) else {
        return;
    };
    let config = cluster.data_dir().join("postgresql.conf");
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(config, text.replace("cvmtune.segment", "#")).unwrap();
    // So that nothing reads a daemon of this machine's own.
    cluster.set("max_worker_processes", "0");
    cluster.set("cvmtune.enabled", "off");
    cluster.restart();

    let table = MANUAL
        .split("\n## ")
        .find(|part| part.starts_with("Settings"))
        .unwrap();
    let documented: BTreeMap<_, _> = (table.lines())
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` | `"))
        .map(|(name, rest)| (name, rest.split('`').next().unwrap()))
        .collect();
    let defaults = cluster.psql(
        "SELECT name, CASE source WHEN 'default' THEN current_setting(name) ELSE boot_val END
         FROM pg_settings WHERE name LIKE 'cvmtune.%'",
    );
    assert_eq!(
        documented,
        defaults
            .lines()
            .map(|row| row.split_once('|').unwrap())
            .collect()
    );

    let names = cluster.psql(
        "WITH views AS (SELECT oid, relname FROM pg_class WHERE relnamespace = 'cvmtune'::regnamespace)
         SELECT '`cvmtune.' || relname || '`' FROM views
         UNION SELECT '`' || attname || '`' FROM views JOIN pg_attribute ON attrelid = oid
         UNION SELECT 'cvmtune.' || proname || '(' FROM pg_proc p WHERE pronamespace = 'cvmtune'::regnamespace
             AND NOT EXISTS (SELECT FROM pg_depend WHERE refobjid = p.oid AND classid = 'pg_rewrite'::regclass)",
    );
    let missing: Vec<_> = names
        .lines()
        .filter(|name| !MANUAL.contains(name))
        .collect();
    assert!(
        names.lines().count() > 30 && missing.is_empty(),
        "{missing:?}"
    );
}
