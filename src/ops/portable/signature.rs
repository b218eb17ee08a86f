//! The schemas of out-variant kernels, and the fitting of a call's arguments to one.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::Result;
use crate::base::error::{Within, ensure, invalid, try_map, unsupported};
use crate::ir::{KernelArg, Literal};
use crate::ops::Value;

/// These never change a value, or are told by the result that the kernel is given.
const IMPLIED: [&str; 6] =
    ["dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"];

/// ExecuTorch's portable kernels, by the functional op that each computes.
static PORTABLE: LazyLock<HashMap<&str, Signature>> = LazyLock::new(|| {
    let lines = include_str!("portable.txt").lines().filter_map(|line| line.split_once(' '));
    lines.map(|(op, schema)| (op, Signature::parse(schema).expect("a valid table"))).collect()
});

#[derive(Clone, Debug)]
pub(crate) struct Signature {
    /// As in `aten::add`.
    pub name: Arc<str>,
    pub overload: Arc<str>,
    /// Without the `out` arguments, which come after these.
    pub parameters: Vec<Parameter>,
    pub out_count: usize,
    /// Whether the one `out` argument is a list.
    pub gives_list: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub name: String,
    /// Its type without the `?` of an optional or the brackets of a list.
    element: String,
    /// For a list, how many items a single value stands for.
    list: Option<usize>,
    is_optional: bool,
    pub default: Option<Value>,
}

impl Signature {
    pub fn portable(op: &str) -> Option<&'static Signature> {
        PORTABLE.get(op)
    }

    /// The portable kernel of this name, and an op that it computes.
    pub fn of_kernel(name: &str, overload: &str) -> Option<(&'static str, &'static Signature)> {
        let all = PORTABLE.iter().map(|(op, signature)| (*op, signature));
        all.filter(|(_, own)| &*own.name == name && &*own.overload == overload)
            .min_by_key(|(op, _)| *op)
    }

    /// Reads a schema as PyTorch prints it. What it returns may be left out.
    pub fn parse(schema: &str) -> Result<Self> {
        let form = || invalid!("expected NAMESPACE::NAME.OVERLOAD(ARGUMENTS, *, Tensor(a!) out)");
        let call = schema.split_once("->").map_or(schema, |(call, _)| call).trim();
        let (name, list) = call.split_once('(').ok_or_else(form)?;
        let (name, overload) = name.trim().split_once('.').unwrap_or((name.trim(), ""));
        let list = list.strip_suffix(')').filter(|_| name.contains("::")).ok_or_else(form)?;
        let (mut parameters, mut outs, mut depth) = (Vec::new(), Vec::new(), 0);
        let is_separator = |letter| {
            depth += i32::from(letter == '[') - i32::from(letter == ']');
            letter == ',' && depth == 0
        };
        for text in list.split(is_separator).map(str::trim).filter(|&text| text != "*") {
            if text.starts_with("Tensor(") && text.contains("!)") {
                outs.push(text.contains("[]"));
                continue;
            }
            ensure!(outs.is_empty(), invalid!("only the last arguments may be written"));
            parameters
                .push(Parameter::parse(text).ok_or_else(|| invalid!("cannot read {text:?}"))?);
        }
        let (out_count, gives_list) = (outs.len(), outs.contains(&true));
        ensure!(out_count == 1 || out_count > 1 && !gives_list, form());
        Ok(Self { name: name.into(), overload: overload.into(), parameters, out_count, gives_list })
    }

    /// Whether the op has this kernel's name, whatever its overload.
    pub fn is_for(&self, op: &str) -> bool {
        crate::front::graph::split_overload(op).0 == self.name.replace("::", ".")
    }

    /// Puts named arguments in the kernel's order, with its defaults and its types.
    pub fn bind(&self, args: &[(Arc<str>, Value)]) -> Result<Vec<KernelArg>> {
        for (name, value) in args {
            ensure!(
                matches!(value, Value::None)
                    || IMPLIED.contains(&&**name)
                    || self.parameters.iter().any(|parameter| parameter.name == **name),
                unsupported!("the kernel has no argument {name:?}")
            );
            if let ("layout", Value::Str(layout)) = (&**name, value) {
                ensure!(&**layout == "strided", unsupported!("ExecuTorch has no {layout} tensors"));
            }
        }
        let bind = |parameter: &Parameter| {
            let given = args.iter().find(|(name, _)| **name == parameter.name);
            let value = given.map(|(_, value)| value).or(parameter.default.as_ref());
            let bound = parameter.bind(value.unwrap_or(&Value::None));
            bound.within(|| format!("the kernel's argument {:?}", parameter.name))
        };
        try_map(&self.parameters, bind)
    }
}

impl Parameter {
    fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(' ')?;
        let (name, default) = match rest.split_once('=') {
            Some((name, default)) => (name, Some(parse_default(default.trim())?)),
            None => (rest, None),
        };
        let (is_optional, kind) = (kind.ends_with('?'), kind.trim_end_matches('?'));
        let (element, list) = match kind.strip_suffix(']').and_then(|kind| kind.split_once('[')) {
            Some((element, "")) => (element, Some(1)),
            Some((element, count)) => (element, Some(count.parse::<u8>().ok()?.into())),
            None => (kind, None),
        };
        Some(Self { name: name.trim().into(), element: element.into(), list, is_optional, default })
    }

    fn bind(&self, value: &Value) -> Result<KernelArg> {
        let misfit = || unsupported!("{} cannot be passed as {}", value.kind(), self.element);
        // Every tensor in planned memory is row-major.
        if self.is_optional && (matches!(value, Value::None) || self.element == "MemoryFormat") {
            return Ok(KernelArg::Literal(Literal::None));
        }
        let truth = |value: &Value| Some(value.fixed()? != 0.0);
        let integer = |value: &Value| match value {
            Value::Int(size) => Some(size.clone()),
            _ => None,
        };
        let literal = |literal: Option<Literal>| literal.map(KernelArg::Literal);
        let Some(count) = self.list else {
            let bound = match (self.element.as_str(), value) {
                ("Tensor", _) => value.as_tensor().map(KernelArg::Tensor),
                ("int" | "SymInt", _) | ("Scalar", Value::Int(_)) => {
                    integer(value).map(KernelArg::Int)
                }
                ("bool", _) | ("Scalar", Value::Bool(_)) => {
                    literal(truth(value).map(Literal::Bool))
                }
                ("float" | "Scalar", _) => literal(value.fixed().map(Literal::Float)),
                ("str", Value::Str(text)) => literal(Some(Literal::Str(text.to_string()))),
                ("ScalarType", Value::DType(dtype)) => {
                    literal(Some(Literal::Int(dtype.code()?.into())))
                }
                _ => None,
            };
            return bound.ok_or_else(misfit);
        };
        let items = match value {
            Value::List(items) => items.clone(),
            single => vec![single.clone(); count],
        };
        let items = items.iter();
        let bound = match self.element.as_str() {
            "Tensor" => items.map(Value::as_tensor).collect::<Option<_>>().map(KernelArg::Tensors),
            "Tensor?" => {
                let item = |item: &Value| match item {
                    Value::None => Some(None),
                    other => other.as_tensor().map(Some),
                };
                items.map(item).collect::<Option<_>>().map(KernelArg::OptionalTensors)
            }
            "int" | "SymInt" => items.map(integer).collect::<Option<_>>().map(KernelArg::Ints),
            "float" => items.map(Value::fixed).collect::<Option<_>>().map(KernelArg::Floats),
            "bool" => items.map(truth).collect::<Option<_>>().map(KernelArg::Bools),
            _ => None,
        };
        bound.ok_or_else(misfit)
    }
}

fn parse_default(text: &str) -> Option<Value> {
    if let Some(items) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        let items = items.split(',').map(str::trim).filter(|item| !item.is_empty());
        return items.map(parse_default).collect::<Option<_>>().map(Value::List);
    }
    Some(match text {
        "None" => Value::None,
        "True" | "False" => (text == "True").into(),
        _ if text.starts_with(['"', '\'']) => text.trim_matches(['"', '\'']).into(),
        _ => text.parse::<i64>().map(Value::from).or(text.parse::<f64>().map(Value::from)).ok()?,
    })
}
