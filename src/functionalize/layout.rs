//! What the recorded strides say about a tensor's memory. `None` means that they do not say.

use crate::graph::{Graph, Recorded, TensorRecord, ValueId};
use crate::size::{Size, Symbol};

pub(super) fn record(graph: &Graph, value: ValueId) -> Option<&TensorRecord> {
    match &graph.value(value).recorded {
        Recorded::Tensor(record) => Some(record),
        _ => None,
    }
}

/// Export writes one size in many ways, and takes no dynamic size for 0 or 1. Two sizes that agree
/// at two such points are the same to it.
fn same(a: &Size, b: &Size) -> bool {
    let agree_at = |point: &dyn Fn(Symbol) -> i64| {
        let within = |symbol: Symbol| point(symbol).min(symbol.max);
        a.evaluate(within) == b.evaluate(within)
    };
    a == b
        || agree_at(&|symbol| symbol.min.max(2))
            && agree_at(&|symbol| symbol.min.max(0).saturating_add(960))
}

/// The position, size and stride of each axis whose stride matters.
fn axes(record: &TensorRecord) -> Option<Vec<(usize, &Size, &Size)>> {
    let pairs = record.shape.iter().zip(&record.layout.as_ref()?.strides).enumerate();
    let long = pairs.filter(|(_, (size, _))| **size != Some(Size::ONE));
    long.map(|(axis, (size, stride))| Some((axis, size.as_ref()?, stride))).collect()
}

pub(super) fn same_strides(a: &TensorRecord, b: &TensorRecord) -> Option<bool> {
    Some(axes(a)?.into_iter().zip(axes(b)?).all(|(a, b)| same(a.2, b.2)))
}

pub(super) fn is_contiguous(record: &TensorRecord) -> Option<bool> {
    let mut inner = Size::ONE;
    let follows = |(_, size, stride): (_, &Size, &Size)| {
        let next = &inner * size;
        same(stride, &std::mem::replace(&mut inner, next))
    };
    Some(axes(record)?.into_iter().rev().all(follows))
}

pub(super) fn repeats_elements(record: &TensorRecord) -> bool {
    axes(record).is_some_and(|axes| axes.iter().any(|(_, _, stride)| **stride == 0))
}

/// The axes from outermost to innermost in memory, if the elements fill it without gaps.
pub(super) fn memory_order(record: &TensorRecord) -> Option<Vec<usize>> {
    let (mut left, mut inner, mut order) = (axes(record)?, Size::ONE, Vec::new());
    while !left.is_empty() {
        let next = left.iter().rposition(|(_, _, stride)| same(stride, &inner))?;
        let (axis, size, _) = left.remove(next);
        inner = inner * size;
        order.insert(0, axis);
    }
    for axis in (0..record.shape.len()).filter(|&axis| record.shape[axis] == Some(Size::ONE)) {
        order.insert(axis, axis);
    }
    Some(order)
}
