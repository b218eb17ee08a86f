//! Calls of generated kernels.

use smallvec::SmallVec;

use crate::ir::Type;
use crate::ir::fused::Fused;
use crate::ops::prelude::*;

/// Threads in a group. Every Apple GPU allows at least this many for any kernel.
const GROUP: u64 = 256;

impl Cx {
    /// Every size of the grid must be at least 1.
    pub fn fused(
        &self,
        fused: &Fused,
        inputs: &[Tensor],
        outputs: &[Type],
        grid: &[Size; 3],
    ) -> Result<SmallVec<[Tensor; 1]>> {
        let mut node = fused.node();
        // An input with no axis would arrive as a reference, not as a pointer.
        node.inputs = inputs.iter().map(|&x| self.with_rank(x, 1)).collect::<Result<_>>()?;
        let most = if matches!(fused, Fused::DeltaRule(_)) { 32 } else { GROUP };
        let across = (grid[0].upper_bound() as u64).next_power_of_two().min(most);
        node.threadgroup =
            self.operands(&[across, most / across, 1].map(|count| Size::from(count as i64)))?;
        node.grid = self.operands(grid)?;
        for Type { dtype, shape } in outputs {
            node.outputs.push(Default::default());
            node.output_dtypes.push(dtype.code()?);
            node.output_shape_lengths.push(shape.len() as i32);
            node.output_shapes_flat.extend(self.operands(shape)?);
        }
        self.emit_all(node.into())
    }
}
