//! Reads JSON of any length, as Python writes it, through a window that stays in the cache.
//!
//! Nothing here says why it failed. The caller then parses the text whole, which does.

use memchr::memmem;
use serde::Deserialize;

use super::schema::Text;
use crate::weights::Storage;

/// How many bytes are read at a time, unless one value is longer.
const STEP: usize = 128 << 10;

pub(super) struct Window<'j> {
    json: &'j Storage,
    text: String,
    /// Where `text` starts in the JSON.
    start: u64,
    /// How much of `text` has been taken.
    taken: usize,
}

impl<'j> Window<'j> {
    pub fn new(json: &'j Storage, start: u64) -> Self {
        Self { json, text: String::new(), start, taken: 0 }
    }

    pub fn position(&self) -> u64 {
        self.start + self.taken as u64
    }

    /// Shows `read` the text ahead, and more of it each time that it fails. It gives back a result
    /// and the text that it left.
    pub fn take<T>(&mut self, mut read: impl FnMut(&str) -> Option<(T, &str)>) -> Option<T> {
        loop {
            if let Some((result, left)) = read(&self.text[self.taken..]) {
                self.taken = self.text.len() - left.len();
                return Some(result);
            }
            self.widen()?;
        }
    }

    /// Takes `literal` if that comes next.
    pub fn skip(&mut self, literal: &str) -> Option<()> {
        let is_next = self.take(|text| match text.strip_prefix(literal) {
            Some(left) => Some((true, left)),
            None => (text.len() >= literal.len()).then_some((false, text)),
        });
        is_next?.then_some(())
    }

    /// Takes the text up to the end of the next `literal`.
    pub fn through(&mut self, literal: &str) -> Option<String> {
        self.take(|text| {
            let end = memmem::find(text.as_bytes(), literal.as_bytes())? + literal.len();
            Some((text[..end].to_owned(), &text[end..]))
        })
    }

    /// Takes all that is left of the JSON.
    pub fn rest(mut self) -> Option<String> {
        while self.end() < self.json.len() {
            self.widen()?;
        }
        self.text.drain(..self.taken);
        Some(self.text)
    }

    /// Takes an array. `item` takes each item.
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.between("[", "]", item)
    }

    /// Takes an object. `member` is given each key with the text of its value, as in [`Self::take`].
    pub fn object(
        &mut self,
        mut member: impl for<'t> FnMut(&str, &'t str) -> Option<&'t str>,
    ) -> Option<()> {
        self.between("{", "}", |window| {
            window.take(|text| {
                let (key, left) = value::<Text>(text)?;
                Some(((), member(&key, left.strip_prefix(": ")?)?))
            })
        })
    }

    fn between(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.skip(open)?;
        if self.skip(close).is_some() {
            return Some(());
        }
        loop {
            item(self)?;
            if self.skip(close).is_some() {
                return Some(());
            }
            self.skip(", ")?;
        }
    }

    fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }

    /// Drops what was taken, and reads on. Growing fourfold keeps the retries of a long value cheap.
    fn widen(&mut self) -> Option<()> {
        let (end, kept) = (self.end(), self.text.len() - self.taken);
        let more = self.json.len().checked_sub(end)?.min(STEP.max(3 * kept) as u64) as usize;
        (more > 0).then_some(())?;
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.drain(..self.taken);
        (self.start, self.taken) = (self.position(), 0);
        bytes.try_reserve_exact(more).ok()?;
        bytes.resize(kept + more, 0);
        self.json.read_at(end, &mut bytes[kept..]).ok()?;
        // A character that is cut in two is read again next time.
        self.text = String::from_utf8(bytes).unwrap_or_else(|error| {
            error.as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned()
        });
        (self.text.len() > kept).then_some(())
    }
}

/// The value that the text starts with, and what follows it. A bare number may have been cut short.
pub(super) fn value<'t, T: Deserialize<'t>>(text: &'t str) -> Option<(T, &'t str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Where the last `literal` starts.
pub(super) fn find_last(json: &Storage, literal: &str) -> Option<u64> {
    let (finder, mut block, mut end) = (memmem::Finder::new(literal), Vec::new(), json.len());
    loop {
        let start = end.saturating_sub(STEP as u64);
        block.resize((end - start) as usize, 0);
        json.read_at(start, &mut block).ok()?;
        if let Some(found) = finder.find_iter(&block).last() {
            return Some(start + found as u64);
        }
        (start > 0).then_some(())?;
        end = start + literal.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(json: impl Into<Vec<u8>>) -> Option<Vec<String>> {
        let (json, mut found) = (Storage::in_memory(json.into()), Vec::new());
        let mut window = Window::new(&json, 0);
        window.array(|window| window.take(|text| value(text)).map(|item| found.push(item)))?;
        window.rest()?.is_empty().then_some(found)
    }

    #[test]
    fn the_edge_of_the_window_may_fall_anywhere() {
        for len in (STEP - 24..STEP + 2).chain([0, 20 * STEP]) {
            let items = ["x".repeat(len), "\u{1f600}\u{e9}".into(), "\"".into()];
            let json = format!(r#"["{}", "{}", "\""]"#, items[0], items[1]);
            assert_eq!(strings(json).unwrap(), items, "{len}");
        }
    }

    #[test]
    fn faulty_text_and_other_layouts_fail() {
        assert_eq!(strings("[]"), Some(Vec::new()));
        let cases: [&[u8]; 6] =
            [b"", b"[\"a\"", b"[\"a\",\"b\"]", b"[\"a\", ]", b"[\"\xff\"]", b"[\"a\"]\xf0\x9f"];
        for json in cases {
            assert_eq!(strings(json), None, "{}", json.escape_ascii());
        }
    }

    #[test]
    fn the_last_literal_is_found_across_blocks() {
        for after in (STEP - 5..STEP + 2).chain([0, 3 * STEP]) {
            let json = Storage::in_memory(format!("key key{}", " ".repeat(after)));
            assert_eq!((find_last(&json, "key"), find_last(&json, "lock")), (Some(4), None));
        }
    }
}
