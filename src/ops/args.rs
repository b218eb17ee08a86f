//! The arguments of one call of an op, by their names in its schema.

use std::cell::Cell;
use std::sync::Arc;

use super::Value;
use super::driver::Site;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::size::{Shape, Size};
use crate::front::graph::{Region, split_overload};
use crate::ir::Tensor;
use crate::{DType, Result};

/// These say where and how PyTorch stores a tensor, which never changes its values.
const PLACEMENT: [&str; 5] =
    ["device", "pin_memory", "memory_format", "non_blocking", "requires_grad"];

/// An argument left at its default is absent. One that the handler does not read is refused.
pub(crate) struct Args<'a> {
    op: &'a str,
    values: Vec<(Arc<str>, Value, Cell<bool>)>,
    /// The node that makes this call, unless a handler or the builder does.
    pub(super) site: Option<Site<'a>>,
}

impl<'a> Args<'a> {
    pub fn new(op: &'a str, values: impl IntoIterator<Item = (Arc<str>, Value)>) -> Self {
        let values = values.into_iter().map(|(name, value)| (name, value, Cell::new(false)));
        Self { op, values: values.collect(), site: None }
    }

    /// The same call with other arguments.
    pub(super) fn with_values(&self, values: Vec<(Arc<str>, Value)>) -> Self {
        Self { site: self.site, ..Self::new(self.op, values) }
    }

    /// As in `aten.add.Tensor`.
    pub fn op(&self) -> &str {
        self.op
    }

    /// As in `Tensor` or `default`.
    pub fn overload(&self) -> &str {
        split_overload(self.op).1
    }

    /// `None` if the argument is absent or None. `self|input` names one that overloads name apart.
    pub fn opt<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        let names = || name.as_bytes().split(|&byte| byte == b'|');
        let found = self.values.iter().find(|(key, ..)| names().any(|name| name == key.as_bytes()));
        let Some((key, value, read)) = found else { return Ok(None) };
        read.set(true);
        Option::from_value(value).within(|| format!("argument {key:?}"))
    }

    pub fn get<T: FromValue>(&self, name: &str) -> Result<T> {
        self.opt(name)?.ok_or_else(|| invalid!("the argument {name:?} is missing"))
    }

    pub fn or<T: FromValue>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.opt(name)?.unwrap_or(default))
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.get(name)
    }

    /// A tensor or a number.
    pub fn value(&self, name: &str) -> Result<Value> {
        self.get(name)
    }

    /// An axis, counted from zero. A 0-d tensor has axis 0, as in PyTorch.
    pub fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        wrap_axis(self.get(name)?, rank)
    }

    pub fn axis_or(&self, name: &str, rank: usize, default: i64) -> Result<usize> {
        wrap_axis(self.or(name, default)?, rank)
    }

    /// Distinct axes in the order given. Those of a 0-d tensor are dropped.
    pub fn axes(&self, name: &str, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(dims) = self.opt::<Vec<i64>>(name)? else { return Ok(None) };
        let mut axes = Vec::new();
        for dim in dims {
            let axis = wrap_axis(dim, rank)?;
            ensure!(!axes.contains(&axis), invalid!("axis {axis} is named twice"));
            axes.push(axis);
        }
        axes.retain(|&axis| axis < rank);
        Ok(Some(axes))
    }

    /// One number for each of `count` axes, from that many or from one. An empty list is absent.
    pub fn per_axis<T: FromValue + Clone>(
        &self,
        name: &str,
        count: usize,
    ) -> Result<Option<Vec<T>>> {
        let values: Vec<T> = self.or(name, Vec::new())?;
        match values.as_slice() {
            [] => Ok(None),
            [one] => Ok(Some(vec![one.clone(); count])),
            all if all.len() == count => Ok(Some(values)),
            all => Err(invalid!("{name:?} has {} entries for {count} axes", all.len())),
        }
    }

    /// Marks arguments that cannot change the result as read.
    pub fn ignore(&self, names: &[&str]) {
        self.values
            .iter()
            .filter(|(key, ..)| names.contains(&&**key))
            .for_each(|arg| arg.2.set(true));
    }

    /// Every argument in order, all marked as read.
    pub fn all(&self) -> Vec<(Arc<str>, Value)> {
        self.values.iter().for_each(|(.., read)| read.set(true));
        self.values.iter().map(|(name, value, _)| (name.clone(), value.clone())).collect()
    }

    /// Whether the test holds for any argument. It marks none as read.
    pub(super) fn any(&self, test: impl Fn(&Value) -> bool) -> bool {
        self.values.iter().any(|(_, value, _)| test(value))
    }

    /// Whether anything reads this result. A handler may return None for one that is not used.
    pub fn is_used(&self, result: usize) -> bool {
        self.site.is_none_or(|site| site.is_used(result))
    }

    /// How many results the graph holds for this call, with lists flattened.
    pub fn result_count(&self) -> Option<usize> {
        self.site.map(Site::result_count)
    }

    pub(super) fn refuse_unread(&self) -> Result<()> {
        for (name, value, read) in &self.values {
            match value {
                Value::Str(layout) if &**name == "layout" => ensure!(
                    &**layout == "strided",
                    unsupported!("the MLX delegate has no {layout} tensors")
                ),
                Value::None => {}
                _ => ensure!(
                    read.get() || PLACEMENT.contains(&&**name),
                    unsupported!("the argument {name:?} is not supported")
                ),
            }
        }
        Ok(())
    }
}

/// Counts an axis from zero. A 0-d tensor has axis 0, as in PyTorch.
pub(crate) fn wrap_axis(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!((-count..count).contains(&dim), invalid!("a tensor of rank {rank} has no axis {dim}"));
    Ok(dim.rem_euclid(count) as usize)
}

/// A type that an argument can be read as.
pub(crate) trait FromValue: Sized {
    fn from_value(value: &Value) -> Result<Self>;
}

macro_rules! readers {
    ($($target:ty, $wanted:literal { $($pattern:pat => $read:expr),+ })*) => {$(
        impl FromValue for $target {
            fn from_value(value: &Value) -> Result<Self> {
                match value {
                    $($pattern => $read,)+
                    Value::Complex(_) => Err(unsupported!("it may not be complex")),
                    other => Err(invalid!("expected {}, not {}", $wanted, other.kind())),
                }
            }
        }
    )*};
}

readers! {
    Tensor, "a tensor" { Value::Tensor(tensor) => Ok(*tensor) }
    Size, "an integer" { Value::Int(size) | Value::Bool(size) => Ok(size.clone()) }
    i64, "an integer" { Value::Int(size) | Value::Bool(size) => size.fixed().ok_or_else(dynamic) }
    i32, "an integer" { value @ Value::Int(_) => {
        let number = i64::from_value(value)?;
        number.try_into().map_err(|_| unsupported!("{number} does not fit 32 bits"))
    } }
    bool, "a bool" { value @ (Value::Bool(_) | Value::Int(_)) => Ok(i64::from_value(value)? != 0) }
    f64, "a number" {
        value @ (Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::DynamicFloat(_)) => {
            value.fixed().ok_or_else(dynamic)
        }
    }
    String, "a string" { Value::Str(text) => Ok(text.to_string()) }
    DType, "a dtype" { Value::DType(dtype) => Ok(dtype.on_device()) }
    Arc<Region>, "a function" { Value::Region(region) => Ok(region.clone()) }
}

fn dynamic() -> crate::Error {
    unsupported!("it must be the same on every call")
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::None => Ok(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// A single value counts as a list of one, as for `int[1]` in a schema.
impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::List(items) => items.iter().map(T::from_value).collect(),
            single => Ok(vec![T::from_value(single)?]),
        }
    }
}

impl FromValue for Shape {
    fn from_value(value: &Value) -> Result<Self> {
        Vec::from_value(value).map(Shape::from_vec)
    }
}
