//! Renders a conversation with a model's chat template, as transformers does.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use super::Companions;
use super::settings::{chat_template, processor_template, special_tokens};
use super::to_json::to_json;
use crate::base::error::invalid;
use crate::{Error, Result};

const NAME: &str = "chat template";

/// Instructions for one rendering. Real templates take a few thousand.
const FUEL: u64 = 1_000_000;

pub(crate) struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn find(files: &Companions) -> Result<Option<Self>> {
        Self::of(chat_template(files)?, files)
    }

    /// The one that takes [`Self::parts`].
    pub fn for_images(files: &Companions) -> Result<Option<Self>> {
        Self::of(processor_template(files)?, files)
    }

    /// The content of a message that has so many images before its text.
    pub fn parts(images: usize, text: String) -> Value {
        let images = std::iter::repeat_n(context! { type => "image" }, images);
        images.chain([context! { type => "text", text }]).collect()
    }

    fn of(source: Option<String>, files: &Companions) -> Result<Option<Self>> {
        let Some(source) = source else { return Ok(None) };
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

    /// The text of these roles' messages. With `opens_answer`, up to where the next answer begins.
    pub fn render<'a>(
        &self,
        messages: impl Iterator<Item = (&'a str, impl Into<Value>)>,
        opens_answer: bool,
    ) -> Result<String> {
        let messages: Vec<Value> = messages
            .map(|(role, content)| context! { role => role, content => content.into() })
            .collect();
        let variables = context! { messages, add_generation_prompt => opens_answer, tools => (), documents => () };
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
