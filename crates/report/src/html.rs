//! What every HTML page shares. `maud` escapes all text, and a page may load and run nothing.

use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use similar::{ChangeTag, TextDiff};

pub fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                (body)
                footer.quiet { "cvmtune " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
}

pub fn header(names: &[&str]) -> Markup {
    html! { thead { tr { @for name in names { th { (name) } } } } }
}

pub fn cells(row: &[String]) -> Markup {
    html! { @for cell in row { td { (cell) } } }
}

pub fn table(names: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
    html! { div.wide { table { (header(names)) @for row in rows { tr { (cells(&row)) } } } } }
}

pub fn list(lines: &[String]) -> Markup {
    html! { ul { @for line in lines { li { (line) } } } }
}

/// Every line of both texts, with those that only one has marked.
pub fn difference(old: &str, new: &str) -> Markup {
    let lines = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(old, new);
    html! {
        pre {
            @for change in lines.iter_all_changes() {
                @match change.tag() {
                    ChangeTag::Equal => { "  " (change.value()) }
                    ChangeTag::Delete => del { "- " (change.value()) },
                    ChangeTag::Insert => ins { "+ " (change.value()) },
                }
            }
        }
    }
}
