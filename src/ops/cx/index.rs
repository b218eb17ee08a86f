//! Reads at computed positions. The runtime does not check them, and wraps negative ones once.

use crate::ops::prelude::*;

impl Cx {
    /// Replaces an axis with the axes of `index`, as `x[:, index]` does.
    pub fn take(&self, x: Tensor, axis: usize, index: Tensor) -> Result<Tensor> {
        self.rank_at_least(x, axis + 1)?;
        self.emit(node!(TakeNode { x, index: index.into(), axis: axis as i32 }))
    }

    /// As `torch.take_along_dim`: the other axes of `x` and `indices` broadcast.
    pub fn take_along(&self, x: Tensor, axis: usize, indices: Tensor) -> Result<Tensor> {
        self.rank_at_least(x, axis + 1)?;
        self.emit(node!(TakeAlongAxisNode { x, indices, axis: axis as i32 }))
    }

    /// Counts negative indices from the end of an axis of this size.
    pub fn wrap_indices(&self, index: Tensor, size: &Size) -> Result<Tensor> {
        self.choose(self.lt(index, 0)?, self.add(index, size)?, index)
    }
}
