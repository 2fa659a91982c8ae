//! A tracepoint's `format` file, and the raw samples that it describes.

/// Where a tracepoint's samples hold a device's name and a size in bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Format {
    pub id: u64,
    pub size_field: &'static str,
    /// The offset of a `__data_loc` word, which holds the name's own offset and length.
    name_offset: usize,
    size_offset: usize,
    size_width: usize,
}

#[derive(Debug, PartialEq)]
pub struct Mapping<'a> {
    pub device: &'a [u8],
    pub bytes: u64,
}

struct Field<'a> {
    declaration: &'a str,
    offset: usize,
    width: usize,
}

impl Format {
    pub fn parse(text: &str, name_field: &str, size_field: &'static str) -> Result<Self, String> {
        let id = text
            .lines()
            .find_map(|line| line.strip_prefix("ID:")?.trim().parse().ok())
            .ok_or("it has no ID")?;
        let field = |name: &str| {
            text.lines()
                .filter_map(Field::parse)
                .find(|field| field.declaration.split_whitespace().last() == Some(name))
                .ok_or_else(|| format!("it has no field {name}"))
        };
        let (name, size) = (field(name_field)?, field(size_field)?);
        if !name.declaration.starts_with("__data_loc ") || name.width != 4 {
            return Err(format!("{name_field} is not a __data_loc string"));
        }
        if !matches!(size.width, 4 | 8) {
            return Err(format!(
                "{size_field} is {} bytes wide, not 4 or 8",
                size.width
            ));
        }
        Ok(Self {
            id,
            size_field,
            name_offset: name.offset,
            size_offset: size.offset,
            size_width: size.width,
        })
    }

    /// Decodes the body of a `PERF_SAMPLE_RAW` record: a length, then the tracepoint's fields.
    pub fn decode<'a>(&self, record: &'a [u8]) -> Option<Mapping<'a>> {
        let (length, rest) = record.split_first_chunk()?;
        let fields = rest.get(..u32::from_ne_bytes(*length) as usize)?;
        let bytes = match self.size_width {
            4 => u32::from_ne_bytes(word(fields, self.size_offset)?).into(),
            _ => u64::from_ne_bytes(word(fields, self.size_offset)?),
        };
        let location = u32::from_ne_bytes(word(fields, self.name_offset)?) as usize;
        let name = fields.get(location & 0xFFFF..)?.get(..location >> 16)?;
        Some(Mapping {
            device: name.strip_suffix(b"\0").unwrap_or(name),
            bytes,
        })
    }
}

fn word<const N: usize>(fields: &[u8], offset: usize) -> Option<[u8; N]> {
    fields.get(offset..)?.first_chunk().copied()
}

impl<'a> Field<'a> {
    /// Parses a line such as `field:size_t size; offset:32; size:8; signed:0;`.
    fn parse(line: &'a str) -> Option<Self> {
        let part = |key| {
            line.split(';')
                .find_map(|part| part.trim().strip_prefix(key))
        };
        Some(Self {
            declaration: part("field:")?.trim(),
            offset: part("offset:")?.parse().ok()?,
            width: part("size:")?.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const V6_1: &str = include_str!("../../../../../tests/fixtures/sample/bounced-6.1.format");
    const V6_12: &str = include_str!("../../../../../tests/fixtures/sample/bounced-6.12.format");
    const SHIFTED: &str =
        include_str!("../../../../../tests/fixtures/sample/bounced-shifted.format");

    fn parse(text: &str) -> Result<Format, String> {
        Format::parse(text, "dev_name", "size")
    }

    /// A synthetic record of 8,192 bytes for the device `0000:00:04.0`.
    fn record(name_offset: usize) -> Vec<u8> {
        let mut fields = [0xEE; 68];
        fields[name_offset..][..4].copy_from_slice(&(13u32 << 16 | 48).to_ne_bytes());
        fields[32..40].copy_from_slice(&8192u64.to_ne_bytes());
        fields[48..61].copy_from_slice(b"0000:00:04.0\0");
        [&68u32.to_ne_bytes()[..], &fields].concat()
    }

    #[test]
    fn each_kernels_layout_decodes() {
        for (text, id, name_offset) in [(V6_1, 401, 8), (V6_12, 437, 8), (SHIFTED, 388, 12)] {
            let (format, record) = (parse(text).unwrap(), record(name_offset));
            assert_eq!(format.id, id);
            assert_eq!(
                format.decode(&record),
                Some(Mapping {
                    device: b"0000:00:04.0",
                    bytes: 8192
                })
            );
            assert!((0..record.len()).all(|length| format.decode(&record[..length]).is_none()));
        }
    }

    #[test]
    fn an_unknown_layout_is_refused_not_guessed() {
        for (from, to, expected) in [
            ("ID: 401", "", "no ID"),
            ("size_t size;", "size_t length;", "no field size"),
            ("__data_loc", "__rel_loc", "not a __data_loc"),
            ("offset:32;\tsize:8", "offset:32;\tsize:3", "3 bytes wide"),
        ] {
            assert!(
                parse(&V6_1.replace(from, to))
                    .unwrap_err()
                    .contains(expected)
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_damage_to_a_format_panics(at in 0..V6_1.len(), cut in 0..20usize, noise: Vec<u8>) {
            let mut text = V6_1.as_bytes().to_vec();
            text.splice(at..(at + cut).min(V6_1.len()), noise);
            if let Ok(format) = parse(&String::from_utf8_lossy(&text)) {
                let record = record(8);
                prop_assert!(format.decode(&record).is_none_or(|found| found.device.len() < 68));
            }
        }

        #[test]
        fn no_record_or_offset_panics(
            name_offset in prop_oneof![0..80usize, Just(usize::MAX)],
            size_offset in prop_oneof![0..80usize, Just(usize::MAX)],
            length in 0..120u32,
            fields in prop::collection::vec(prop_oneof![Just(0u8), 0..40u8, any::<u8>()], 0..120),
        ) {
            let format = Format { name_offset, size_offset, ..parse(V6_1).unwrap() };
            let record = [&length.to_ne_bytes()[..], &fields].concat();
            for bytes in [&record, &fields] {
                prop_assert!(format.decode(bytes).is_none_or(|found| found.device.len() < bytes.len()));
            }
        }
    }
}
