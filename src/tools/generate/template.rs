//! Renders a conversation with a model's chat template, as transformers does.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use serde_json::Value as Json;

use super::to_json::to_json;
use crate::base::error::invalid;
use crate::front::companions::{self, Companions};
use crate::{Error, Result};

const NAME: &str = "chat template";

/// Instructions for one rendering. Real templates take a few thousand.
const FUEL: u64 = 1_000_000;

pub(super) struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn find(files: &Companions) -> Result<Option<Self>> {
        let Some(source) = source(files)? else { return Ok(None) };
        Self::new(&source, special_tokens(files)?).map(Some).map_err(fault)
    }

    fn new(source: &str, tokens: BTreeMap<String, String>) -> Result<Self, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // In Python, none is not iterable, and text and mappings are sequences.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
        jinja.add_filter("tojson", to_json);
        jinja.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
        jinja.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(refusal)
        });
        tokens.into_iter().for_each(|(name, text)| jinja.add_global(name, text));
        // Jinja reads every line ending as a newline.
        jinja.add_template_owned(NAME, without_generation_tags(&source.replace("\r\n", "\n")))?;
        Ok(Self(jinja))
    }

    /// The text of these roles' messages, up to where the model's answer begins.
    pub fn render<'a>(&self, messages: impl Iterator<Item = (&'a str, String)>) -> Result<String> {
        let messages: Vec<Value> =
            messages.map(|(role, content)| context! { role => role, content => content }).collect();
        let variables =
            context! { messages, add_generation_prompt => true, tools => (), documents => () };
        self.0.get_template(NAME).and_then(|template| template.render(variables)).map_err(fault)
    }
}

pub(super) fn refusal(message: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn fault(error: minijinja::Error) -> Error {
    match error.kind() {
        ErrorKind::OutOfFuel => invalid!("the chat template does not end within {FUEL} steps"),
        _ => invalid!("the chat template fails").because(error),
    }
}

/// A file's JSON, or null if there is no such file.
fn json(files: &Companions, name: &str) -> Result<Json> {
    companions::find(files, name).map_or(Ok(Json::Null), |bytes| {
        serde_json::from_slice(bytes)
            .map_err(|error| invalid!("{name} is malformed").because(error))
    })
}

fn source(files: &Companions) -> Result<Option<String>> {
    if let Some(bytes) = companions::find(files, "chat_template.jinja") {
        let text = String::from_utf8(bytes.to_vec());
        return text.map(Some).map_err(|_| invalid!("chat_template.jinja is not UTF-8"));
    }
    for name in ["tokenizer_config.json", "chat_template.json"] {
        let settings = json(files, name)?;
        let template = match &settings["chat_template"] {
            Json::Null => continue,
            Json::Array(named) => named
                .iter()
                .find(|entry| entry["name"] == "default")
                .map(|entry| &entry["template"]),
            template => Some(template),
        };
        return template.and_then(Json::as_str).map(|text| Some(text.into())).ok_or_else(|| {
            invalid!("{name}: chat_template is neither text nor a list with one named \"default\"")
        });
    }
    Ok(None)
}

/// The text of `bos_token`, `eos_token` and the like.
pub(super) fn special_tokens(files: &Companions) -> Result<BTreeMap<String, String>> {
    let mut tokens = BTreeMap::new();
    for name in ["special_tokens_map.json", "tokenizer_config.json"] {
        let settings = json(files, name)?;
        let groups = [&settings, &settings["extra_special_tokens"]];
        for (key, token) in groups.into_iter().filter_map(Json::as_object).flatten() {
            if key.ends_with("_token")
                && let Some(text) = token.as_str().or(token["content"].as_str())
            {
                tokens.insert(key.clone(), text.into());
            }
        }
    }
    Ok(tokens)
}

/// `{% generation %}` marks the model's own words for training, and renders as its contents.
fn without_generation_tags(source: &str) -> String {
    let pieces = source.split_inclusive("%}").map(|piece| {
        let Some((text, tag)) = piece.rsplit_once("{%") else { return piece.into() };
        match tag.trim_matches(|c: char| c.is_whitespace() || "-+%}".contains(c)) {
            "generation" | "endgeneration" => {
                format!("{text}{{%{}", tag.replace("generation", "with"))
            }
            _ => piece.into(),
        }
    });
    pieces.collect()
}
