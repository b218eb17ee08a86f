//! Single nodes: the quirks that are kept, and the cases that fail.

use half::bf16;

use super::{assert_fails, ones, scalar, vector};
use crate::interpret::evaluate;
use crate::wire::*;
use crate::{Array, DType};

/// Evaluates a node that has the given fields, and defaults for the rest.
macro_rules! eval {
    ($node:ident { $($field:ident: $value:expr),* } $(, $operand:expr)*) => {
        evaluate(&$node { $($field: $value,)* ..Default::default() }.into(), &[$($operand),*])
    };
}

const SOME: Option<Tid> = Some(Tid(0));

fn literals(values: &[i64]) -> Vec<IntOrVid> {
    values.iter().copied().map(IntOrVid::Literal).collect()
}

#[test]
fn operands_follow_the_fields_whatever_their_slots() {
    let difference = eval!(SubtractNode {}, vector(&[5i32, 7]), scalar(2i32));
    assert_eq!(difference.unwrap(), [vector(&[3i32, 5])]);
    let pieces = eval!(
        SplitNode { sizes: vec![Vid(9).into()], outs: vec![Tid(0); 2] },
        vector(&[1u8, 2, 3]),
        scalar(2i64)
    );
    assert_eq!(pieces.unwrap(), [vector(&[1u8, 2]), vector(&[3u8])]);
    assert_eq!(eval!(SymSizeNode { dim: -1 }, ones(&[2, 3])).unwrap(), [scalar(3i64)]);
    assert!(eval!(AddNode {}, ones(&[1])).is_err());
}

#[test]
fn result_types_are_those_of_mlx() {
    assert_eq!(eval!(SumNode {}, vector(&[true, true])).unwrap(), [scalar(2i32)]);
    assert_eq!(eval!(CumsumNode {}, vector(&[200u8, 100])).unwrap(), [vector(&[200u8, 44])]);
    assert_eq!(eval!(ArgsortNode {}, vector(&[2i8, 1])).unwrap(), [vector(&[1u32, 0])]);
    assert_eq!(eval!(AddNode {}, vector(&[bf16::ONE]), scalar(1f32)).unwrap(), [vector(&[2f32])]);
    assert_eq!(eval!(AddNode {}, scalar(1u32), scalar(-2i8)).unwrap(), [scalar(-1i64)]);
}

#[test]
fn stable_quirks_are_kept() {
    let stalled = eval!(SumNode {}, vector(&[bf16::ONE; 1000]));
    assert_eq!(stalled.unwrap(), [scalar(bf16::from_f32(256.0))]);
    assert_eq!(eval!(ArgmaxNode {}, vector(&[1.0, f32::NAN, 2.0])).unwrap(), [scalar(2u32)]);
    assert_eq!(eval!(MedianNode {}, vector(&[1i32, 2])).unwrap(), [scalar(1.5f32)]);
    let int32 = DType::I32.code().unwrap();
    let rounded = eval!(FullNode { v: 16_777_217.0.into(), scalar_type: int32 });
    assert_eq!(rounded.unwrap(), [scalar(16_777_216i32)]);
    let saturated = eval!(AddIntNode { a: i64::MAX.into() });
    assert_eq!(saturated.unwrap(), [scalar(i64::from(i32::MAX))]);
    let unscaled = eval!(AddmmNode { alpha: 5.0 }, ones(&[1, 1]), ones(&[1, 1]));
    assert_eq!(unscaled.unwrap(), [ones(&[1, 1])]);
}

#[test]
fn products_of_one_row_and_of_several_agree() {
    let weight = Array::from_slice(&[2, 1, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    let convolve = |x: &[f32]| {
        let x = Array::from_slice(&[1, x.len() / 2, 2], x).unwrap();
        eval!(Conv1DNode {}, x, weight.clone()).unwrap()[0].to_vec::<f32>().unwrap()
    };
    assert_eq!(convolve(&[1.0, 10.0]), [21.0, 43.0]);
    assert_eq!(convolve(&[1.0, 10.0, -1.0, 0.0]), [21.0, 43.0, -1.0, -3.0]);
}

#[test]
fn a_fully_masked_attention_row_is_nan() {
    let x = || ones(&[1, 1, 2, 1]);
    for mask in [
        Array::from_slice(&[2, 1], &[true, false]).unwrap(),
        Array::from_slice(&[2, 1], &[0.0, f32::MIN]).unwrap(),
    ] {
        let rows = eval!(SdpaNode { mask: SOME, scale: 1.0 }, x(), x(), x(), mask).unwrap();
        let rows = rows[0].to_vec::<f32>().unwrap();
        assert!(rows[0] == 1.0 && rows[1].is_nan(), "{rows:?}");
    }
}

#[test]
fn a_partition_leaves_its_sides_unsorted() {
    let parted = eval!(PartitionNode { kth: 2.into() }, vector(&[0i32, 1, 2, 3, 4]));
    assert_eq!(parted.unwrap(), [vector(&[1i32, 0, 2, 4, 3])]);
}

#[test]
fn what_differs_between_runtimes_or_is_undefined_fails() {
    let long = |value: i64| vector(&[value]);
    assert_fails(eval!(FloorDivideNode {}, long(7), long(2)), "do not floor");
    assert_fails(eval!(RemainderNode {}, long(7), long(0)), "by zero");
    assert_fails(eval!(PowerNode {}, long(1), long(-1)), "negative power");
    assert_fails(eval!(ScatterAddNode {}, long(0), long(0), long(1)), "into int64");
    assert_fails(eval!(ScatterAddNode {}, ones(&[2]), long(2), ones(&[1])), "out of range");
    assert_fails(eval!(TakeNode { index: Tid(0).into() }, ones(&[2]), long(-3)), "out of range");
    assert_fails(eval!(TakeAlongAxisNode {}, ones(&[2]), long(2)), "out of range");
    assert_fails(eval!(ItemIntNode {}, scalar(true)), "raw bytes");
    assert_fails(eval!(SortNode {}, vector(&[true])), "sorts bool");
    assert_fails(eval!(FullLikeNode { v: f64::NEG_INFINITY.into() }, long(0)), "undefined");
    let past = eval!(AsStridedNode { shape: literals(&[2]), strides: literals(&[2]) }, ones(&[2]));
    assert_fails(past, "of only 2");
    let (x, weight) = (ones(&[1, 5, 1]), ones(&[1, 1, 1]));
    assert_fails(eval!(ConvTranspose1DNode { stride: 2, padding: 1 }, x, weight), "misplaces");
}

#[test]
fn what_the_runtime_throws_on_fails() {
    assert_fails(eval!(AddNode {}, ones(&[2]), ones(&[3])), "do not broadcast");
    assert_fails(eval!(NegNode {}, scalar(true)), "negate bool");
    assert_fails(eval!(SumNode { axes: vec![0] }, scalar(1f32)), "no axis 0");
    assert_fails(eval!(ARangeNode { step: 1.into() }), "empty shape");
    assert_fails(eval!(FullNode { shape: literals(&[1 << 20, 1 << 20]) }), "limit");
    assert_fails(eval!(AddmmNode {}, vector(&[1i32]), vector(&[1i32])), "floating");
    assert_fails(eval!(MultiplyIntNode { a: 65_536.into(), b: 65_536.into() }), "overflows");
    assert_fails(eval!(ModIntNode {}), "by zero");
    assert_fails(eval!(AbsNode {}, scalar(1f64)), "no float64");
}

#[test]
fn nodes_that_need_a_device_or_a_host_say_so() {
    assert_fails(eval!(MetalKernelNode {}), "Metal source");
    let x = || ones(&[1]);
    assert_fails(eval!(UpdateAndAttendNode {}, x(), x(), x(), x()), "cache");
}
