//! Nodes that move elements, and nodes that make them from nothing.

use smallvec::SmallVec;

use super::{Infer, fit, unify};
use crate::base::error::{ensure, invalid, over_limit};
use crate::base::size::{Shape, Size, product, shape};
use crate::ir::{MAX_ALLOCATION, Tensor, Type};
use crate::wire::{IntOrVid, MetalKernelNode, OpNode, SplitNode};
use crate::{DType, Result};

impl Infer<'_> {
    pub(super) fn shape_node(&self) -> Result<Option<Type>> {
        let (x, shape) = match self.node {
            OpNode::IdCopy(n) => (n.x, self.shape(n.x)),
            OpNode::Contiguous(n) => (n.x, self.shape(n.x)),
            OpNode::Flip(n) => (n.x, self.shape(n.x)),
            OpNode::Roll(n) => (n.x, self.shape(n.x)),
            OpNode::Tril(n) => (n.x, self.shape(n.x)),
            OpNode::Triu(n) => (n.x, self.shape(n.x)),
            OpNode::AsStrided(n) => (n.x, self.extents(&n.shape)?),
            OpNode::Reshape(n) => {
                let (from, to) = (self.shape(n.x), self.extents(&n.shape)?);
                ensure!(
                    !product(&from).known_ne(product(&to)),
                    invalid!("cannot reshape {from:?} to {to:?}")
                );
                (n.x, to)
            }
            OpNode::BroadcastTo(n) => {
                let to = self.extents(&n.shape)?;
                fit(&self.shape(n.x), &to)?;
                (n.x, to)
            }
            OpNode::Transpose(n) => {
                let from = self.shape(n.x);
                let complete = (0..from.len() as i32).all(|axis| n.perm.contains(&axis));
                ensure!(
                    complete && n.perm.len() == from.len(),
                    invalid!("{:?} is not an order of {} axes", n.perm, from.len())
                );
                (n.x, n.perm.iter().map(|&axis| from[axis as usize].clone()).collect())
            }
            OpNode::Slice(n) => (n.x, self.sliced(n.x, &n.axis, &n.start, &n.stop, n.step)?),
            OpNode::SliceUpdate(n) => {
                self.one_dtype(&[n.dst, n.update])?;
                self.require(n.step >= 1, "needs a positive step")?;
                let window = self.sliced(n.dst, &n.axis, &n.start, &n.stop, n.step)?;
                fit(&self.shape(n.update), &window)?;
                (n.dst, self.shape(n.dst))
            }
            OpNode::Concatenate(n) => {
                self.one_dtype(&n.tensors)?;
                (n.tensors[0], self.joined(&n.tensors, Some(self.axis(n.tensors[0], n.axis)?))?)
            }
            OpNode::Stack(n) => {
                self.one_dtype(&n.tensors)?;
                let mut shape = self.joined(&n.tensors, None)?;
                self.require((0..=shape.len() as i32).contains(&n.axis), "has a bad axis")?;
                shape.insert(n.axis as usize, n.tensors.len().into());
                (n.tensors[0], shape)
            }
            OpNode::Tile(n) => {
                let (from, counts) = (self.shape(n.x), self.extents(&n.reps)?);
                self.require(from.len() == counts.len(), "needs a count for each axis")?;
                (n.x, from.iter().zip(counts).map(|(size, count)| size * count).collect())
            }
            OpNode::Repeat(n) => {
                let (mut shape, axis) = (self.shape(n.x), self.axis(n.x, n.axis)?);
                shape[axis] = &shape[axis] * self.program.resolve(&n.repeats);
                return self.allocated(self.dtype(n.x), shape).map(Some);
            }
            OpNode::Pad(n) => {
                let (from, widths) = (self.shape(n.x), self.sizes(&n.pad_width));
                self.require(widths.len() == 2 * from.len(), "needs two widths for each axis")?;
                self.require(!widths.iter().any(|width| width.known_lt(0)), "cannot crop")?;
                let pairs = from.iter().zip(widths.chunks(2));
                (n.x, pairs.map(|(size, widths)| size + &widths[0] + &widths[1]).collect())
            }
            _ => return Ok(None),
        };
        Ok(Some(Type::new(self.dtype(x), shape)))
    }

    pub(super) fn source_node(&self) -> Result<Option<Type>> {
        let size = |operand| self.program.resolve(operand);
        let (dtype, shape) = match self.node {
            OpNode::Full(n) => (DType::from_code(n.scalar_type)?, self.sizes(&n.shape)),
            OpNode::Tri(n) => (DType::from_code(n.scalar_type)?, shape![size(&n.n), size(&n.m)]),
            OpNode::ARange(n) => {
                let dtype = n.scalar_type.map_or(Ok(DType::I32), DType::from_code)?;
                self.require(dtype != DType::Bool && !dtype.is_half(), "stalls in this dtype")?;
                (dtype, shape![(size(&n.stop) - size(&n.start)).ceil_div(size(&n.step))])
            }
            OpNode::RandomBits(n) => {
                self.require(matches!(n.width, 1 | 4), "has no dtype of this width")?;
                (if n.width == 1 { DType::U8 } else { DType::U32 }, self.sizes(&n.shape))
            }
            _ => return Ok(None),
        };
        self.allocated(dtype, shape).map(Some)
    }

    /// The type of a result whose size the runtime checks.
    fn allocated(&self, dtype: DType, shape: Shape) -> Result<Type> {
        self.require(shape.iter().all(|size| size.known_ge(1)), "throws on an empty result")?;
        ensure!(
            (product(&shape) * dtype.size()).bounds().0 <= MAX_ALLOCATION as i64,
            over_limit!("a {dtype} tensor of shape {shape:?} is over the runtime's 4 GiB limit")
        );
        Ok(Type::new(dtype, shape))
    }

    fn extents(&self, operands: &[IntOrVid]) -> Result<Shape> {
        let shape = self.sizes(operands);
        ensure!(!shape.iter().any(|size| size.known_lt(0)), invalid!("{shape:?} is not a shape"));
        Ok(shape)
    }

    /// The compiler clamps bounds to the axis beforehand, or has shown them to lie within it.
    /// A negative step walks the whole axis backwards.
    fn sliced(
        &self,
        x: Tensor,
        axis: &IntOrVid,
        start: &IntOrVid,
        stop: &IntOrVid,
        step: i32,
    ) -> Result<Shape> {
        let mut shape = self.shape(x);
        let axis = self.axis(x, self.program.resolve(axis).fixed().unwrap_or(-1))?;
        let (start, stop) = (self.program.resolve(start), self.program.resolve(stop));
        if step == -1 {
            self.require(start == -1 && stop == i64::from(i32::MIN) + 1, "reverses whole axes")?;
            return Ok(shape);
        }
        ensure!(
            step >= 1
                && !start.known_lt(0)
                && !stop.known_lt(&start)
                && !shape[axis].known_lt(&stop),
            invalid!("{start}..{stop} by {step} does not lie within an axis of {}", shape[axis])
        );
        shape[axis] = (stop - start).ceil_div(step);
        Ok(shape)
    }

    /// The common shape of the tensors, with their sizes along `axis` added up.
    fn joined(&self, tensors: &[Tensor], axis: Option<usize>) -> Result<Shape> {
        let mut shape = self.shape(tensors[0]);
        for &tensor in &tensors[1..] {
            let next = self.shape(tensor);
            let mismatch = || invalid!("cannot join {:?} and {next:?}", self.shape(tensors[0]));
            ensure!(next.len() == shape.len(), mismatch());
            for (position, (size, other)) in shape.iter_mut().zip(&next).enumerate() {
                *size = match axis == Some(position) {
                    true => &*size + other,
                    false => unify(size, other).ok_or_else(mismatch)?,
                };
            }
        }
        Ok(shape)
    }

    pub(super) fn split(&self, n: &SplitNode) -> Result<SmallVec<[Type; 1]>> {
        // A single size would mean the length of each chunk.
        self.require(n.sizes.len() > 1 && n.sizes.len() == n.outs.len(), "needs each size")?;
        let axis = self.axis(n.x, n.axis)?;
        let piece = |size: Size| {
            let mut ty = self.ty(n.x);
            ty.shape[axis] = size;
            ty
        };
        Ok(self.extents(&n.sizes)?.into_iter().map(piece).collect())
    }

    pub(super) fn metal_kernel(&self, n: &MetalKernelNode) -> Result<SmallVec<[Type; 1]>> {
        let mut sizes = self.extents(&n.output_shapes_flat)?.into_iter();
        let outputs = n.output_dtypes.iter().zip(&n.output_shape_lengths);
        outputs
            .map(|(&code, &rank)| {
                let shape: Shape = sizes.by_ref().take(rank as usize).collect();
                Ok(Type::new(DType::from_code(code)?, shape))
            })
            .collect()
    }
}
