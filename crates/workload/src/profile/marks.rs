//! Parses the marks, which are the lines that a command writes to its descriptor.

pub const MOST_LINE_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Mark {
    Phase(String),
    Value(String, f64),
}

/// Cuts bytes into lines however they arrive, in bounded memory.
#[derive(Default)]
pub struct Marks(Vec<u8>);

impl Marks {
    /// Returns a mark for each finished line, or a note if the line is not a mark.
    pub fn take(&mut self, bytes: &[u8]) -> Vec<Result<Mark, String>> {
        let mut marks = Vec::new();
        for &byte in bytes {
            if byte == b'\n' {
                marks.extend(parse(&std::mem::take(&mut self.0)));
            } else if self.0.len() <= MOST_LINE_BYTES {
                self.0.push(byte);
            }
        }
        marks
    }
}

fn parse(line: &[u8]) -> Option<Result<Mark, String>> {
    if line.len() > MOST_LINE_BYTES {
        return Some(Err(format!(
            "A mark of over {MOST_LINE_BYTES} bytes was ignored."
        )));
    }
    let line = String::from_utf8_lossy(line);
    let words: Vec<_> = line.split_whitespace().collect();
    let (verb, rest) = words.split_first()?;
    let mark = match (verb.to_ascii_lowercase().as_str(), rest) {
        ("phase", [_, ..]) => Some(Mark::Phase(rest.join(" "))),
        ("value", [name, number]) => (number.parse().ok())
            .filter(|number: &f64| number.abs() < 1e100)
            .map(|number| Mark::Value((*name).into(), number)),
        _ => None,
    };
    Some(mark.ok_or_else(|| {
        format!(
            "`{}` was ignored: write `phase NAME` or `value NAME NUMBER`.",
            line.trim()
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_however_they_are_cut_or_ended() {
        let mut marks = Marks::default();
        assert_eq!(marks.take(b"\nPHASE  cold lo"), []);
        assert_eq!(
            marks.take(b"ad\r\nvalue tps 1e3\n"),
            [
                Ok(Mark::Phase("cold load".into())),
                Ok(Mark::Value("tps".into(), 1000.0))
            ]
        );
        for bad in [
            "phase",
            "load",
            "value tps",
            "value tps NaN",
            "value tps inf",
            &"phase x".repeat(99),
        ] {
            let line = format!("{bad}\n");
            assert!(matches!(marks.take(line.as_bytes())[..], [Err(_)]), "{bad}");
        }
    }
}
