//! A folder of synthetic files that stands for `/` in tests.

use std::fs;

use tempfile::TempDir;

/// A path that ends in a slash is an empty directory.
pub fn fake_root(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        if name.ends_with('/') {
            fs::create_dir_all(path).unwrap();
        } else {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
    root
}
