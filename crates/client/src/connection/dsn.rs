//! A DSN's keys and values. The driver's own parser refuses the keys for certificates.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

pub type Options = BTreeMap<String, String>;

pub fn parse(text: &str) -> Option<Options> {
    let text = text.trim();
    match text
        .strip_prefix("postgresql://")
        .or(text.strip_prefix("postgres://"))
    {
        Some(rest) => url(rest),
        None => pairs(text),
    }
}

pub fn join(options: &Options) -> String {
    let pair = |(key, value): (&String, &String)| {
        format!(
            "{key}='{}' ",
            value.replace('\\', r"\\").replace('\'', r"\'")
        )
    };
    options.iter().map(pair).collect()
}

fn pairs(mut text: &str) -> Option<Options> {
    let mut options = Options::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let mut chars = rest[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match chars.next() {
                None if is_quoted => return None,
                None => break,
                Some('\'') if is_quoted => break,
                Some(char) if char.is_whitespace() && !is_quoted => break,
                Some('\\') => value.push(chars.next()?),
                Some(char) => value.push(char),
            }
        }
        options.insert(key.trim().into(), value);
        text = chars.as_str().trim_start();
    }
    Some(options)
}

fn url(text: &str) -> Option<Options> {
    let (credentials, text) = match text.find(['@', '/']) {
        Some(at) if text[at..].starts_with('@') => (&text[..at], &text[at + 1..]),
        _ => ("", text),
    };
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (places, dbname) = text.split_once('/').unwrap_or((text, ""));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = (places.split(','))
        .map(|place| match place.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host.trim_matches(['[', ']']), port),
            _ => (place.trim_matches(['[', ']']), ""),
        })
        .unzip();
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", dbname),
    ];
    let parts = parts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(Some);
    let extras = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('='));
    let decoded = |pair: Option<(&str, &str)>| {
        Some((
            pair?.0.into(),
            percent_decode_str(pair?.1).decode_utf8().ok()?.into(),
        ))
    };
    parts.chain(extras).map(decoded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_and_pairs_mean_the_same() {
        let url = parse("postgresql://me:a%20b'%5C@[::1]:5433/app?sslmode=verify-full").unwrap();
        let pairs =
            r"host=::1 port = 5433 user=me password='a b\'\\' dbname=app sslmode=verify-full";
        assert_eq!(Some(&url), parse(pairs).as_ref());
        assert_eq!(Some(&url), parse(&join(&url)).as_ref());
        assert_eq!(
            parse("postgres:///app?host=/run/pg"),
            parse("host=/run/pg dbname=app")
        );
        assert_eq!(parse("password='open"), None);
    }

    proptest::proptest! {
        #[test]
        fn no_text_is_a_panic(text in "(postgres://)?[a-cé=' \\\\@:/?&%,\\[\\]]{0,20}") {
            if let Some(options) = parse(&text) {
                assert!(options.len() <= text.len());
            }
        }
    }
}
