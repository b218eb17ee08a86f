//! The ATen graph: a program as PyTorch recorded it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Warning;
use crate::base::size::{Shape, Size};
pub(crate) use crate::ir::Source;
use crate::weights::Weight;

/// The upper bound of a dynamic size that was exported without one, unless the user sets another.
pub(crate) const DEFAULT_BOUND: i64 = 1024;

/// One method of a model.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// Indexed by [`ValueId`], for the regions too.
    pub values: Vec<ValueInfo>,
    /// The caller's arguments in order, mixed with the values that the model holds.
    pub inputs: Vec<Input>,
    /// In an order in which every value is defined before it is used.
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    /// The nodes are right only for the calls on which these hold.
    pub guards: Vec<Guard>,
    /// What the user should know about how the graph was read.
    pub warnings: Vec<Warning>,
    /// The held tensors that are parameters.
    pub parameters: BTreeSet<ValueId>,
    /// The positions, among those passed at export, of the inputs that have become state.
    pub former_inputs: Vec<usize>,
    /// The buffers that have been joined with a twin, and whether no other could have been that.
    pub twins: BTreeMap<ValueId, bool>,
}

impl Graph {
    pub fn value(&self, id: ValueId) -> &ValueInfo {
        &self.values[id.0 as usize]
    }

    /// What PyTorch recorded of a value, if it is a tensor.
    pub fn record(&self, id: ValueId) -> Option<&TensorRecord> {
        match &self.value(id).recorded {
            Recorded::Tensor(record) => Some(record),
            _ => None,
        }
    }

    /// The caller's arguments.
    pub fn passed(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(|input| matches!(input, Input::User(_) | Input::Frozen(_)))
    }

    /// The results for the caller.
    pub fn returned(&self) -> impl Iterator<Item = &Arg> {
        self.outputs.iter().filter_map(|output| match output {
            Output::User(arg) => Some(arg),
            Output::Update { .. } => None,
        })
    }

    /// Adds each call of an op to `counts`, those inside regions too.
    pub fn count_ops(&self, counts: &mut BTreeMap<String, usize>) {
        let mut pending = vec![&self.nodes];
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                match counts.get_mut(&*node.op) {
                    Some(count) => *count += 1,
                    None => _ = counts.insert(node.op.to_string(), 1),
                }
                pending.extend(node.regions().map(|region| &region.nodes));
            }
        }
    }

    /// What an input holds after a call, if the call changes it.
    pub fn written_value(&self, input: ValueId) -> Option<ValueId> {
        self.outputs.iter().find_map(|output| match *output {
            Output::Update { target, value } if target == input && value != input => Some(value),
            _ => None,
        })
    }

    /// Each plain tensor of the model: its value, name and data.
    pub fn held(&self) -> impl Iterator<Item = (ValueId, &str, &Weight)> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Held { value, name, data } => Some((*value, name.as_str(), data)),
            _ => None,
        })
    }

    pub fn add_value(&mut self, info: ValueInfo) -> ValueId {
        self.values.push(info);
        ValueId(self.values.len() as u32 - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(pub u32);

#[derive(Clone, Debug)]
pub(crate) struct ValueInfo {
    pub name: Arc<str>,
    pub recorded: Recorded,
}

/// What PyTorch knew of a value. Its symbols are the graph's own, and lowering binds them.
#[derive(Clone, Debug)]
pub(crate) enum Recorded {
    /// Shared, since most are repeats of a few.
    Tensor(Arc<TensorRecord>),
    Int(Size),
    /// A truth value, a float, or a size that no integer expression describes.
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct TensorRecord {
    pub dtype: DType,
    /// An axis is `None` where no integer expression describes it.
    pub shape: Vec<Option<Size>>,
    /// Where the elements lay in PyTorch's storage, if that is known.
    pub layout: Option<Layout>,
}

/// Strides and offset, in elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub strides: Shape,
    pub offset: Size,
}

#[derive(Clone, Debug)]
pub(crate) enum Input {
    /// A tensor or an integer that the caller passes.
    User(ValueId),
    /// An argument that export froze. It stays in the signature.
    Frozen(Arg),
    /// A parameter, buffer or lifted constant, under its name in the model.
    Held { value: ValueId, name: String, data: Weight },
    /// A held tensor of a Python subclass, such as a quantised weight.
    Subclass { value: ValueId, name: String, class: Arc<Subclass> },
}

/// What a tensor subclass pickled. The members of a nested one are named `outer.inner`.
#[derive(Clone, Debug)]
pub(crate) struct Subclass {
    /// With its module: `torchao.quantization.IntxUnpackedToInt8Tensor`.
    pub class: String,
    pub tensors: Vec<(String, Weight)>,
    /// A dtype that we lack is a string (`torch.int4`); an object, a list of class and arguments.
    pub attributes: Vec<(String, Arg)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Output {
    /// A result for the caller.
    User(Arg),
    /// What `target`, the value of an [`Input`], holds after the call.
    Update { target: ValueId, value: ValueId },
}

/// Something that export assumed of the inputs' sizes.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    /// 0 or 1, in the inputs' symbols.
    pub truth: Size,
    /// In Python, such as `x.shape[0] % 2 == 0`.
    pub text: String,
}

/// One call of an op.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Such as `aten.add.Tensor`, `aten.relu.default`, `higher_order.cond` or `operator.mul`.
    pub op: Arc<str>,
    /// By the names in the op's schema; defaults are left out. Nameless ones are `0`, `1`, ….
    pub args: Vec<(Arc<str>, Arg)>,
    /// Every result, with lists flattened; `None` where the op returned None.
    pub results: Vec<Option<ValueId>>,
    pub source: Source,
}

impl Node {
    pub fn arg(&self, name: &str) -> Option<&Arg> {
        self.args.iter().find(|(key, _)| &**key == name).map(|(_, arg)| arg)
    }

    /// No ATen op takes a region, which spares a walk over a graph the reading of most arguments.
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        let args = if self.op.starts_with("aten.") { &[] } else { self.args.as_slice() };
        args.iter().filter_map(|(_, arg)| match arg {
            Arg::Region(region) => Some(&**region),
            _ => None,
        })
    }
}

/// Splits `aten.add.Tensor` into `aten.add` and `Tensor`.
pub(crate) fn split_overload(op: &str) -> (&str, &str) {
    match op.bytes().enumerate().filter(|&(_, byte)| byte == b'.').nth(1) {
        Some((dot, _)) => (&op[..dot], &op[dot + 1..]),
        None => (op, "default"),
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Arg {
    None,
    Value(ValueId),
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(f64, f64),
    /// Also a device (`cpu`), layout (`strided`), memory format (`channels_last`) or op name.
    Str(Arc<str>),
    DType(DType),
    List(Vec<Arg>),
    Region(Arc<Region>),
}

/// The body of a higher-order op. It reads only its parameters.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub params: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub results: Vec<Arg>,
}

impl Arg {
    pub fn as_value(&self) -> Option<ValueId> {
        if let Self::Value(id) = *self { Some(id) } else { None }
    }

    /// The items of nested lists in order, or else the argument itself.
    pub fn items(&self) -> Vec<&Self> {
        match self {
            Self::List(list) => list.iter().flat_map(Self::items).collect(),
            single => vec![single],
        }
    }

    /// The values among its items.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.items().into_iter().filter_map(Self::as_value)
    }

    /// Whether it is this value, or a list that holds it.
    pub fn names(&self, id: ValueId) -> bool {
        self.any_value(&|own| own == id)
    }

    pub fn any_value(&self, test: &impl Fn(ValueId) -> bool) -> bool {
        matches!(self, Self::Value(own) if test(*own))
            || matches!(self, Self::List(items) if items.iter().any(|item| item.any_value(test)))
    }

    pub fn rename(&mut self, old: ValueId, new: ValueId) {
        match self {
            Self::Value(own) if *own == old => *own = new,
            Self::List(items) => items.iter_mut().for_each(|item| item.rename(old, new)),
            _ => {}
        }
    }
}
