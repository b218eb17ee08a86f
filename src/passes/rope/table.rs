//! Follows each column of a table of sines, cosines or angles back to where it was made.

use crate::base::size::Size;
use crate::ir::Tensor;
use crate::passes::matching::{Trail, whole_axis};
use crate::passes::rewrite::Rewriter;
use crate::wire::OpNode::{self, *};

/// No model's heads are wider.
const MAX_COLUMNS: i64 = 4096;

/// A tensor, and where the table that is made from it reads it.
#[derive(Clone, PartialEq)]
pub(super) struct Table {
    pub value: Tensor,
    /// Those of the sequences and of the positions; `None` where the tensor is the same for all.
    pub axes: [Option<usize>; 2],
    /// The index of each column, which is 0 on those two axes.
    pub cells: Vec<Vec<i64>>,
}

impl Table {
    /// A table that `x` is multiplied with. It must be the same for every head.
    pub fn beside(cx: &Rewriter, x: Tensor, time: usize, table: Tensor) -> Option<Self> {
        let last = cx.rank(x) - 1;
        let columns = cx.size(x, last).fixed().filter(|&count| count <= MAX_COLUMNS)?;
        let cells = (0..columns).map(|column| [vec![0; last], vec![column]].concat()).collect();
        let table = Self { value: x, axes: [(time > 0).then_some(0), Some(time)], cells }
            .operand(cx, table)?;
        let rank = cx.rank(table.value);
        let is_spread = |axis| cx.size(table.value, axis) == 1 || table.axes.contains(&Some(axis));
        (0..rank.saturating_sub(1)).all(is_spread).then_some(table)
    }

    /// An operand that broadcasts to this tensor.
    pub fn operand(&self, cx: &Rewriter, value: Tensor) -> Option<Self> {
        let (shape, missing) = (cx.shape(value), cx.rank(self.value).checked_sub(cx.rank(value))?);
        let axes =
            self.axes.map(|axis| axis?.checked_sub(missing).filter(|&axis| shape[axis] != 1));
        let cell = |cell: &Vec<i64>| {
            cell[missing..]
                .iter()
                .zip(&shape)
                .map(|(&at, size)| if *size == 1 { 0 } else { at })
                .collect()
        };
        Some(Self { value, axes, cells: self.cells.iter().map(cell).collect() })
    }

    /// Looks through what only moves columns, and through casts that round no more than the table
    /// itself is rounded.
    pub fn source(self, cx: &Rewriter) -> Self {
        let dtype = cx.dtype(self.value);
        let is_repeat = |parts: &[Tensor]| parts.iter().all(|part| *part == parts[0]);
        let trail = Trail::through(cx, self.value, |node| match node {
            AsType(n) => cx.dtype(n.out) == dtype && dtype.is_float() && !cx.dtype(n.x).is_half(),
            Concatenate(n) => is_repeat(&n.tensors),
            Stack(n) => is_repeat(&n.tensors),
            _ => matches!(
                node,
                BroadcastTo(_) | Transpose(_) | Reshape(_) | Slice(_) | Repeat(_) | Contiguous(_)
            ),
        });
        let mut table = self;
        for step in trail.steps.iter().rev() {
            let Some(earlier) = table.before(cx, &step.node, step.x) else { break };
            table = earlier;
        }
        table
    }

    /// `None` if the node moves sequences or positions, or mixes them with columns.
    fn before(&self, cx: &Rewriter, node: &OpNode, value: Tensor) -> Option<Self> {
        let along = |axis: i64, earlier: &dyn Fn(i64) -> i64| {
            let (axis, mut cells) = (axis as usize, self.cells.clone());
            cells.iter_mut().for_each(|cell| cell[axis] = earlier(cell[axis]));
            (!self.axes.contains(&Some(axis))).then_some(Self { value, axes: self.axes, cells })
        };
        let fixed = |operand| cx.program().resolve(operand).fixed();
        match node {
            Transpose(n) => {
                let mut cells = self.cells.clone();
                for (cell, later) in cells.iter_mut().zip(&self.cells) {
                    n.perm.iter().zip(later).for_each(|(&axis, &at)| cell[axis as usize] = at);
                }
                Some(Self {
                    value,
                    axes: self.axes.map(|axis| Some(n.perm[axis?] as usize)),
                    cells,
                })
            }
            Slice(n) => {
                let start = fixed(&n.start).filter(|_| n.step > 0)?;
                along(fixed(&n.axis)?, &|at| start + at * i64::from(n.step))
            }
            Concatenate(n) => {
                let size = cx.size(value, n.axis as usize).fixed().filter(|&size| size > 0)?;
                along(n.axis.into(), &|at| at % size)
            }
            Repeat(n) => {
                let times = fixed(&n.repeats).filter(|&times| times > 0)?;
                along(n.axis.into(), &|at| at / times)
            }
            Stack(n) => {
                let (mut table, axis) = (along(n.axis.into(), &|_| 0)?, n.axis as usize);
                table.cells.iter_mut().for_each(|cell| _ = cell.remove(axis));
                table.axes = table.axes.map(|own| own.map(|own| own - usize::from(own > axis)));
                Some(table)
            }
            Reshape(_) => self.reshaped(cx, value),
            _ => self.operand(cx, value),
        }
    }

    fn reshaped(&self, cx: &Rewriter, value: Tensor) -> Option<Self> {
        let (from, to) = (cx.shape(self.value), cx.shape(value));
        let axes = self.axes.map(|axis| whole_axis(&from, axis?, &to));
        (axes.map(|axis| axis.is_some()) == self.axes.map(|axis| axis.is_some())).then_some(())?;
        let (from, to) = (column_sizes(&from, self.axes)?, column_sizes(&to, axes)?);
        let cell = |cell: &Vec<i64>| {
            let mut flat = cell.iter().zip(&from).fold(0, |flat, (at, size)| flat * size + at);
            let digits = to.iter().rev().map(|size| (flat % size, flat /= size).0);
            digits.collect::<Vec<_>>().into_iter().rev().collect()
        };
        Some(Self { value, axes, cells: self.cells.iter().map(cell).collect() })
    }

    /// Where each column starts among the tensor's elements, whose shape must be fixed.
    pub fn offsets(&self, cx: &Rewriter) -> Option<Vec<usize>> {
        let sizes = column_sizes(&cx.shape(self.value), [None; 2])?;
        let offset =
            |cell: &Vec<i64>| cell.iter().zip(&sizes).fold(0, |flat, (at, size)| flat * size + at);
        Some(self.cells.iter().map(|cell| offset(cell) as usize).collect())
    }
}

/// The sizes, with 1 on the axes given.
fn column_sizes(shape: &[Size], axes: [Option<usize>; 2]) -> Option<Vec<i64>> {
    let size = |(axis, size): (usize, &Size)| match axes.contains(&Some(axis)) {
        true => Some(1),
        false => size.fixed().filter(|&size| size > 0),
    };
    shape.iter().enumerate().map(size).collect()
}
