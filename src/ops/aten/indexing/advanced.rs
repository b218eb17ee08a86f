//! Indexing with several tensors, as in NumPy.

use crate::ir::MAX_GATHER_INDICES;
use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("index _unsafe_index", |cx, args| {
        read(cx, args.tensor("self")?, &args.get::<Vec<_>>("indices")?)
    });
    ops.aten("_unsafe_masked_index", masked_index);
}

/// Integer indices for some axes of a tensor.
pub(super) struct Selection {
    pub axes: Vec<usize>,
    pub indices: Vec<Tensor>,
}

impl Selection {
    /// A mask becomes the coordinates of its true elements.
    pub fn new(cx: &Cx, x: Tensor, given: &[Option<Tensor>]) -> Result<Self> {
        let (mut axes, mut indices, mut axis) = (Vec::new(), Vec::new(), 0);
        for &index in given {
            let Some(index) = index else {
                axis += 1;
                continue;
            };
            let parts = if is_mask(cx, index) {
                check_mask(cx, x, axis, index)?;
                cx.coordinates(index, cx.true_positions(index)?)?
            } else {
                let dtype = cx.dtype(index);
                ensure!(dtype.is_integer(), invalid!("cannot index with {dtype}"));
                vec![index]
            };
            axes.extend(axis..axis + parts.len());
            axis += parts.len();
            indices.extend(parts);
        }
        cx.rank_at_least(x, axis)?;
        ensure!(!axes.is_empty(), invalid!("it needs an index"));
        Ok(Self { axes, indices })
    }

    /// With indices that fail the call if they are out of range.
    pub fn checked(mut self, cx: &Cx, x: Tensor, op: &str) -> Result<Self> {
        for (&axis, index) in self.axes.iter().zip(&mut self.indices) {
            *index = cx.wrapping_index(*index, &cx.size(x, axis), op)?;
        }
        Ok(self)
    }

    /// The indices' axes replace the indexed ones if those are adjacent, and otherwise come first.
    pub fn place(&self) -> usize {
        if self.axes.windows(2).all(|pair| pair[1] == pair[0] + 1) { self.axes[0] } else { 0 }
    }

    /// The order of axes that brings the indexed ones together at their place.
    pub fn order(&self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).filter(|axis| !self.axes.contains(axis)).collect();
        order.splice(self.place()..self.place(), self.axes.iter().copied());
        order
    }

    /// `x` with the indexed axes merged into one at their place.
    pub fn merged(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        let together = cx.permute(x, &self.order(cx.rank(x)))?;
        cx.merge_axes(together, self.place()..self.place() + self.axes.len())
    }

    /// The positions on the merged axis, none of them negative.
    pub fn flat_index(&self, cx: &Cx, x: Tensor) -> Result<Tensor> {
        let mut flat = None;
        for (&axis, &index) in self.axes.iter().zip(&self.indices) {
            let size = cx.size(x, axis);
            let index = cx.wrap_indices(cx.cast(index, DType::I64)?, &size)?;
            flat = Some(flat.map_or(Ok(index), |flat| cx.add(cx.mul(flat, size)?, index))?);
        }
        flat.ok_or_else(|| invalid!("it needs an index"))
    }
}

fn is_mask(cx: &Cx, index: Tensor) -> bool {
    matches!(cx.dtype(index), DType::Bool | DType::U8)
}

fn check_mask(cx: &Cx, x: Tensor, axis: usize, mask: Tensor) -> Result<()> {
    let shape = cx.shape(mask);
    cx.rank_at_least(x, axis + shape.len())?;
    ensure!(
        !shape.iter().zip(&cx.shape(x)[axis..]).any(|(a, b)| a.known_ne(b)),
        invalid!("a mask of shape {shape:?} does not fit {:?} at axis {axis}", cx.shape(x))
    );
    Ok(())
}

/// The first axis and the mask, if a mask is the only index.
pub(super) fn lone_mask(
    cx: &Cx,
    x: Tensor,
    given: &[Option<Tensor>],
) -> Result<Option<(usize, Tensor)>> {
    let mut present = given.iter().enumerate().filter_map(|(axis, &index)| Some((axis, index?)));
    match (present.next(), present.next()) {
        (Some((axis, mask)), None) if is_mask(cx, mask) => {
            check_mask(cx, x, axis, mask).map(|()| Some((axis, mask)))
        }
        _ => Ok(None),
    }
}

fn read(cx: &Cx, x: Tensor, given: &[Option<Tensor>]) -> Result<Tensor> {
    if let Some((axis, mask)) = lone_mask(cx, x, given)? {
        let merged = cx.merge_axes(x, axis..axis + cx.rank(mask))?;
        return cx.take(merged, axis, cx.true_positions(mask)?);
    }
    let selection = Selection::new(cx, x, given)?.checked(cx, x, "index")?;
    if let [only] = *selection.indices {
        return cx.take(x, selection.place(), only);
    }
    match block_sizes(cx, x, &selection) {
        Some(slice_sizes) => gather_blocks(cx, x, &selection, slice_sizes),
        None => cx.take(selection.merged(cx, x)?, selection.place(), selection.flat_index(cx, x)?),
    }
}

/// What one index selects, if a Gather node can say so: its sizes are fixed and positive.
fn block_sizes(cx: &Cx, x: Tensor, selection: &Selection) -> Option<Vec<i32>> {
    let size = |(axis, size): (usize, &Size)| {
        size.known_ge(1).then_some(())?;
        if selection.axes.contains(&axis) { Some(1) } else { size.fixed()?.try_into().ok() }
    };
    let sizes: Option<Vec<i32>> = cx.shape(x).iter().enumerate().map(size).collect();
    sizes.filter(|_| selection.axes.len() <= MAX_GATHER_INDICES)
}

fn gather_blocks(
    cx: &Cx,
    x: Tensor,
    selection: &Selection,
    slice_sizes: Vec<i32>,
) -> Result<Tensor> {
    let mut shape = cx.common_shape(&selection.indices)?;
    let (outer, place) = (shape.len(), selection.place());
    let kept = (0..cx.rank(x)).filter(|axis| !selection.axes.contains(axis));
    shape.extend(kept.map(|axis| cx.size(x, axis)));
    let blocks = cx.emit(node!(GatherNode {
        x,
        indices: cx.promote_all(&selection.indices)?,
        axes: selection.axes.iter().map(|&axis| axis as i32).collect(),
        slice_sizes,
    }))?;
    let order = (outer..outer + place).chain(0..outer).chain(outer + place..shape.len());
    cx.permute(cx.reshape(blocks, &shape)?, &order.collect::<Vec<_>>())
}

/// The indices of a masked op, which may be out of range wherever the mask is false.
pub(super) fn clamped_indices(cx: &Cx, x: Tensor, args: &Args) -> Result<Vec<Option<Tensor>>> {
    let clamp = |(axis, index): (usize, Option<Tensor>)| {
        let size = cx.size(x, axis);
        let bounds = (Some((-&size).into()), Some((size - 1).into()));
        index.map(|index| cx.clamp(index, bounds.0, bounds.1)).transpose()
    };
    args.get::<Vec<Option<Tensor>>>("indices")?.into_iter().enumerate().map(clamp).collect()
}

fn masked_index(cx: &Cx, args: &Args) -> Result<Tensor> {
    let mut x = args.tensor("self")?;
    let (indices, fill) = (clamped_indices(cx, x, args)?, args.value("fill")?);
    for axis in (0..indices.len().min(cx.rank(x))).filter(|&axis| indices[axis].is_some()) {
        x = cx.never_empty(x, axis)?;
    }
    cx.choose(args.tensor("mask")?, read(cx, x, &indices)?, cx.cast(fill, cx.dtype(x))?)
}
