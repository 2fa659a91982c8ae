//! Recognises a line by how it begins.

/// The column of a csvlog record that holds the session's id.
pub const SESSION: usize = 5;

/// Each 0 in `form` stands for a digit.
pub fn begins_like(text: &[u8], form: &[u8]) -> bool {
    let is_like = |(form, byte): (&u8, &u8)| form == byte || *form == b'0' && byte.is_ascii_digit();
    text.len() >= form.len() && form.iter().zip(text).all(is_like)
}

/// A csvlog record begins with a time and its zone, and has a session's id in its sixth column.
pub fn begins_a_record(line: &[u8]) -> bool {
    let is_session = |column: &[u8]| {
        column.contains(&b'.')
            && column
                .iter()
                .all(|it| it.is_ascii_hexdigit() || *it == b'.')
    };
    begins_like(line, b"0000-00-00 00:00:00.000 ")
        && line
            .split(|&byte| byte == b',')
            .nth(SESSION)
            .is_some_and(is_session)
}
