//! Work that runs as one generated Metal kernel.
//!
//! A kernel's header is a comment that holds its description, so any machine can run and check it.
//! The text that a description gives is thus part of the file format, and must not change.

mod metal;

use serde::{Deserialize, Serialize};

use crate::DType;
use crate::wire::MetalKernelNode;

const MARK: &str = "// aten-mlx ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fused {
    Chain(Chain),
    DeltaRule(DeltaRule),
}

/// Element-wise steps, with one thread for each element of the last one's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub inputs: Vec<Load>,
    pub steps: Vec<Step>,
}

/// How a thread finds its element of a row-major input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    pub kind: Kind,
    /// The axes of the grid that the input has, the innermost first. It is broadcast on the others.
    pub along: [bool; 3],
    pub window: Option<Window>,
}

/// Every `step`th element from `start` on, `len` in all, of rows of `pitch`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub pitch: u32,
    pub start: u32,
    pub step: u32,
    pub len: u32,
}

/// It is computed in float32, and then rounded to `kind`. A truth value is 0 or 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub op: Op,
    /// Earlier steps.
    pub of: Vec<usize>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    Load(usize),
    /// The bits of a float32.
    Number(u32),
    Cast,
    Neg,
    Abs,
    Square,
    Sqrt,
    Rsqrt,
    Reciprocal,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Silu,
    Gelu,
    GeluTanh,
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    Minimum,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    Where,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Float32,
    Float16,
    Bfloat16,
    Bool,
}

/// The gated delta rule, token by token, with one thread for each row of a head's state.
///
/// It takes queries, keys, values, decays and rates as `[batch, key heads, sharing or 1, tokens,
/// width]`, and the state. It gives the outputs and the new state. All are float32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeltaRule {
    /// How many value heads share each key head.
    pub sharing: u32,
    pub key_width: u32,
    pub value_width: u32,
}

impl Kind {
    const ALL: [(Self, DType); 4] = [
        (Self::Float32, DType::F32),
        (Self::Float16, DType::F16),
        (Self::Bfloat16, DType::BF16),
        (Self::Bool, DType::Bool),
    ];

    pub fn of(dtype: DType) -> Option<Self> {
        Self::ALL.into_iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
    }

    pub fn dtype(self) -> DType {
        Self::ALL[self as usize].1
    }
}

impl Op {
    fn arity(self) -> usize {
        use Op::*;
        match self {
            Load(_) | Number(_) => 0,
            Add | Subtract | Multiply | Divide | Maximum | Minimum => 2,
            Less | LessEqual | Equal | NotEqual => 2,
            Where => 3,
            _ => 1,
        }
    }
}

impl Fused {
    /// The node, without its operands, results and threads.
    pub fn node(&self) -> MetalKernelNode {
        let source = metal::body(self);
        let header = format!("{MARK}{}\n", serde_json::to_string(self).unwrap_or_default());
        let hash =
            header.bytes().chain(source.bytes()).fold(0xcbf2_9ce4_8422_2325u64, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
        let (inputs, outputs) = match self {
            Self::Chain(chain) => (chain.inputs.len(), 1),
            Self::DeltaRule(_) => (6, 2),
        };
        MetalKernelNode {
            name: format!("fused_{hash:016x}"),
            source,
            header: Some(header),
            input_names: (0..inputs).map(|index| format!("in{index}")).collect(),
            output_names: (0..outputs).map(|index| format!("out{index}")).collect(),
            ..Default::default()
        }
    }

    /// What a kernel computes, if its text is exactly what its description gives.
    pub fn of(node: &MetalKernelNode) -> Option<Self> {
        let fused: Self = serde_json::from_str(node.header.as_ref()?.strip_prefix(MARK)?).ok()?;
        if let Self::Chain(Chain { inputs, steps }) = &fused {
            let is_sound = |(at, Step { op, of, .. }): (usize, &Step)| {
                let has_input = !matches!(op, Op::Load(input) if *input >= inputs.len());
                has_input && of.len() == op.arity() && of.iter().all(|&earlier| earlier < at)
            };
            (!steps.is_empty() && steps.iter().enumerate().all(is_sound)).then_some(())?;
        }
        let own = fused.node();
        let is_plain = node.ensure_row_contiguous
            && !node.atomic_outputs
            && node.template_arg_names.is_empty();
        let has_names =
            (&own.input_names, &own.output_names) == (&node.input_names, &node.output_names);
        let counts = (node.inputs.len(), node.outputs.len())
            == (own.input_names.len(), own.output_names.len());
        (own.source == node.source && is_plain && has_names && counts).then_some(fused)
    }
}
