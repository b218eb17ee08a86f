//! Element-wise nodes as the steps of a kernel.

use std::collections::HashMap;

use crate::ir::Tensor;
use crate::ir::fused::{Kind, Op, Step};
use crate::ops::Cx;
use crate::wire::OpNode::{self, *};

/// Each op of a node, with the operands that it takes beside the result of the op before it.
fn ops(node: &OpNode) -> Option<Vec<(Op, Vec<Tensor>)>> {
    let op = match node {
        AsType(_) => Op::Cast,
        Neg(_) => Op::Neg,
        Abs(_) => Op::Abs,
        Square(_) => Op::Square,
        Sqrt(_) => Op::Sqrt,
        Rsqrt(_) => Op::Rsqrt,
        Reciprocal(_) => Op::Reciprocal,
        Exp(_) => Op::Exp,
        Log(_) => Op::Log,
        Tanh(_) => Op::Tanh,
        Sigmoid(_) => Op::Sigmoid,
        Silu(_) => Op::Silu,
        Gelu(n) if n.approximate == "tanh" => Op::GeluTanh,
        Gelu(_) => Op::Gelu,
        Add(_) => Op::Add,
        Subtract(_) => Op::Subtract,
        Multiply(_) => Op::Multiply,
        Divide(_) => Op::Divide,
        Maximum(_) => Op::Maximum,
        Minimum(_) => Op::Minimum,
        Less(_) => Op::Less,
        LessEqual(_) => Op::LessEqual,
        Equal(_) => Op::Equal,
        NotEqual(_) => Op::NotEqual,
        Where(n) => return Some(vec![(Op::Where, vec![n.condition, n.x, n.y])]),
        Greater(n) => return Some(vec![(Op::Less, vec![n.b, n.a])]),
        GreaterEqual(n) => return Some(vec![(Op::LessEqual, vec![n.b, n.a])]),
        Clip(n) => {
            let bounds = [(Op::Maximum, n.a_min), (Op::Minimum, n.a_max)].into_iter();
            let mut ops = Vec::from_iter(bounds.filter_map(|(op, bound)| Some((op, vec![bound?]))));
            ops.first_mut()?.1.insert(0, n.x);
            return Some(ops);
        }
        _ => return None,
    };
    Some(vec![(op, node.inputs().to_vec())])
}

/// How many launches the runtime makes of a node, if a kernel can take its place.
pub(super) fn launches(cx: &Cx, node: &OpNode, out: Tensor) -> Option<usize> {
    let ops = ops(node)?;
    node.inputs().into_iter().chain([out]).try_for_each(|x| Kind::of(cx.dtype(x)).map(drop))?;
    let cost = |op| match op {
        Op::GeluTanh => 9,
        Op::Gelu => 5,
        Op::Silu => 2,
        _ => 1,
    };
    Some(ops.into_iter().map(|(op, _)| cost(op)).sum())
}

#[derive(Default)]
pub(super) struct Translation {
    pub steps: Vec<Step>,
    /// What each load reads.
    pub operands: Vec<Tensor>,
    pub launches: usize,
    known: HashMap<Tensor, usize>,
}

impl Translation {
    pub fn of(cx: &Cx, members: &[Tensor]) -> Option<Self> {
        let mut it = Self::default();
        for &x in members {
            let (node, kind, mut before) = (cx.node(x)?, Kind::of(cx.dtype(x))?, None);
            it.launches += launches(cx, &node, x)?;
            for (op, operands) in ops(&node)? {
                let operands = operands.into_iter().map(|operand| it.step_for(cx, operand));
                let of = before.map(Some).into_iter().chain(operands).collect::<Option<_>>()?;
                before = Some(it.steps.len());
                it.steps.push(Step { op, of, kind });
            }
            it.known.insert(x, before?);
        }
        Some(it)
    }

    fn step_for(&mut self, cx: &Cx, x: Tensor) -> Option<usize> {
        if let Some(&step) = self.known.get(&x) {
            return Some(step);
        }
        // A compiler may flush a subnormal literal to zero.
        let op = match cx
            .program()
            .number(x)
            .map(|number| number as f32)
            .filter(|it| !it.is_subnormal())
        {
            Some(number) => Op::Number(number.to_bits()),
            None => {
                self.operands.push(x);
                Op::Load(self.operands.len() - 1)
            }
        };
        self.known.insert(x, self.steps.len());
        self.steps.push(Step { op, of: Vec::new(), kind: Kind::of(cx.dtype(x))? });
        Some(self.steps.len() - 1)
    }
}
