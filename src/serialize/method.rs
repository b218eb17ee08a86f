//! What the writer is given: each method's plan, and the graphs and constants of its delegates.

use std::sync::Arc;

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
    /// Its `named_slots` have the inputs; the writer adds the constants.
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

/// A method as ExecuTorch runs it: delegates and kernels, which name values by their index.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub name: String,
    /// A list comes after its items.
    pub values: Vec<PlanValue>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub steps: Vec<Step>,
    /// The tensors that have no place in the method's own memory.
    pub unplanned: Vec<usize>,
    /// The values that lie in the memory which methods share, with their offsets; and its length.
    pub shared: (Vec<(usize, u64)>, u64),
}

#[derive(Clone, Debug)]
pub(crate) enum PlanValue {
    Port(Port),
    Constant(Weight),
    Ints(Vec<usize>),
    Floats(Vec<f64>),
    Bools(Vec<bool>),
    Tensors(Vec<usize>),
    OptionalTensors(Vec<Option<usize>>),
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// The arguments are its inputs and then its outputs, without the fixed ones.
    Delegate {
        method: Box<Method>,
        args: Vec<usize>,
    },
    Kernel {
        name: Arc<str>,
        overload: Arc<str>,
        args: Vec<usize>,
    },
}

impl Plan {
    pub fn add(&mut self, value: PlanValue) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }

    pub fn leave_unplanned(&mut self, [inputs, outputs]: [bool; 2]) {
        let own_outputs = self.outputs.iter().filter(|port| outputs && !self.inputs.contains(port));
        self.unplanned.extend(self.inputs.iter().filter(|_| inputs).chain(own_outputs));
    }

    pub fn graphs(&self) -> impl Iterator<Item = &MLXGraph> {
        self.steps.iter().filter_map(|step| match step {
            Step::Delegate { method, .. } => Some(&method.graph),
            Step::Kernel { .. } => None,
        })
    }
}

impl From<Method> for Plan {
    fn from(method: Method) -> Self {
        let ports = || method.inputs.iter().chain(&method.outputs);
        let args = ports().enumerate().filter(|(_, port)| !port.is_fixed());
        let args = args.map(|(index, _)| index).collect();
        let mut plan = Plan {
            name: method.name.clone(),
            values: ports().cloned().map(PlanValue::Port).collect(),
            inputs: (0..method.inputs.len()).collect(),
            outputs: (method.inputs.len()..ports().count()).collect(),
            ..Plan::default()
        };
        if !method.is_constant() {
            plan.steps.push(Step::Delegate { method: Box::new(method), args });
        }
        plan
    }
}
