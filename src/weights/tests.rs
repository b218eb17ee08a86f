use std::fs::File;
use std::io::Write;

use half::{bf16, f16};
use proptest::prelude::*;

use super::*;
use crate::{Element, ErrorKind};

fn weight<T: Element>(shape: &[usize], values: &[T]) -> Weight {
    Weight::from_array(Array::from_slice(shape, values).unwrap())
}

fn values<T: Element>(weight: &Weight) -> Vec<T> {
    weight.read().unwrap().to_vec().unwrap()
}

fn cast<T: Element, U: Element>(input: &[T]) -> Vec<U> {
    values(&weight(&[input.len()], input).cast(U::DTYPE).unwrap())
}

/// The bytes of the `u32`s from 0 up to `count`.
fn counting(count: usize) -> Vec<u8> {
    (0..count as u32).flat_map(u32::to_le_bytes).collect()
}

/// A file that holds `bytes` at offset 3.
fn file_with(bytes: &[u8]) -> Arc<File> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"pad").and_then(|()| file.write_all(bytes)).unwrap();
    Arc::new(file)
}

fn stored(bytes: &[u8], crc32: u32) -> Storage {
    Storage::in_file(file_with(bytes), 3, bytes.len() as u64, Some(crc32), "weight_0")
}

fn deflated(bytes: &[u8], len: usize, crc32: u32) -> Storage {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    let packed = encoder.finish().unwrap();
    Storage::deflated(file_with(&packed), 3, packed.len() as u64, len as u64, crc32, "weight_0")
}

fn flat(storage: Storage) -> Weight {
    let len = storage.len() as usize / 4;
    Weight::from_storage(storage, DType::U32, &[len], &[1], 0).unwrap()
}

/// The positions that a strided view visits, in row-major order.
fn positions(shape: &[usize], strides: &[usize], offset: usize) -> Vec<u32> {
    let all = shape.iter().zip(strides).fold(vec![offset], |starts, (&dim, &stride)| {
        starts.iter().flat_map(|start| (0..dim).map(move |index| start + index * stride)).collect()
    });
    all.into_iter().map(|position| position as u32).collect()
}

proptest! {
    #[test]
    fn any_block_of_any_view_is_right(
        axes in prop::collection::vec((0..6usize, prop_oneof![0..8usize, 1000..1500usize]), 0..4),
        offset in 0..5usize,
        cuts in any::<[prop::sample::Index; 2]>(),
    ) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let expected = positions(&shape, &strides, offset);
        let storage = Storage::in_memory(counting(expected.last().map_or(0, |&at| at as usize + 1)));
        let view = Weight::from_storage(storage, DType::U32, &shape, &strides, offset).unwrap();
        let [a, b] = cuts.map(|cut| cut.index(expected.len() + 1));
        let mut block = vec![0; a.abs_diff(b) * 4];
        view.read_block(a.min(b) * 4, &mut block).unwrap();
        let wanted = expected[a.min(b)..a.max(b)].iter().flat_map(|value| value.to_le_bytes());
        prop_assert_eq!(block, wanted.collect::<Vec<_>>());
    }

    #[test]
    fn chains_of_transforms_agree_with_ndarray(
        steps in prop::collection::vec((0..4, 0..60usize, 0..60usize), 0..8),
    ) {
        let mut expected = ndarray::Array::from_iter(0..120i64).into_dyn();
        let mut actual = flat(Storage::in_memory(counting(120))).reshape(&[4, 5, 6]).unwrap();
        expected = expected.into_shape_with_order(vec![4, 5, 6]).unwrap();
        for (kind, a, b) in steps {
            let (shape, count) = (actual.shape().to_vec(), expected.len());
            match kind {
                0 => {
                    let mut order = vec![0, 1, 2];
                    order.swap(a % 3, b % 3);
                    actual = actual.permute(&order).unwrap();
                    expected = expected.permuted_axes(order);
                }
                1 => {
                    let (axis, start) = (a % 3, b % shape[a % 3].div_ceil(2));
                    actual = actual.slice(axis, start, shape[axis] - start).unwrap();
                    expected.slice_axis_inplace(ndarray::Axis(axis), (start..).into());
                }
                2 => {
                    let divisor = |of: usize, most| (1..=most).rfind(|d| of.is_multiple_of(*d));
                    let first = divisor(count, a % 6 + 1).unwrap();
                    let second = divisor(count / first, b % 6 + 1).unwrap();
                    let shape = vec![first, second, count / first / second];
                    actual = actual.reshape(&shape).unwrap();
                    expected = expected.to_shape(shape).unwrap().to_owned();
                }
                _ => actual = actual.cast([DType::U8, DType::F16, DType::F64][a % 3]).unwrap(),
            }
        }
        prop_assert_eq!(actual.shape(), expected.shape());
        let actual = values::<i64>(&actual.cast(DType::I64).unwrap());
        prop_assert_eq!(actual, expected.iter().copied().collect::<Vec<_>>());
    }
}

#[test]
fn a_transposition_larger_than_the_scratch_buffer_is_right() {
    let (rows, columns) = (301, 2003);
    let bytes = counting(rows * columns);
    let matrix = flat(stored(&bytes, crc32fast::hash(&bytes))).reshape(&[rows, columns]).unwrap();
    let transposed = matrix.permute(&[1, 0]).unwrap();
    assert!(transposed.is_scattered() && !matrix.is_scattered());
    assert!(values::<u32>(&transposed) == positions(&[columns, rows], &[1, columns], 0));
    let narrow = transposed.slice(0, 7, 900).unwrap();
    assert!(values::<u32>(&narrow) == positions(&[900, rows], &[1, columns], 7));
}

#[test]
fn casts_round_wrap_and_truncate_as_pytorch_does() {
    assert_eq!(cast::<f64, f32>(&[0.1, 1e300, -1e-300]), [0.1, f32::INFINITY, -0.0]);
    assert_eq!(cast::<f32, i32>(&[-1.9, 2.9]), [-1, 2]);
    assert_eq!(cast::<f32, u8>(&[-1.0, 257.5]), [255, 1]);
    assert_eq!(cast::<f32, bool>(&[0.0, -0.0, 0.1, f32::NAN]), [false, false, true, true]);
    assert_eq!(cast::<i64, i8>(&[200, -129]), [-56, 127]);
    assert_eq!(cast::<i64, bool>(&[256, 0]), [true, false]);
    assert_eq!(cast::<u64, f32>(&[u64::MAX]), [2f32.powi(64)]);
    assert_eq!(cast::<bool, f16>(&[true, false]), [f16::ONE, f16::ZERO]);
    assert_eq!(cast::<i32, bf16>(&[257, 259]), [256.0, 260.0].map(bf16::from_f32));
    assert_eq!(cast::<f32, f16>(&[65520.0]), [f16::INFINITY]);
}

#[test]
fn eight_bit_floats_widen() {
    let widen = |dtype, bytes: [u8; 3]| {
        let narrow = Weight::from_bytes(dtype, &[3], bytes.to_vec()).unwrap();
        values::<f32>(&narrow.cast(DType::F32).unwrap())
    };
    assert_eq!(widen(DType::F8E4M3, [0x7e, 0xb8, 0x01]), [448.0, -1.0, 1.0 / 512.0]);
    assert_eq!(widen(DType::F8E5M2, [0x7b, 0xbc, 0x7c]), [57344.0, -1.0, f32::INFINITY]);
    assert_eq!(widen(DType::F8E8M0, [127, 130, 126]), [1.0, 8.0, 0.5]);
    let error = weight(&[], &[1f32]).cast(DType::F8E4M3).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn corruption_is_found_outside_the_part_that_is_used() {
    let mut bytes = counting(100_000);
    let crc32 = crc32fast::hash(&bytes);
    let part = |storage| flat(storage).slice(0, 20_000, 30_000).unwrap().read();
    assert!(part(stored(&bytes, crc32)).is_ok());
    bytes[399_999] ^= 1;
    for storage in [stored(&bytes, crc32), deflated(&bytes, bytes.len(), crc32)] {
        let message = part(storage).unwrap_err().to_string();
        assert!(message.starts_with("weight_0: the data is corrupt"), "{message}");
    }
}

#[test]
fn overlapping_blocks_in_any_order_verify() {
    let bytes = counting(100_000);
    let weight = flat(stored(&bytes, crc32fast::hash(&bytes)));
    for start in [300_000, 40_000, 0, 80_000] {
        weight.read_block(start, &mut vec![0; 80_000]).unwrap();
    }
    assert!(weight.finish().is_ok());
}

#[test]
fn deflated_entries_are_read_from_memory_or_a_temporary_file() {
    let small = counting(1000);
    assert_eq!(deflated(&small, 4000, crc32fast::hash(&small)).read_all().unwrap(), small);
    let mut large = vec![0; 5 << 20];
    large.extend(counting(3));
    let weight = flat(deflated(&large, large.len(), crc32fast::hash(&large)));
    assert_eq!(values::<u32>(&weight.slice(0, 5 << 18, 3).unwrap()), [0, 1, 2]);
}

#[test]
fn a_claimed_length_is_not_trusted() {
    for claimed in [8, 1 << 50] {
        let message = deflated(&[0; 16], claimed, 0).read_all().unwrap_err().to_string();
        assert!(message.contains("does not inflate to its recorded size"), "{message}");
    }
    let beyond = Storage::in_file(file_with(&[0; 16]), 3, 1 << 40, None, "weight_0");
    assert!(beyond.read_all().unwrap_err().to_string().contains("truncated"));
    assert!(beyond.slice(u64::MAX, 2).is_err());
}

#[test]
fn views_outside_their_storage_are_refused() {
    let view = |shape: &[usize], strides: &[usize], offset| {
        Weight::from_storage(Storage::in_memory([0; 24]), DType::F32, shape, strides, offset)
    };
    assert!(view(&[2, 3], &[3, 1], 0).is_ok());
    assert!(view(&[2, 3], &[3, 1], 1).is_err());
    assert!(view(&[2, 3], &[3], 0).is_err());
    assert!(view(&[3], &[usize::MAX], 0).is_err());
    assert!(view(&[usize::MAX, 2], &[0, 0], 0).is_err());
    assert!(view(&[0, 3], &[usize::MAX, 1], 99).unwrap().read().unwrap().bytes().is_empty());
    assert_eq!(view(&[1 << 60], &[0], 0).unwrap().read().unwrap_err().kind(), ErrorKind::Limit);
    let matrix = view(&[2, 3], &[3, 1], 0).unwrap();
    assert!(matrix.reshape(&[5]).is_err() && matrix.permute(&[0, 0]).is_err());
    assert!(matrix.slice(1, 2, 2).is_err() && matrix.slice(2, 0, 0).is_err());
}

#[test]
fn equality_follows_the_source_and_the_transforms() {
    let file = file_with(&counting(6));
    let entry = || flat(Storage::in_file(file.clone(), 3, 24, None, "w")).reshape(&[2, 3]).unwrap();
    let transposed = entry().permute(&[1, 0]).unwrap();
    assert_eq!(transposed.permute(&[1, 0]).unwrap(), entry());
    assert_ne!(transposed, entry().reshape(&[3, 2]).unwrap());
    assert_eq!(weight(&[], &[1f32]), weight(&[], &[1f32]));
    assert_ne!(weight(&[], &[0f32]), weight(&[], &[0i32]));
}

#[test]
fn copies_share_a_fingerprint() {
    let bytes = counting(6);
    let copy = || flat(stored(&bytes, crc32fast::hash(&bytes)));
    let (first, second) = (copy(), copy().reshape(&[2, 3]).unwrap());
    assert!(first.fingerprint() == second.fingerprint() && first.same_bytes(&second).unwrap());
    let other = second.permute(&[1, 0]).unwrap();
    assert!(first.fingerprint() != other.fingerprint() && !first.same_bytes(&other).unwrap());
}

#[test]
fn only_zero_bits_count_as_zero() {
    assert!(weight(&[2], &[0f32, 0.0]).is_all_zero().unwrap());
    assert!(!weight(&[2], &[0f32, -0.0]).is_all_zero().unwrap());
}
