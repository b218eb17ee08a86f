//! Views, and tensors joined from pieces.

use crate::ir::Def;
use crate::ops::prelude::*;
use crate::wire::OpNode;

impl Cx {
    pub fn reshape(&self, x: Tensor, shape: &[Size]) -> Result<Tensor> {
        let origin = self.unreshaped(x);
        match [x, origin].into_iter().find(|&x| *self.program().ty(x).shape == *shape) {
            Some(same) => Ok(same),
            None => self.emit(node!(ReshapeNode { x: origin, shape: self.operands(shape)? })),
        }
    }

    /// What a value is a reshape of, or the value itself.
    pub(super) fn unreshaped(&self, mut x: Tensor) -> Tensor {
        while let Def::Node(node) = self.program().def(x)
            && let OpNode::Reshape(n) = &**node
        {
            x = n.x;
        }
        x
    }

    /// Gives a run of axes other sizes. An empty run inserts axes.
    pub fn reshape_axes(
        &self,
        x: Tensor,
        axes: std::ops::Range<usize>,
        sizes: &[Size],
    ) -> Result<Tensor> {
        let shape = self.shape(x);
        ensure!(
            axes.start <= axes.end && axes.end <= shape.len(),
            invalid!("{shape:?} has no axes {axes:?}")
        );
        self.reshape(x, &[&shape[..axes.start], sizes, &shape[axes.end..]].concat())
    }

    /// Merges a run of axes into one.
    pub fn merge_axes(&self, x: Tensor, axes: std::ops::Range<usize>) -> Result<Tensor> {
        let merged = product(self.shape(x).get(axes.clone()).unwrap_or_default());
        self.reshape_axes(x, axes, &[merged])
    }

    pub fn flatten(&self, x: Tensor) -> Result<Tensor> {
        self.reshape(x, &[self.numel(x)])
    }

    pub fn unsqueeze(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.reshape_axes(x, axis..axis, &[Size::ONE])
    }

    /// Drops an axis of size 1.
    pub fn squeeze(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.reshape_axes(x, axis..axis + 1, &[])
    }

    /// Adds leading axes of size 1 until there are `rank`.
    pub fn with_rank(&self, x: Tensor, rank: usize) -> Result<Tensor> {
        self.reshape_axes(x, 0..0, &vec![Size::ONE; rank.saturating_sub(self.rank(x))])
    }

    /// Shapes a vector to broadcast along one axis of a tensor of this rank.
    pub fn on_axis(&self, vector: Tensor, axis: usize, rank: usize) -> Result<Tensor> {
        let size = |position| if position == axis { self.numel(vector) } else { Size::ONE };
        self.reshape(vector, &(0..rank).map(size).collect::<Shape>())
    }

    pub fn broadcast_to(&self, x: Tensor, shape: &[Size]) -> Result<Tensor> {
        if *self.shape(x) == *shape {
            return Ok(x);
        }
        self.emit(node!(BroadcastToNode { x, shape: self.operands(shape)? }))
    }

    /// The shape to which all the tensors broadcast.
    pub fn common_shape(&self, tensors: &[Tensor]) -> Result<Shape> {
        tensors.iter().try_fold(Shape::new(), |shape, &x| broadcast_shapes(&shape, &self.shape(x)))
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&self, x: Tensor, order: &[usize]) -> Result<Tensor> {
        if order.iter().copied().eq(0..self.rank(x)) {
            return Ok(x);
        }
        self.emit(node!(TransposeNode { x, perm: order.iter().map(|&axis| axis as i32).collect() }))
    }

    pub fn swap_axes(&self, x: Tensor, a: usize, b: usize) -> Result<Tensor> {
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.permute(x, &(0..self.rank(x)).map(swapped).collect::<Vec<_>>())
    }

    pub fn move_axis(&self, x: Tensor, from: usize, to: usize) -> Result<Tensor> {
        if from == to {
            return Ok(x);
        }
        let mut order: Vec<usize> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to.min(order.len()), from);
        self.permute(x, &order)
    }

    /// Swaps the last two axes.
    pub fn transposed(&self, x: Tensor) -> Result<Tensor> {
        let rank = self.rank_at_least(x, 2)?;
        self.swap_axes(x, rank - 2, rank - 1)
    }

    /// The bounds must lie in order within the axis on every call.
    pub fn slice(
        &self,
        x: Tensor,
        axis: usize,
        start: impl Into<Size>,
        stop: impl Into<Size>,
    ) -> Result<Tensor> {
        self.slice_by(x, axis, &start.into(), &stop.into(), 1)
    }

    pub fn slice_by(
        &self,
        x: Tensor,
        axis: usize,
        start: &Size,
        stop: &Size,
        step: i32,
    ) -> Result<Tensor> {
        if *start == 0 && *stop == self.size(x, axis) && step == 1 {
            return Ok(x);
        }
        let (axis, start, stop) = (self.operand(axis)?, self.operand(start)?, self.operand(stop)?);
        self.emit(node!(SliceNode { x, axis, start, stop, step }))
    }

    /// One position of an axis, without that axis.
    pub fn select(&self, x: Tensor, axis: usize, position: impl Into<Size>) -> Result<Tensor> {
        let position = position.into();
        self.squeeze(self.slice(x, axis, &position, &position + 1)?, axis)
    }

    /// `x` with `update`, cast and broadcast, in place of a slice.
    pub fn set_slice(
        &self,
        x: Tensor,
        axis: usize,
        start: &Size,
        stop: &Size,
        step: i32,
        update: Tensor,
    ) -> Result<Tensor> {
        let update = self.cast(update, self.dtype(x))?;
        if start == stop {
            return Ok(x);
        }
        if *start == 0 && *stop == self.size(x, axis) && step == 1 {
            return self.broadcast_to(update, &self.shape(x));
        }
        let (axis, start, stop) = (self.operand(axis)?, self.operand(start)?, self.operand(stop)?);
        self.emit(node!(SliceUpdateNode { dst: x, update, axis, start, stop, step }))
    }

    /// Consecutive pieces of these sizes, which add up to the axis.
    pub fn split(&self, x: Tensor, axis: usize, sizes: &[Size]) -> Result<Vec<Tensor>> {
        let total = sizes.iter().fold(Size::ZERO, |sum, size| sum + size);
        self.check(
            total.is_eq(self.size(x, axis)),
            "the sizes of a split do not add up to the axis",
        )?;
        let mut start = Size::ZERO;
        let piece = |size: &Size| {
            let stop = &start + size;
            self.slice(x, axis, std::mem::replace(&mut start, stop.clone()), stop)
        };
        sizes.iter().map(piece).collect()
    }

    /// Joins tensors of one rank, promoted to one dtype.
    pub fn concat(&self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        let mut tensors = self.promote_all(parts)?;
        if tensors.iter().any(|&part| self.size(part, axis) != 0) {
            tensors.retain(|&part| self.size(part, axis) != 0);
        }
        match *tensors {
            [only] => Ok(only),
            _ => self.emit(node!(ConcatenateNode { tensors, axis: axis as i32 })),
        }
    }

    pub fn stack(&self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        match *parts {
            [only] => self.unsqueeze(only, axis),
            _ => {
                self.emit(node!(StackNode { tensors: self.promote_all(parts)?, axis: axis as i32 }))
            }
        }
    }

    /// Casts tensors to their common dtype, in which 0-d ones count fully.
    pub fn promote_all(&self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let dtype = tensors.iter().map(|&x| self.dtype(x)).reduce(DType::promote);
        let dtype = dtype.ok_or_else(|| invalid!("the list of tensors is empty"))?;
        tensors.iter().map(|&x| self.cast(x, dtype)).collect()
    }

    /// Adds a number before and after each axis in `widths`. Negative widths crop.
    pub fn pad(
        &self,
        mut x: Tensor,
        widths: &[(usize, Size, Size)],
        value: impl Into<Value>,
    ) -> Result<Tensor> {
        let (value, dtype) = (value.into(), self.dtype(x));
        // Pad passes its value through float32, and throws on some empty operands.
        let (least, greatest) = dtype.integer_range();
        let exact = |number: &f64| {
            dtype.is_float()
                || (least.max(-1 << 24) as f64..=greatest.min(1 << 24) as f64).contains(number)
        };
        let constant_value = value.fixed().filter(exact).filter(|_| !self.is_empty(x));
        let mut pad_width = vec![Size::ZERO; 2 * self.rank(x)];
        for (axis, before, after) in widths {
            self.rank_at_least(x, axis + 1)?;
            x = self.slice(
                x,
                *axis,
                (-before).at_least(0),
                self.size(x, *axis) + after.at_most(0),
            )?;
            let (before, after) = (before.at_least(0), after.at_least(0));
            if constant_value.is_some() {
                (pad_width[2 * axis], pad_width[2 * axis + 1]) = (before, after);
                continue;
            }
            let border = |width| self.full(&self.resized(x, *axis, width), &value, dtype);
            x = self.concat(&[border(before)?, x, border(after)?], *axis)?;
        }
        match constant_value.filter(|_| pad_width.iter().any(|width| *width != 0)) {
            None => Ok(x),
            Some(number) => self.emit(node!(PadNode {
                x,
                pad_width: self.operands(&pad_width)?,
                mode: "constant".into(),
                constant_value: number as f32,
            })),
        }
    }

    /// The shape of `x` with another size on one axis.
    pub fn resized(&self, x: Tensor, axis: usize, size: impl Into<Size>) -> Shape {
        let mut shape = self.shape(x);
        if let Some(entry) = shape.get_mut(axis) {
            *entry = size.into();
        }
        shape
    }

    pub fn flip(&self, x: Tensor, axes: &[usize]) -> Result<Tensor> {
        let axes = axes.iter().filter(|&&axis| !self.size(x, axis).known_le(1));
        let axes: Vec<i32> = axes.map(|&axis| axis as i32).collect();
        if axes.is_empty() {
            return Ok(x);
        }
        let (start, stop) = (self.operand(-1)?, self.operand(i32::MIN + 1)?);
        let reversed = match self.target() >= Target::V1_5 {
            true => self.emit(node!(FlipNode { x, axes }))?,
            false => axes.into_iter().try_fold(x, |x, axis| {
                self.emit(node!(SliceNode { x, axis: self.operand(axis)?, start, stop, step: -1 }))
            })?,
        };
        if self.target().has(MlxBug::ReversedView) {
            self.contiguous(reversed)
        } else {
            Ok(reversed)
        }
    }

    /// The same values in dense memory.
    pub fn contiguous(&self, x: Tensor) -> Result<Tensor> {
        self.emit(node!(ContiguousNode { x }))
    }
}
