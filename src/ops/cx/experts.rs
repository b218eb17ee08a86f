//! Mixtures of experts. These build the form that suits a decode step; the `sorted` pass adds the
//! one for prompts.

use crate::base::size::shape;
use crate::ops::prelude::*;
use crate::wire::OpNode;

/// How many nodes may lie between a sort and the positions that it gives.
const MAX_STEPS: u32 = 12;

impl Cx {
    /// The `k` greatest scores on the last axis and their uint32 positions, as `torch.topk`.
    pub fn top_k(&self, scores: Tensor, k: impl Into<Size>) -> Result<[Tensor; 2]> {
        let (axis, k) = (self.rank_at_least(scores, 1)? - 1, k.into());
        self.check(k.is_ge(0) * k.is_le(self.size(scores, axis)), "topk: k is outside the axis")?;
        self.leading(scores, axis, &k, true)
    }

    /// Multiplies each row by its expert in a stack `[experts, in, out]`. For ids `[tokens, k]` the
    /// rows are `[tokens, 1 or k, in]`, and the result is `[tokens, k, out]`. Ids must be in range.
    pub fn expert_product(&self, rows: Tensor, stack: Tensor, ids: Tensor) -> Result<Tensor> {
        let (axis, dtype) = (self.rank(ids), self.float_dtype(rows)?);
        self.dims::<3>(stack)?;
        self.check_indexable(stack, 0, ids)?;
        ensure!(self.rank(rows) == axis + 1, invalid!("the rows need one axis more than the ids"));
        ensure!(
            self.dtype(stack) == dtype,
            invalid!("the experts are not {dtype}, as the rows are")
        );
        let a = self.unsqueeze(rows, axis)?;
        self.squeeze(self.emit(node!(GatherMmNode { a, b: stack, rhs_indices: Some(ids) }))?, axis)
    }

    /// Sums `[tokens, k, width]` by weights `[tokens, k]`, in one kernel that accumulates in float32.
    pub fn weighted_sum(&self, rows: Tensor, weights: Tensor) -> Result<Tensor> {
        self.dims::<3>(rows)?;
        self.dims::<2>(weights)?;
        self.squeeze(self.matmul(self.unsqueeze(weights, 1)?, rows)?, 1)
    }

    /// `order // k`, for positions among the `k` choices of each token.
    pub fn tokens_of_choices(&self, order: Tensor, tokens: &Size, k: &Size) -> Result<Tensor> {
        let token = self.unsqueeze(self.iota(tokens, DType::I32)?, 1)?;
        self.take(self.flatten(self.broadcast_to(token, &shape![tokens, k])?)?, 0, order)
    }

    /// The group of each row, given where the groups end.
    pub fn groups_of_rows(&self, rows: &Size, ends: Tensor) -> Result<Tensor> {
        let row = self.unsqueeze(self.iota(rows, DType::I32)?, 1)?;
        self.sum(self.ge(row, ends)?, &[1], false)
    }

    /// The sort whose order a vector is, which names each of its own positions once.
    pub fn as_permutation(&self, x: Tensor) -> Option<Tensor> {
        (self.rank(x) == 1 && self.dtype(x).is_integer() && self.dtype(x).size() >= 4)
            .then_some(())?;
        match &*self.node(x)? {
            OpNode::Argsort(_) => Some(x),
            OpNode::AsType(n) => self.as_permutation(n.x),
            _ => None,
        }
    }

    /// Whether the elements come from a sort or an argmax, and so lie in `0..limit`.
    pub fn are_positions_below(&self, x: Tensor, limit: i64) -> bool {
        self.positions_end(x, MAX_STEPS).is_some_and(|end| end <= limit)
    }

    fn positions_end(&self, x: Tensor, steps: u32) -> Option<i64> {
        let of = |x| self.positions_end(x, steps.checked_sub(1)?);
        let dtype = self.dtype(x);
        (dtype.is_integer() && dtype.size() >= 4).then_some(())?;
        match &*self.node(x)? {
            OpNode::Argsort(n) => self.size(n.x, n.axis as usize).fixed(),
            OpNode::Argmax(n) => self.size(n.x, n.axis as usize).fixed(),
            OpNode::Subtract(n) => {
                let end = self.program().number(n.a)? + 1.0;
                of(n.b).filter(|&inner| inner as f64 == end)
            }
            OpNode::Take(n) => of(n.x),
            OpNode::TakeAlongAxis(n) => of(n.x),
            node @ (OpNode::AsType(_)
            | OpNode::Reshape(_)
            | OpNode::Slice(_)
            | OpNode::Flip(_)
            | OpNode::Contiguous(_)) => of(node.inputs()[0]),
            _ => None,
        }
    }
}
