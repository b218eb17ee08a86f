//! The tools with which handlers build values.
//!
//! They follow PyTorch's rules, skip what would do nothing, and steer around the runtime's traps,
//! so that no handler has to. Axes are counted from zero, and shapes hold no -1.

mod attention;
mod conversation;
mod create;
mod delta_rule;
mod divide;
mod dynamic;
mod elementwise;
mod experts;
mod extrema;
mod fused;
mod index;
mod language;
mod loops;
mod matmul;
mod promote;
mod quantized;
mod random;
mod reduce;
mod regions;
mod scatter;
mod shapes;
mod sort;
mod spans;
mod state;
mod verdicts;
mod views;

use std::cell::{Ref, RefCell, RefMut};
use std::path::Path;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use smallvec::SmallVec;

pub(crate) use self::attention::Mask;
pub(crate) use self::conversation::{Capacity, FIRST_CAPACITY};
pub(crate) use self::dynamic::{MAX_INT, Past, unbounded};
pub(crate) use self::language::{LAST_POSITION, Language};
pub(crate) use self::quantized::Packed;
pub(crate) use self::views::dense_strides;
use super::prelude::*;
use super::{FromValue, complex};
use crate::base::error::{Warning, Within};
use crate::ir::{Def, Program, Type};
use crate::weights::Weight;
use crate::wire::{IntOrVid, OpNode};

/// A program under construction. Its methods take `&self`, so that calls nest.
#[derive(Clone)]
pub(crate) struct Cx {
    program: RefCell<Program>,
    registry: Arc<Registry>,
    pub settings: Settings,
    notes: RefCell<Notes>,
    spans: RefCell<HashMap<Tensor, spans::Span>>,
    /// The 0-d constants so far, by dtype and bytes.
    scalars: RefCell<HashMap<(DType, [u8; 8]), Tensor>>,
    warnings: RefCell<IndexSet<Warning, RandomState>>,
}

/// The options that handlers and passes follow.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub target: Target,
    /// The bound that the user gave for sizes that have none.
    pub default_bound: Option<i64>,
    /// Whether indices and divisors go unchecked.
    pub trusts_indices: bool,
    /// Whether kernels may be generated.
    pub has_metal_kernels: bool,
    /// Whether lowering drops the rounding of activations.
    pub has_float_activations: bool,
}

/// What lowering learns of a program, for the steps that follow.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub language: Option<Language>,
    /// Whether it was built in the type that was asked for, and so needs no casting.
    pub has_final_types: bool,
    pub has_unplanned_inputs: bool,
    /// The results of the IndexCopy nodes whose ops, in PyTorch, refuse a negative position.
    pub forward_writes: HashSet<Tensor>,
    /// The symbols that hold verdicts, each read for one check and nothing else.
    pub verdicts: HashSet<u32>,
    /// What each set of codes was made from, where the rounding of activations is dropped.
    pub unrounded: HashMap<Tensor, Tensor>,
    /// The files that hold the constants of a builder or a custom handler.
    pub files: HashSet<Arc<Path>>,
}

impl Cx {
    pub fn new(registry: Arc<Registry>, settings: Settings) -> Self {
        let (program, notes, spans, scalars, warnings) = Default::default();
        Self { program, registry, settings, notes, spans, scalars, warnings }
    }

    /// The program and its warnings.
    pub fn finish(self) -> (Program, Vec<Warning>) {
        (self.program.into_inner(), self.warnings.into_inner().into_iter().collect())
    }

    /// Moves the program into a context that may have other handlers, until they [`Cx::swap`] again.
    pub fn lend(&self, registry: Option<Arc<Registry>>) -> Cx {
        let borrower = Cx::new(registry.unwrap_or_else(|| self.registry.clone()), self.settings);
        self.swap(&borrower);
        borrower
    }

    pub fn swap(&self, other: &Cx) {
        self.program.swap(&other.program);
        self.notes.swap(&other.notes);
        self.spans.swap(&other.spans);
        self.scalars.swap(&other.scalars);
        self.warnings.swap(&other.warnings);
    }

    pub fn program(&self) -> Ref<'_, Program> {
        self.program.borrow()
    }

    pub fn program_mut(&self) -> RefMut<'_, Program> {
        self.program.borrow_mut()
    }

    pub fn notes(&self) -> Ref<'_, Notes> {
        self.notes.borrow()
    }

    pub fn notes_mut(&self) -> RefMut<'_, Notes> {
        self.notes.borrow_mut()
    }

    pub fn target(&self) -> Target {
        self.settings.target
    }

    pub(super) fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Tells the user something, once however often it is said.
    pub fn warn(&self, message: impl Into<Warning>) {
        self.warnings.borrow_mut().insert(message.into());
    }

    pub fn dtype(&self, x: Tensor) -> DType {
        self.program().ty(x).dtype
    }

    pub fn shape(&self, x: Tensor) -> Shape {
        self.program().ty(x).shape.clone()
    }

    pub fn rank(&self, x: Tensor) -> usize {
        self.program().ty(x).shape.len()
    }

    /// The size of an axis; 1 for one that the tensor lacks, such as axis 0 of a 0-d tensor.
    pub fn size(&self, x: Tensor, axis: usize) -> Size {
        self.program().ty(x).shape.get(axis).cloned().unwrap_or(Size::ONE)
    }

    pub fn numel(&self, x: Tensor) -> Size {
        product(&self.program().ty(x).shape)
    }

    /// Whether the tensor has no element on any call.
    pub fn is_empty(&self, x: Tensor) -> bool {
        self.program().ty(x).is_empty()
    }

    /// The sizes of a tensor that must have exactly `N` axes.
    pub fn dims<const N: usize>(&self, x: Tensor) -> Result<[Size; N]> {
        let sizes = self.shape(x).into_vec().try_into();
        sizes.map_err(|shape| invalid!("expected {N} axes, not the shape {shape:?}"))
    }

    /// The rank of a tensor that must have at least `least` axes.
    pub fn rank_at_least(&self, x: Tensor, least: usize) -> Result<usize> {
        let shape = self.shape(x);
        ensure!(shape.len() >= least, invalid!("expected {least} or more axes, not {shape:?}"));
        Ok(shape.len())
    }

    /// The dtype of a tensor that must be floating.
    pub fn float_dtype(&self, x: Tensor) -> Result<DType> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_float(), invalid!("expected a floating tensor, not {dtype}"));
        Ok(dtype)
    }

    /// The node that makes a value.
    pub fn node(&self, x: Tensor) -> Option<Arc<OpNode>> {
        match self.program().def(x) {
            Def::Node(node) => Some(node.clone()),
            _ => None,
        }
    }

    /// The data of a constant.
    pub fn weight(&self, x: Tensor) -> Option<Weight> {
        self.program().constant(x).map(|constant| constant.data.clone())
    }

    pub fn ty(&self, x: Tensor) -> Type {
        self.program().ty(x).clone()
    }

    /// The value of a node's operand, if it is the same on every call and not negative.
    pub fn literal(&self, operand: &IntOrVid) -> Option<usize> {
        self.program().resolve(operand).fixed()?.try_into().ok()
    }

    /// A size as a node's operand.
    pub fn operand(&self, size: impl Into<Size>) -> Result<IntOrVid> {
        self.program_mut().operand(size.into())
    }

    pub fn operands(&self, sizes: &[Size]) -> Result<Vec<IntOrVid>> {
        sizes.iter().map(|size| self.operand(size)).collect()
    }

    /// Appends a node that has one result. Its operands must be as [`Program::infer`] wants them.
    pub fn emit(&self, node: OpNode) -> Result<Tensor> {
        let types = self.program().infer(&node)?;
        // Many nodes throw on an empty result, and there is nothing to compute.
        if types[0].is_empty() && !matches!(node, OpNode::BroadcastTo(_)) {
            return self.full(&types[0].shape, 0, types[0].dtype);
        }
        Ok(self.program_mut().push_typed(node, types)?[0])
    }

    pub fn emit_all(&self, node: OpNode) -> Result<SmallVec<[Tensor; 1]>> {
        self.program_mut().push(node)
    }

    /// Runs the handler of another op: `cx.call("aten.cat", [("tensors", parts.into())])`.
    pub fn call<'a>(
        &self,
        op: &str,
        args: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Value> {
        let args = args.into_iter().map(|(name, value)| (name.into(), value));
        self.dispatch(&Args::new(op, args)).within(|| op)
    }

    /// As [`Cx::call`], for an op that gives one tensor.
    pub fn call_tensor<const N: usize>(
        &self,
        op: &str,
        args: [(&str, Value); N],
    ) -> Result<Tensor> {
        Tensor::from_value(&self.call(op, args)?)
    }

    /// Runs an op's handler, and takes back what it emitted if it fails.
    pub(super) fn dispatch(&self, args: &Args) -> Result<Value> {
        let emitted = self.program().body.len();
        let result = match complex::is_involved(args) {
            true => complex::lower(self, args),
            false => self.registry.find(args.op())?(self, args),
        };
        let result = result.and_then(|value| args.refuse_unread().map(|()| value));
        if result.is_err() {
            self.program_mut().body.truncate(emitted);
        }
        result
    }
}
