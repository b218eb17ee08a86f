//! What the writer is given: a method's signature, its graph and its constants.

use crate::DType;
use crate::ir::Literal;
use crate::weights::Weight;
use crate::wire::delegate::MLXGraph;

/// A method that is one call of the MLX delegate.
///
/// One with no instructions and only [`Port::Fixed`] ports gets no delegate. That is a constant
/// method, such as `get_max_seq_len`.
#[derive(Clone, Debug)]
pub(crate) struct Method {
    pub name: String,
    /// Those that are not fixed match `graph.input_map`, in order.
    pub inputs: Vec<Port>,
    /// Those that are not fixed match `graph.output_map`, in order.
    pub outputs: Vec<Port>,
    /// The writer adds the constants' `named_slots`.
    pub graph: MLXGraph,
    /// The name in the model and the data of each constant Tid, in order.
    pub constants: Vec<(String, Weight)>,
}

/// An input or output of a method.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Port {
    /// `sizes` are upper bounds when the tensor is `dynamic`.
    Tensor { dtype: DType, sizes: Vec<i64>, dynamic: bool },
    /// An integer that is known only at run time.
    Int,
    /// In the method's signature, but not passed to the delegate.
    Fixed(Literal),
}

impl Port {
    pub(super) fn is_fixed(&self) -> bool {
        matches!(self, Self::Fixed(_))
    }
}

impl Method {
    pub(super) fn is_constant(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).all(Port::is_fixed)
            && self.graph.instruction_chains.iter().all(|chain| chain.instructions.is_empty())
    }
}
