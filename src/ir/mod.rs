//! Typed SSA whose nodes are the schema's nodes.
//!
//! In a node, a `Tid` names a value and a `Vid` names an interned [`Size`]. Neither is a slot:
//! slots, and the scalar nodes that compute sizes, appear only on serialization.

mod dead_code;
mod excerpt;
mod facts;
pub(crate) mod fused;
mod infer;
mod inst;
mod kernel;
pub(crate) mod kinds;
mod peak;
mod source;
mod text;
mod verify;

use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use indexmap::IndexSet;
use smallvec::SmallVec;

pub(crate) use self::excerpt::Excerpt;
pub(crate) use self::facts::Facts;
pub(crate) use self::infer::{MAX_GATHER_INDICES, broadcast_shapes, inverse_order};
pub(crate) use self::inst::{Block, If, Inst, Scan};
pub use self::kernel::Fallback;
pub(crate) use self::kernel::{Kernel, KernelArg};
pub(crate) use self::peak::peak_of;
#[cfg(test)]
pub(crate) use self::source::Metadata;
pub(crate) use self::source::{Provenance, Source, Trace};
use crate::base::error::{ensure, over_limit};
use crate::base::size::{Shape, Size, Symbol};
use crate::weights::Weight;
pub(crate) use crate::wire::Tensor;
use crate::wire::{IntOrVid, OpNode, Tid, Vid};
use crate::{DType, Result};

/// What the runtime allocates for a state, or for Full, ARange, Tri, Repeat or RandomBits.
pub(crate) const MAX_ALLOCATION: u64 = 4 << 30;
/// Sizes with more atoms than this are refused, since arithmetic on them grows exponentially.
pub(crate) const MAX_SIZE_COMPLEXITY: usize = 2_000;

/// One method.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    values: Vec<ValueData>,
    sizes: IndexSet<Size>,
    symbol_count: u32,
    pub inputs: Vec<Input>,
    pub states: Vec<State>,
    /// New instructions go to its end.
    pub body: Vec<Inst>,
    pub outputs: Vec<Output>,
    pub boundary: Boundary,
    pub provenance: Provenance,
}

/// How a caller meets the inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Boundary {
    /// What the caller knows the tensor inputs as.
    pub input_names: HashMap<Tensor, Arc<str>>,
    /// Those of the first outputs, where they have any.
    pub output_names: Vec<Arc<str>>,
    /// The position of each input that a call writes, and that of the output which is its new value.
    pub written_inputs: Vec<(usize, usize)>,
    /// The last inputs are buffers that methods share, at these offsets in memory of this length.
    pub shared_inputs: (Vec<u64>, u64),
}

#[derive(Clone, Debug)]
struct ValueData {
    ty: Type,
    def: Def,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

/// Where a value comes from.
#[derive(Clone, Debug)]
pub(crate) enum Def {
    Input,
    /// What a [`State`] holds when the call begins.
    State,
    Constant(Arc<Constant>),
    Node(Arc<OpNode>),
    /// A parameter of a Scan's body, or a result of an If, a Scan or a kernel.
    Region,
}

#[derive(Debug)]
pub(crate) struct Constant {
    pub name: Arc<str>,
    pub data: Weight,
    pub role: Role,
    /// The one element, once [`Program::number`] has read it.
    number: OnceLock<Option<f64>>,
}

/// What a constant is to the model, which decides whether it may be cast or quantised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A parameter, or a function of parameters alone.
    Parameter,
    /// A buffer, a position, a mask or a number.
    Table,
    /// Made of both kinds. It is rounded only as a layer's weight.
    Mixed,
}

impl Role {
    pub fn is_trained(self) -> bool {
        self != Self::Table
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Input {
    Tensor(Tensor),
    Fixed(Literal),
}

#[derive(Clone, Debug)]
pub(crate) enum Output {
    Tensor(Tensor),
    Int(Size),
    Fixed(Literal),
}

/// A value that a method's signature holds itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
}

/// A tensor that starts as zeros and lasts from call to call.
#[derive(Clone, Debug)]
pub(crate) struct State {
    pub name: Arc<str>,
    pub before: Tensor,
    pub after: Tensor,
    /// Whether each version of it may take its slot at once, since no check follows, and none is left
    /// waiting on the caller's memory.
    pub is_threaded: bool,
}

impl Program {
    pub fn ty(&self, tensor: Tensor) -> &Type {
        &self.values[tensor.0 as usize].ty
    }

    pub fn def(&self, tensor: Tensor) -> &Def {
        &self.values[tensor.0 as usize].def
    }

    pub fn constant(&self, tensor: Tensor) -> Option<&Constant> {
        match self.def(tensor) {
            Def::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// The element of a constant that has just one.
    pub fn number(&self, tensor: Tensor) -> Option<f64> {
        let Constant { data, number, .. } = self.constant(tensor)?;
        *number.get_or_init(|| {
            (data.byte_len() == data.dtype().size()).then_some(())?;
            data.read().ok()?.to_f64().ok()?.pop()
        })
    }

    /// Makes room for what so many graph nodes usually become, since growing strands memory.
    pub fn reserve(&mut self, nodes: usize) {
        self.values.reserve(2 * nodes);
        self.body.reserve(2 * nodes);
        self.provenance.sources.reserve(nodes);
        self.provenance.node_results.reserve(nodes);
    }

    /// One more than the greatest value id, dead values included.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Restates a value's shape in other terms, which must be equal on every call.
    pub fn restate_shape(&mut self, tensor: Tensor, shape: Shape) {
        self.values[tensor.0 as usize].ty.shape = shape;
    }

    pub fn add_value(&mut self, ty: Type, def: Def) -> Tensor {
        self.values.push(ValueData { ty, def });
        Tid(self.values.len() as u32 - 1)
    }

    /// Adds a constant that was not trained.
    pub fn add_constant(&mut self, name: Arc<str>, data: Weight) -> Tensor {
        self.add_constant_as(name, data, Role::Table)
    }

    pub fn add_constant_as(&mut self, name: Arc<str>, data: Weight, role: Role) -> Tensor {
        let shape = data.shape().iter().map(|&size| Size::from(size)).collect();
        let ty = Type { dtype: data.dtype(), shape };
        self.add_value(
            ty,
            Def::Constant(Constant { name, data, role, number: OnceLock::new() }.into()),
        )
    }

    /// A symbol that no instruction or input defines yet.
    pub fn new_symbol(&mut self, min: i64, max: i64) -> Symbol {
        self.symbol_count += 1;
        Symbol { id: self.symbol_count - 1, min, max }
    }

    pub fn intern(&mut self, size: Size) -> Vid {
        Vid(self.sizes.insert_full(size).0 as u32)
    }

    pub fn size(&self, vid: Vid) -> &Size {
        &self.sizes[vid.0 as usize]
    }

    /// A size as a node's operand.
    pub fn operand(&mut self, size: Size) -> Result<IntOrVid> {
        check_complexity(&size)?;
        let Some(value) = size.fixed() else { return Ok(IntOrVid::Vid(self.intern(size))) };
        ensure!(
            i32::try_from(value).is_ok(),
            over_limit!("the size {value} does not fit the runtime's 32-bit integers")
        );
        Ok(IntOrVid::Literal(value))
    }

    /// The size that an operand stands for.
    pub fn resolve(&self, operand: &IntOrVid) -> Size {
        match operand {
            IntOrVid::Literal(value) => Size::from(*value),
            IntOrVid::Vid(vid) => self.size(*vid).clone(),
        }
    }

    /// The types of a node's results. Fails for a node that the runtime would get wrong.
    pub fn infer(&self, node: &OpNode) -> Result<SmallVec<[Type; 1]>> {
        infer::results(self, node)
    }

    /// Appends a node, and gives it fresh results of the types that it infers.
    pub fn push(&mut self, node: OpNode) -> Result<SmallVec<[Tensor; 1]>> {
        let types = self.infer(&node)?;
        self.push_typed(node, types)
    }

    /// Appends a node with fresh results of the given types.
    pub fn push_typed(
        &mut self,
        mut node: OpNode,
        types: SmallVec<[Type; 1]>,
    ) -> Result<SmallVec<[Tensor; 1]>> {
        types.iter().flat_map(|ty| &ty.shape).try_for_each(check_complexity)?;
        let mut next = self.values.len() as u32;
        node.for_each_output_mut(&mut |out| {
            *out = Tid(next);
            next += 1;
        });
        let node = Arc::new(node);
        self.body.push(Inst::Node(node.clone()));
        Ok(types.into_iter().map(|ty| self.add_value(ty, Def::Node(node.clone()))).collect())
    }

    /// Appends a node whose results exist already, such as one whose operands were replaced.
    pub fn push_existing(&mut self, node: Arc<OpNode>) {
        node.for_each_output(&mut |out| self.values[out.0 as usize].def = Def::Node(node.clone()));
        self.body.push(Inst::Node(node));
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.body.iter().filter_map(|inst| match inst {
            Inst::Kernel(kernel) => Some(&**kernel),
            _ => None,
        })
    }

    pub fn uses_host_cache(&self) -> bool {
        self.body.iter().any(|inst| matches!(inst, Inst::Node(_)) && inst.has_effect())
    }

    pub fn calls_kernels(&self) -> bool {
        self.kernels().next().is_some()
    }

    /// The tensors that leave a call: outputs, then the new values of states.
    pub fn results(&self) -> impl Iterator<Item = Tensor> {
        let outputs = self.outputs.iter().filter_map(|output| match output {
            Output::Tensor(tensor) => Some(*tensor),
            _ => None,
        });
        outputs.chain(self.states.iter().map(|state| state.after))
    }
}

pub(crate) fn check_complexity(size: &Size) -> Result<()> {
    ensure!(
        size.complexity() <= MAX_SIZE_COMPLEXITY,
        over_limit!("a dynamic size has more than {MAX_SIZE_COMPLEXITY} parts")
    );
    Ok(())
}

impl Type {
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// Whether it has no element on any call.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&Size::ZERO)
    }

    /// Whether the two can be equal: sizes that cannot be compared are taken on trust.
    pub fn agrees_with(&self, other: &Type) -> bool {
        self.dtype == other.dtype
            && self.shape.len() == other.shape.len()
            && !self.shape.iter().zip(&other.shape).any(|(a, b)| a.known_ne(b))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// A node with the schema's defaults in the fields left out: `node!(AddNode { a, b })`.
macro_rules! node {
    ($table:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let table = $crate::wire::$table { $($field $(: $value)?,)* ..Default::default() };
        $crate::wire::OpNode::from(table)
    }};
}
pub(crate) use node;
