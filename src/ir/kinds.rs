//! Families of nodes that behave alike.

use crate::wire::OpNode::{self, *};

/// What an elementwise node takes and gives. Its operands broadcast and have one dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Elementwise {
    /// Any dtype in, the same out.
    Any,
    Numeric,
    Float,
    /// Integers or bool.
    Bits,
    Logical,
    /// Any dtype in, bool out.
    Comparison,
}

/// The kind of a node that maps each position by itself. Where and AsType are not among them.
pub(crate) fn elementwise(node: &OpNode) -> Option<Elementwise> {
    Some(match node {
        Add(_) | Multiply(_) | Maximum(_) | Minimum(_) | Clip(_) | Abs(_) => Elementwise::Any,
        Subtract(_) | Neg(_) | Sign(_) | Square(_) | Remainder(_) | Power(_) => {
            Elementwise::Numeric
        }
        // The runtime's FloorDivide neither floors nor keeps integers.
        Divide(_) | FloorDivide(_) | Atan2(_) | LogAddExp(_) | Gelu(_) | Silu(_) | Sigmoid(_)
        | Tanh(_) | Rsqrt(_) | Sqrt(_) | Reciprocal(_) | Log(_) | Log2(_) | Log10(_) | Log1p(_)
        | Exp(_) | Expm1(_) | Erf(_) | Sin(_) | Cos(_) | Tan(_) | Arcsin(_) | Arccos(_)
        | Arctan(_) | Sinh(_) | Cosh(_) | Arcsinh(_) | Arccosh(_) | Arctanh(_) | Floor(_)
        | Ceil(_) | Round(_) | Trunc(_) => Elementwise::Float,
        BitwiseAnd(_) | BitwiseOr(_) | BitwiseXor(_) | BitwiseInvert(_) => Elementwise::Bits,
        LogicalAnd(_) | LogicalOr(_) | LogicalNot(_) => Elementwise::Logical,
        Less(_) | LessEqual(_) | Greater(_) | GreaterEqual(_) | Equal(_) | NotEqual(_) => {
            Elementwise::Comparison
        }
        _ => return None,
    })
}

/// Whether the node maps each position by itself.
pub(crate) fn is_pointwise(node: &OpNode) -> bool {
    elementwise(node).is_some() || matches!(node, Where(_) | AsType(_))
}

/// Whether MLX may return the node's operand's own memory, with no kernel.
pub(crate) fn is_view(node: &OpNode) -> bool {
    matches!(
        node,
        IdCopy(_)
            | Reshape(_)
            | Transpose(_)
            | ExpandDims(_)
            | Squeeze(_)
            | BroadcastTo(_)
            | Slice(_)
            | Split(_)
            | AsStrided(_)
            | Flip(_)
    )
}

/// Whether the host reads a tensor, and so waits for the GPU.
pub(crate) fn waits(node: &OpNode) -> bool {
    matches!(node, ItemInt(_) | IndexCopy(_) | UpdateAndAttend(_))
}

/// The MLX ops of a node other than If and Scan. Views and arithmetic on sizes have none.
pub(crate) fn launches(node: &OpNode) -> usize {
    match node {
        // The runtime builds these from elementwise ops.
        Silu(_) => 2,
        Gelu(n) if n.approximate == "tanh" => 9,
        Gelu(_) => 5,
        _ if waits(node) => 1,
        _ => {
            usize::from(!(is_view(node) || matches!(node, Noop(_)) || node.vid_output().is_some()))
        }
    }
}

/// The weight of a convolution. Its first axis is that of the result's channels.
pub(crate) fn convolution_weight(node: &OpNode) -> Option<super::Tensor> {
    Some(match node {
        Conv1D(n) => n.w,
        Conv2D(n) => n.w,
        Conv3D(n) => n.w,
        ConvTranspose1D(n) => n.w,
        ConvTranspose2D(n) => n.w,
        ConvTranspose3D(n) => n.w,
        _ => return None,
    })
}

/// The axes of a reduction, and whether it keeps them.
pub(crate) fn reduction(node: &mut OpNode) -> Option<(&mut [i32], bool)> {
    Some(match node {
        Sum(n) => (&mut n.axes, n.keepdims),
        Prod(n) => (&mut n.axes, n.keepdims),
        Mean(n) => (&mut n.axes, n.keepdims),
        Var(n) => (&mut n.axes, n.keepdims),
        Std(n) => (&mut n.axes, n.keepdims),
        LogSumExp(n) => (&mut n.axes, n.keepdims),
        Max(n) => (&mut n.axes, n.keepdims),
        Min(n) => (&mut n.axes, n.keepdims),
        Any(n) => (&mut n.axes, n.keepdims),
        All(n) => (&mut n.axes, n.keepdims),
        Argmax(n) => (std::slice::from_mut(&mut n.axis), n.keepdims),
        Argmin(n) => (std::slice::from_mut(&mut n.axis), n.keepdims),
        _ => return None,
    })
}
