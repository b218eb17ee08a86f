//! The values of constant methods, from which runners learn about a model.

use std::str::FromStr;

use serde_json::Value as Json;

use crate::base::error::{ensure, invalid};
use crate::ir::{Literal, Output};
use crate::ops::Cx;
use crate::weights::Weight;
use crate::{Array, Error, Result};

/// What a method without inputs returns. See [`Compiler::constant`](crate::Compiler::constant).
///
/// It parses from `2048`, `0.5`, `true`, `[0, 2]`, `int32[3, 3]` or `"text"`. Anything else that
/// does not begin like a list or a quoted string is text too.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Constant {
    /// As for `use_kv_cache`.
    Bool(bool),
    /// As for `get_max_seq_len`.
    Int(i64),
    /// A 64-bit float.
    Float(f64),
    /// Text.
    Str(String),
    /// One output for each item, as for `get_eos_ids`.
    List(Vec<Constant>),
    /// One int32 vector, as for `get_kv_heads`. It may not be empty.
    Int32Tensor(Vec<i32>),
    /// Any tensor that has elements.
    Tensor(Array),
    /// Python's `None`.
    None,
}

impl Constant {
    /// Appends the value to a program's outputs.
    pub(crate) fn output(&self, cx: &Cx) -> Result<()> {
        let output = match self {
            Self::Bool(truth) => Output::Fixed(Literal::Bool(*truth)),
            Self::Int(number) => Output::Fixed(Literal::Int(*number)),
            Self::Float(number) => Output::Fixed(Literal::Float(*number)),
            Self::Str(text) => Output::Fixed(Literal::Str(text.clone())),
            Self::None => Output::Fixed(Literal::None),
            Self::Tensor(array) => {
                ensure!(!array.bytes().is_empty(), invalid!("the tensor is empty"));
                ensure!(
                    array.dtype().is_native(),
                    invalid!("the runtime has no {}", array.dtype())
                );
                let data = Weight::from_array(array.clone());
                Output::Tensor(cx.program_mut().add_constant("value".into(), data))
            }
            Self::List(items) => return items.iter().try_for_each(|item| item.output(cx)),
            Self::Int32Tensor(values) => {
                ensure!(!values.is_empty(), invalid!("the tensor is empty"));
                Output::Tensor(cx.constant(&[values.len()], values)?)
            }
        };
        cx.program_mut().outputs.push(output);
        Ok(())
    }

    fn from_json(json: Json) -> Result<Self> {
        match json {
            Json::Bool(truth) => Ok(truth.into()),
            Json::Number(number) => number.to_string().parse(),
            Json::String(text) => Ok(text.into()),
            Json::Array(items) => {
                items.into_iter().map(Self::from_json).collect::<Result<_>>().map(Self::List)
            }
            other => Err(invalid!("a constant cannot hold {other}")),
        }
    }
}

impl FromStr for Constant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unreadable = |error: &dyn std::fmt::Display| invalid!("cannot read {text}: {error}");
        if let Some(list) = text.strip_prefix("int32").filter(|rest| rest.starts_with('[')) {
            return serde_json::from_str(list).map(Self::Int32Tensor).map_err(|e| unreadable(&e));
        }
        if text.starts_with(['[', '"']) {
            return Self::from_json(serde_json::from_str(text).map_err(|e| unreadable(&e))?);
        }
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return text.parse().map(Self::Int).map_err(|e| unreadable(&e));
        }
        Ok(match (text, text.parse::<f64>()) {
            ("true" | "True", _) => true.into(),
            ("false" | "False", _) => false.into(),
            (_, Ok(number)) if number.is_finite() => number.into(),
            _ => text.into(),
        })
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Constant {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, &str => Str, String => Str);

impl<T: Into<Constant>> From<Vec<T>> for Constant {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Constant>, const N: usize> From<[T; N]> for Constant {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
