//! Values that follow from weights and numbers alone, computed when a float64 op first needs them.
//!
//! One with a dynamic size is computed at that size's bound, if each call's value is a corner of
//! that one, as a table of positions is.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::arithmetic;
use super::rules::{is_among, is_operand, short_name};
use crate::Array;
use crate::interpret::evaluate;
use crate::ir::Inst;
use crate::ops::driver::dtypes::stand_in;
use crate::ops::prelude::*;
use crate::weights::Weight;

const MAX_ELEMENTS: usize = 1 << 24;
/// Bounds the recursion.
const MAX_DEPTH: usize = 200;

pub(super) struct Constant {
    /// As in PyTorch.
    pub dtype: DType,
    pub shape: Shape,
    /// The shape at its bounds.
    pub bounds: Vec<usize>,
    source: Source,
    depth: usize,
    array: OnceCell<Option<Array>>,
}

enum Source {
    Stored(Weight),
    Call(Call),
}

pub(super) struct Call {
    pub op: Arc<str>,
    pub args: Vec<(Arc<str>, Operand)>,
    /// Which of the op's results it is.
    pub result: usize,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// PyTorch does not compute it in float64 either, so the op's handler serves.
    Narrow,
    /// It only moves elements, so the handler serves if it gets their bits as integers.
    Bits,
    Wide,
}

#[derive(Clone)]
pub(super) enum Operand {
    Tensor(Rc<Constant>),
    List(Vec<Operand>),
    Plain(Value),
}

/// How many more elements may be held.
pub(super) struct Budget(Cell<usize>);

impl Default for Budget {
    fn default() -> Self {
        Self((8 * MAX_ELEMENTS).into())
    }
}

impl Operand {
    pub fn items(&self) -> &[Operand] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    pub fn tensor(&self) -> Option<&Constant> {
        match self {
            Self::Tensor(constant) => Some(constant),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Plain(value) => value.fixed(),
            _ => None,
        }
    }
}

impl Constant {
    pub fn stored(data: &Weight) -> Option<Rc<Self>> {
        let shape = data.shape().iter().map(|&size| size.into()).collect();
        Self::new(data.dtype(), shape, Source::Stored(data.clone()), 0)
    }

    pub fn computed(dtype: DType, shape: Shape, call: Call) -> Option<Rc<Self>> {
        let depth = call.tensors().map(|operand| operand.depth + 1).max().unwrap_or(0);
        (depth <= MAX_DEPTH && call.keeps_corners(&shape)).then_some(())?;
        Self::new(dtype, shape, Source::Call(call), depth)
    }

    fn new(dtype: DType, shape: Shape, source: Source, depth: usize) -> Option<Rc<Self>> {
        let bounds = shape.iter().map(|size| usize::try_from(size.upper_bound()).ok());
        let bounds: Vec<usize> = bounds.collect::<Option<_>>()?;
        let count = bounds.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?;
        let constant = Self { dtype, shape, bounds, source, depth, array: OnceCell::new() };
        (1..=MAX_ELEMENTS).contains(&count).then(|| constant.into())
    }

    pub fn array(&self, budget: &Budget) -> Option<&Array> {
        let compute = || {
            budget.0.set(budget.0.get().checked_sub(self.bounds.iter().product())?);
            let array = match &self.source {
                Source::Stored(data) => data.read().ok()?,
                Source::Call(call) if call.way == Way::Wide => {
                    arithmetic::compute(call, self, budget)?
                }
                Source::Call(call) => call.by_handler(budget)?,
            };
            (array.dtype() == self.dtype && array.shape() == self.bounds).then_some(array)
        };
        self.array.get_or_init(compute).as_ref()
    }

    /// The elements, or the parts of complex ones.
    pub fn values(&self, budget: &Budget) -> Option<Vec<f64>> {
        let array = self.array(budget)?;
        match self.dtype {
            DType::Complex128 => Some(array.elements().collect()),
            _ => array.to_f64().ok(),
        }
    }
}

impl Call {
    pub fn arg(&self, name: &str) -> Option<&Operand> {
        let found = self.args.iter().find(|(own, _)| **own == *name).map(|(_, operand)| operand);
        found.filter(|operand| !matches!(operand, Operand::Plain(Value::None)))
    }

    fn tensors(&self) -> impl Iterator<Item = &Constant> {
        self.args.iter().flat_map(|(_, operand)| operand.items()).filter_map(Operand::tensor)
    }

    /// Whether its result on any call is a corner of that at the sizes' bounds.
    fn keeps_corners(&self, shape: &Shape) -> bool {
        let mut is_fixed = self.tensors().all(|operand| dynamic(&operand.shape).is_empty());
        for (name, operand) in &self.args {
            for item in operand.items() {
                match item {
                    Operand::Plain(Value::Int(size) | Value::Bool(size))
                        if size.fixed().is_none() =>
                    {
                        is_fixed = false;
                        if !is_among(name, "size shape end output_size") || !size.known_ge(0) {
                            return false;
                        }
                    }
                    Operand::Plain(Value::DynamicFloat(_)) | Operand::List(_) => return false,
                    _ => {}
                }
            }
        }
        match short_name(&self.op) {
            _ if is_fixed && dynamic(shape).is_empty() => true,
            "view" | "_unsafe_view" | "reshape" | "flatten" | "squeeze" => {
                self.tensors().all(|operand| runs(&operand.shape) == runs(shape))
            }
            "cat" | "concat" | "select" | "repeat" | "repeat_interleave" => {
                self.tensors().all(|operand| dynamic(&operand.shape) == dynamic(shape))
            }
            "slice" => self.arg("start").is_none_or(|start| start.number() >= Some(0.0)),
            // It refuses to sum along a dynamic axis.
            "matmul" | "mm" | "bmm" | "einsum" | "sum" | "mean" => self.way == Way::Wide,
            name => {
                let others = "arange outer polar expand unsqueeze permute transpose t stack alias \
                    clone contiguous detach meshgrid";
                is_among(name, others) || arithmetic::is_elementwise(name)
            }
        }
    }

    fn by_handler(&self, budget: &Budget) -> Option<Array> {
        let cx = Cx::new(Registry::standard(), Default::default());
        let args = self.args.iter().map(|(name, operand)| {
            let as_bits = self.way == Way::Bits
                && is_operand(short_name(&self.op), name)
                && !is_among(name, "start end step");
            Some((&**name, argument(&cx, operand, as_bits, budget)?))
        });
        let results = cx.call(&self.op, args.collect::<Option<Vec<_>>>()?).ok()?.flatten();
        let array = run(&cx, results.get(self.result)?.as_tensor()?)?;
        match self.way {
            Way::Bits => retyped(&array, DType::F64),
            _ => Some(array),
        }
    }
}

fn dynamic(shape: &Shape) -> Vec<&Size> {
    shape.iter().filter(|size| size.fixed().is_none()).collect()
}

/// The dynamic sizes, and the product of the fixed ones before, between and after them.
fn runs(shape: &Shape) -> (Vec<&Size>, Vec<Size>) {
    (dynamic(shape), shape.split(|size| size.fixed().is_none()).map(product).collect())
}

fn retyped(array: &Array, dtype: DType) -> Option<Array> {
    Array::new(dtype, array.shape(), array.bytes().to_vec()).ok()
}

fn argument(cx: &Cx, operand: &Operand, as_bits: bool, budget: &Budget) -> Option<Value> {
    Some(match operand {
        Operand::Tensor(constant) => {
            let data = Weight::from_array(constant.array(budget)?.clone());
            let data = match as_bits {
                true => {
                    let wide = data.cast(DType::F64).ok()?.read().ok()?;
                    Weight::from_array(retyped(&wide, DType::I64)?)
                }
                false => data.cast(stand_in(constant.dtype)).ok()?,
            };
            cx.program_mut().add_constant("operand".into(), data).into()
        }
        Operand::Plain(Value::None) => Value::None,
        // It would be taken for bits.
        Operand::Plain(_) if as_bits => return None,
        Operand::List(items) => {
            let items = items.iter().map(|item| argument(cx, item, as_bits, budget));
            Value::List(items.collect::<Option<_>>()?)
        }
        Operand::Plain(Value::Int(size)) => size.fixed().unwrap_or(size.upper_bound()).into(),
        Operand::Plain(value) => value.clone(),
    })
}

/// Runs a program that has no inputs.
fn run(cx: &Cx, result: Tensor) -> Option<Array> {
    let mut arrays = HashMap::<Tensor, Array>::default();
    let read = |arrays: &HashMap<Tensor, Array>, x| match cx.weight(x) {
        Some(data) => data.read().ok(),
        None => arrays.get(&x).cloned(),
    };
    for inst in &cx.program().body {
        let Inst::Node(node) = inst else { return None };
        node.is_repeatable().then_some(())?;
        let operands = node.inputs().into_iter().map(|x| read(&arrays, x));
        let mut results = evaluate(node, &operands.collect::<Option<Vec<_>>>()?).ok()?.into_iter();
        node.for_each_output(&mut |x| arrays.extend(results.next().map(|array| (x, array))));
    }
    read(&arrays, result)
}
