//! The `tojson` of chat templates, which is Python's `json.dumps`. Jinja's own escapes for HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::template::refusal;

const MAX_DEPTH: usize = 64;
const MAX_INDENT: usize = 64;

struct Style {
    indent: Option<usize>,
    comma: String,
    colon: String,
    sort_keys: bool,
}

pub(super) fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(|flag| flag == Some(true));
    let indent: Option<usize> = options.get("indent")?;
    if indent > Some(MAX_INDENT) {
        return Err(refusal("tojson's indent is too wide"));
    }
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => {
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
        }
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let (sort_keys, only_ascii) = (flag("sort_keys")?, flag("ensure_ascii")?);
    options.assert_all_used()?;
    let text = Style { indent, comma, colon, sort_keys }.write(value, 0)?;
    let escape = |unit: u16| match unit {
        ..0x7f => char::from(unit as u8).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    Ok(if only_ascii { text.encode_utf16().map(escape).collect() } else { text })
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_DEPTH {
            return Err(refusal("tojson's value is nested too deeply"));
        }
        let (open, close, items): (_, _, Result<Vec<_>, Error>) = match value.kind() {
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let item = self.write(&value.get_item(key)?, depth + 1)?;
                    Ok(format!("{}{}{item}", serde_json::Value::from(key.to_string()), self.colon))
                };
                ('{', '}', keys.iter().map(entry).collect())
            }
            ValueKind::Seq | ValueKind::Iterable => {
                ('[', ']', value.try_iter()?.map(|item| self.write(&item, depth + 1)).collect())
            }
            _ => return serde_json::to_string(value).map_err(refusal),
        };
        let items = items?;
        let line = |depth: usize| match self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", " ".repeat(indent * depth)),
            _ => String::new(),
        };
        let (inner, outer) = (line(depth + 1), line(depth));
        Ok(format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.comma))))
    }
}
