//! JSON as Python and Windows editors write it.

/// Words of Python's that JSON lacks. NaN becomes text, so that no setting takes it for a number.
const WORDS: [(&[u8], &[u8]); 2] = [(b"Infinity", b"1e308"), (b"NaN", b"\"NaN\"")];

pub(crate) fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The same text in the standard's JSON, which is all that runners read.
pub(crate) fn standard(text: &[u8]) -> Vec<u8> {
    let (mut rest, mut out) = (without_mark(text), Vec::with_capacity(text.len()));
    let mut is_quoted = false;
    while let Some(&byte) = rest.first() {
        let own = &rest[..if byte == b'\\' { rest.len().min(2) } else { 1 }];
        let may_be_word = !is_quoted && byte.is_ascii_uppercase();
        let word = may_be_word.then(|| WORDS.into_iter().find(|(old, _)| rest.starts_with(old)));
        let (old, new) = word.flatten().unwrap_or((own, own));
        is_quoted ^= byte == b'"';
        out.extend_from_slice(new);
        rest = &rest[old.len()..];
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_bare_words_change() {
        let given = concat!("\u{feff}", r#"{"NaN \" Infinity\\": [Infinity, -Infinity, NaN]}"#);
        let expected = r#"{"NaN \" Infinity\\": [1e308, -1e308, "NaN"]}"#;
        assert_eq!(super::standard(given.as_bytes()), expected.as_bytes());
    }
}
