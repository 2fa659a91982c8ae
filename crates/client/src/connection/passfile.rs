//! `.pgpass`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use postgres::Config;
use postgres::config::Host;

use cvmtune_files::input;

const LIMIT_BYTES: u64 = 1 << 20;

pub fn password(file: Option<&Path>, config: &Config) -> Result<Option<String>> {
    let Some((file, metadata)) = file.and_then(|file| Some((file, file.metadata().ok()?))) else {
        return Ok(None);
    };
    ensure!(
        metadata.mode() & 0o077 == 0,
        "others can read the password file; run chmod 600 {}",
        file.display()
    );
    let user = config.get_user().unwrap_or_default();
    let text = input::read_text(file, LIMIT_BYTES)?;
    let of_host = |(at, host): (usize, &Host)| {
        let ports = config.get_ports();
        let port = ports.get(at).or(ports.first()).unwrap_or(&5432).to_string();
        let by_name = |name: &str| {
            find(
                &text,
                [name, &port, config.get_dbname().unwrap_or(user), user],
            )
        };
        match host {
            Host::Tcp(name) => by_name(name),
            Host::Unix(dir) => by_name(&dir.to_string_lossy()).or_else(|| by_name("localhost")),
        }
    };
    let mut passwords: Vec<_> = config.get_hosts().iter().enumerate().map(of_host).collect();
    passwords.dedup();
    // The driver sends one password to whichever host answers.
    ensure!(
        passwords.len() <= 1,
        "the DSN's hosts have different passwords in {}; name one host",
        file.display()
    );
    Ok(passwords.pop().flatten())
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| {
            let fields = fields(line);
            let fits = fields
                .iter()
                .zip(wanted)
                .all(|(field, wanted)| field == "*" || field == wanted);
            fields.into_iter().nth(4).filter(|_| fits)
        })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(char) = chars.next() {
        match char {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(char)),
            _ => field.push(char),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_line_that_fits_wins() {
        let text = "# db:*:*:*:no\r\n\r\ndb:5433:*:me:no\r\ndb:*:*:me:a\\:b\\\\\r\n*:*:*:*:last";
        assert_eq!(
            super::find(text, ["db", "5432", "app", "me"]).unwrap(),
            "a:b\\"
        );
        assert_eq!(
            super::find(text, ["db", "5432", "app", "you"]).unwrap(),
            "last"
        );
    }
}
