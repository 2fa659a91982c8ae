use std::io::Write;

/// Says that a test cannot run here. In CI, where everything is installed, that is a failure.
#[track_caller]
pub fn skip(test_name: &str, reason: &str) {
    announce(test_name, reason);
    assert!(
        std::env::var_os("CI").is_none_or(|value| value.is_empty()),
        "{test_name} may not be skipped in CI: {reason}"
    );
}

/// Skips a test for what CI lacks: hardware counters, conda-forge's JIT or Debian's pgvector.
pub fn skip_even_in_ci(test_name: &str, reason: &str) {
    announce(test_name, reason);
}

fn announce(test_name: &str, reason: &str) {
    // The harness captures `eprintln!`, and would hide this since the test passes.
    let line = format!("SKIPPED {test_name}: {reason}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    // nextest hides that too, so `scripts/test` prints this file at the end.
    if let Some(path) = std::env::var_os("SKIPPED_TESTS_FILE") {
        let file = std::fs::File::options().append(true).open(path);
        file.unwrap().write_all(line.as_bytes()).unwrap();
    }
}
