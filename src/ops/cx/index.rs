//! Reads at computed positions. The runtime wraps negative ones once and checks none, so a handler
//! passes its caller's through `verdicts`.

use crate::base::error::Setting;
use crate::ops::prelude::*;
use crate::wire::OpNode;

/// The bound of a length that data decides and no shape limits. Outputs are planned at their bounds.
const MAX_LENGTH_FROM_DATA: i64 = 1 << 16;

impl Cx {
    /// Replaces an axis with the axes of `index`, as `x[:, index]` does.
    pub fn take(&self, x: Tensor, axis: usize, index: Tensor) -> Result<Tensor> {
        let rank = self.rank_at_least(x, axis + 1)?;
        self.check_indexable(x, axis, index)?;
        if (0..rank).all(|other| other == axis || self.size(x, other).known_ge(1)) {
            return self.emit(node!(TakeNode { x, index: index.into(), axis: axis as i32 }));
        }
        // Take throws on a tensor that another axis makes empty.
        let taken = self.take_along(x, axis, self.on_axis(index, axis, rank)?)?;
        self.reshape_axes(taken, axis..axis + 1, &self.shape(index))
    }

    /// As `torch.take_along_dim`: the other axes of `x` and `indices` broadcast.
    pub fn take_along(&self, x: Tensor, axis: usize, indices: Tensor) -> Result<Tensor> {
        self.rank_at_least(x, axis + 1)?;
        self.check_indexable(x, axis, indices)?;
        self.emit(node!(TakeAlongAxisNode { x, indices, axis: axis as i32 }))
    }

    pub(super) fn check_indexable(&self, x: Tensor, axis: usize, index: Tensor) -> Result<()> {
        let dtype = self.dtype(index);
        ensure!(dtype.is_integer(), invalid!("indices must be integers, not {dtype}"));
        ensure!(
            self.size(x, axis) != 0 || !self.numel(index).known_ge(1),
            invalid!("axis {axis} is empty, so no index is in range")
        );
        Ok(())
    }

    /// Counts negative indices from the end of an axis of this size.
    pub fn wrap_indices(&self, index: Tensor, size: &Size) -> Result<Tensor> {
        self.choose(self.lt(index, 0)?, self.add(index, size)?, index)
    }

    /// Gives an axis one zero on the calls where it is empty, so that positions 0 and -1 exist.
    pub fn never_empty(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        let size = self.size(x, axis);
        if size.known_ge(1) {
            return Ok(x);
        }
        let filler =
            self.full(&self.resized(x, axis, size.at_least(1) - size), 0, self.dtype(x))?;
        self.concat(&[x, filler], axis)
    }

    /// Emits a sort or a scan. On the CPU, MLX divides by the axis's size, so 0 kills the process.
    pub(super) fn emit_along(
        &self,
        x: Tensor,
        axis: usize,
        node: impl FnOnce(Tensor, i32) -> OpNode,
    ) -> Result<Tensor> {
        let result = self.emit(node(self.never_empty(x, axis)?, axis as i32))?;
        self.slice(result, axis, 0, self.size(x, axis))
    }

    /// The flat positions of a mask's true elements in order, and then those of the others.
    pub fn true_first(&self, mask: Tensor) -> Result<Tensor> {
        self.ascending_order(self.not(self.flatten(mask)?)?, 0)
    }

    /// The flat positions of the elements that are not zero. Counting them stalls the GPU.
    pub fn true_positions(&self, x: Tensor) -> Result<Tensor> {
        let mask = self.flatten(self.truth(x)?)?;
        let count = self.read_int(self.sum(mask, &[0], false)?, 0, self.numel(x).upper_bound())?;
        self.slice(self.true_first(mask)?, 0, 0, count)
    }

    /// Reads the length of an op's result. The call fails if it is below `least` or too great.
    pub fn read_length(&self, length: Tensor, least: &Size, op: &str) -> Result<Size> {
        let limit = least
            .upper_bound()
            .max(MAX_LENGTH_FROM_DATA)
            .max(self.settings.default_bound.unwrap_or(0));
        self.warn(Setting::DefaultBound.warning(format!(
            "the length of the result of {op} depends on data, and is limited to {limit}; \
             raise that with Compiler::default_bound"
        )));
        self.item(length, least.bounds().0.max(0), limit)
    }

    /// For each axis of `x`, the int64 coordinates of these flat positions.
    pub fn coordinates(&self, x: Tensor, flat: Tensor) -> Result<Vec<Tensor>> {
        if self.rank(x) == 1 {
            return Ok(vec![self.cast(flat, DType::I64)?]);
        }
        let along = |axis| {
            let grid = self.broadcast_to(self.positions(x, axis, DType::I32)?, &self.shape(x))?;
            self.cast(self.take(self.flatten(grid)?, 0, flat)?, DType::I64)
        };
        (0..self.rank(x)).map(along).collect()
    }
}
