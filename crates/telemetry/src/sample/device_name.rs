//! Device names as they appear in readings and labels.

pub const MAX_NAME_BYTES: usize = 64;

/// Short text without quotes, spaces or control characters. Real names pass unchanged.
pub fn safe_name(raw: &[u8]) -> String {
    if raw.is_empty() {
        return "unnamed".into();
    }
    let safe = |&byte: &u8| match byte {
        b':' | b'.' | b'-' => char::from(byte),
        _ if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '_',
    };
    raw.iter().take(MAX_NAME_BYTES).map(safe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_text_passes() {
        for name in [
            "0000:00:04.0",
            "f8b3781a-1e82-4818-a1c3-63d806ec15bb",
            "a.virtio_mmio",
        ] {
            assert_eq!(safe_name(name.as_bytes()), name);
        }
        assert_eq!(safe_name(b"a\"}\n\x1b\xff"), "a_____");
        assert_eq!(safe_name(&[b'x'; 500]).len(), MAX_NAME_BYTES);
        assert_eq!(safe_name(b""), "unnamed");
    }
}
