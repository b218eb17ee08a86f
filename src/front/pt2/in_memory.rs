//! A program whose weights are at hand, and in no archive.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value as Json;

use super::torch_save::{Stored, dtype_named};
use super::{ReadOptions, read_program, schema};
use crate::Result;
use crate::base::error::invalid;
use crate::front::graph::{Arg, Graph, Subclass};
use crate::weights::{Storage, Weight};

/// What an archive would hold in pickles.
#[derive(Deserialize)]
struct Additions {
    #[serde(default)]
    subclasses: HashMap<String, Described>,
}

#[derive(Deserialize)]
struct Described {
    class: String,
    attributes: BTreeMap<String, Json>,
}

/// `weights` go by their names in the model.
pub(crate) fn graph_in_memory(
    json: String,
    weights: &HashMap<String, Weight>,
    options: &ReadOptions,
) -> Result<Graph> {
    let json = schema::quote_non_finite(&json).unwrap_or(json);
    let Additions { subclasses } = serde_json::from_str(&json)
        .map_err(|error| invalid!("not a program's JSON").because(error))?;
    let weight = |name: &str| {
        let Some(Described { class, attributes }) = subclasses.get(name) else {
            let found = weights.get(name).cloned().map(Stored::Plain);
            return found.ok_or_else(|| invalid!("the weight {name:?} is missing"));
        };
        let members = weights.iter().filter_map(|(key, data)| {
            Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), data.clone()))
        });
        let attributes =
            attributes.iter().map(|(key, value)| (key.clone(), attribute(value))).collect();
        Ok(Stored::Subclass(
            Subclass { class: class.clone(), tensors: members.collect(), attributes }.into(),
        ))
    };
    read_program(&Storage::in_memory(json), &weight, options)
}

fn attribute(value: &Json) -> Arg {
    match value {
        Json::Null => Arg::None,
        Json::Bool(truth) => Arg::Bool(*truth),
        Json::Number(number) => {
            number.as_i64().map_or(Arg::Float(number.as_f64().unwrap_or_default()), Arg::Int)
        }
        Json::String(text) => {
            dtype_named(text).map_or_else(|| Arg::Str(text.as_str().into()), Arg::DType)
        }
        Json::Array(items) => Arg::List(items.iter().map(attribute).collect()),
        Json::Object(_) => Arg::Str("<opaque>".into()),
    }
}
