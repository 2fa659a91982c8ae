//! A tracepoint's `format` file, and the raw samples that it describes.

/// Where a tracepoint's samples hold a device's name and a size in bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Format {
    pub id: u64,
    pub size_field: &'static str,
    /// Of a `__data_loc` word, which holds the name's offset and length.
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
    /// From a line such as `field:size_t size; offset:32; size:8; signed:0;`.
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
