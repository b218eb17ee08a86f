//! Random bits, from the Threefry-2x32 generator of Salmon et al. with MLX's counter layout.

use std::hash::{BuildHasher, RandomState};

use super::create::check_allocation;
use crate::base::error::invalid;
use crate::interpret::layout::shape_of;
use crate::interpret::tensor::Tensor;
use crate::{Array, DType, Result};

fn threefry(seed: u64, counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let (high, low) = ((seed >> 32) as u32, seed as u32);
    let keys = [high, low, high ^ low ^ 0x1BD1_1BDA];
    let (mut a, mut b) = (counter[0].wrapping_add(high), counter[1].wrapping_add(low));
    for round in 1..=5 {
        for rotation in ROTATIONS[(round - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[round % 3]);
        b = b.wrapping_add(keys[(round + 1) % 3]).wrapping_add(round as u32);
    }
    [a, b]
}

/// Without a seed, every call gives other bits.
pub fn bits(sizes: &[i32], width: i32, seed: Option<i32>) -> Result<Tensor> {
    let dtype = match width {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => return Err(invalid!("the width is {width}, not 1, 2 or 4")),
    };
    let shape = shape_of(sizes)?;
    check_allocation(&shape, DType::U32)?;
    let seed = seed.map_or_else(|| RandomState::new().hash_one(0), |seed| seed as u64);

    // One block fills a word in each half of the result; an odd middle word pairs with counter 0.
    let byte_count = shape.iter().product::<usize>() * dtype.size();
    let mut words = vec![0; byte_count.div_ceil(4)];
    let half = words.len().div_ceil(2);
    let (front, back) = words.split_at_mut(half);
    for (i, word) in front.iter_mut().enumerate() {
        match back.get_mut(i) {
            Some(partner) => [*word, *partner] = threefry(seed, [i as u32, (half + i) as u32]),
            None => [*word, _] = threefry(seed, [i as u32, 0]),
        }
    }
    let bytes = words.iter().flat_map(|word| word.to_le_bytes()).take(byte_count).collect();
    Tensor::from_array(&Array::new(dtype, &shape, bytes)?)
}
