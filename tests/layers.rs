//! Within a crate too, dependencies point one way, as docs/architecture.md draws them.
#![cfg(test)]

use std::path::Path;

/// No module may name one that comes before it in `order`, which must list them all.
fn assert_one_way(folder: &str, order: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let order: Vec<_> = order.split(' ').collect();
    for entry in walkdir::WalkDir::new(&root) {
        let path = entry.unwrap().into_path();
        let Ok(code) = std::fs::read_to_string(&path) else {
            continue;
        };
        let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        let rank = order.iter().position(|name| *name == module).expect(module);
        for rest in code.split("crate::").skip(1) {
            let named = rest
                .strip_prefix('{')
                .map_or(rest.split([':', ';']).next(), |list| list.split('}').next());
            for name in named.unwrap().split(',').map(str::trim) {
                assert!(
                    !order[..rank].contains(&name),
                    "{} uses {name}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn in_the_command() {
    assert_one_way("src", "bin main lib cli selftest doctor daemon publish");
}

/// Its program runs with `CAP_SYS_ADMIN`.
#[test]
fn the_helper_has_no_code_for_networks_databases_or_reports() {
    let program = std::fs::read(env!("CARGO_BIN_EXE_cvmtune-helper")).unwrap();
    let program = String::from_utf8_lossy(&program);
    // A panic's location names the folder of its crate.
    assert!(program.contains("crates/telemetry/"));
    for folder in [
        "/tokio-",
        "/hyper-",
        "/plotters-",
        "/tpchgen-",
        "crates/client/",
    ] {
        assert!(!program.contains(folder), "{folder}");
    }
}

#[test]
fn in_the_extension() {
    assert_one_way(
        "crates/extension/src",
        "lib sql backend worker explain hazards guard store planner paths feed settings shared server scoped",
    );
}
