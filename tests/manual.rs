//! The manual's links and its index. The guest test runs the tutorial's commands.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let folders = ["", "docs"].map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    let files = folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .collect()
}

/// The page's text without its code blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// A heading's anchor, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading
        .trim()
        .chars()
        .filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text
        .split("](")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(')')?.0));
    targets
        .filter(|target| !target.starts_with("https://"))
        .map(String::from)
        .collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.to_owned()
    } else {
        page.with_file_name(file)
    };
    let is_wanted =
        |line: &str| line.starts_with('#') && anchor(line.trim_start_matches('#')) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let readme = Path::new(ROOT).join("README.md");
    assert!(
        leads_somewhere(&readme, "docs/sql.md#cvmtunestatus")
            && !leads_somewhere(&readme, "docs/sql.md#absent")
    );
    let broken = |page: &PathBuf| {
        let all = links(page)
            .into_iter()
            .filter(|link| !leads_somewhere(page, link));
        Vec::from_iter(all.map(|link| format!("{}: {link}", page.display())))
    };
    assert_eq!(Vec::from_iter(pages().iter().flat_map(broken)), [""; 0]);
}

#[test]
fn the_index_lists_every_page() {
    let index = Path::new(ROOT).join("docs/README.md");
    let listed = Vec::from_iter(links(&index).iter().map(|link| index.with_file_name(link)));
    let is_missing = |page: &&PathBuf| {
        page.parent() == index.parent() && **page != index && !listed.contains(page)
    };
    assert_eq!(pages().iter().find(is_missing), None);
}

#[test]
fn the_manual_stays_short() {
    let is_in_the_manual = |page: &PathBuf| {
        page.ends_with("README.md") || page.starts_with(Path::new(ROOT).join("docs"))
    };
    let manual = Vec::from_iter(pages().into_iter().filter(is_in_the_manual));
    let words = |page| fs::read_to_string(page).unwrap().split_whitespace().count();
    let size = (manual.len(), manual.iter().map(words).sum::<usize>());
    assert!(size.0 <= 24 && size.1 <= 24_000, "{size:?}");
}
