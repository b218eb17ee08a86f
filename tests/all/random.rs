//! The draws of the property tests.

use aten_mlx::Array;

/// The first `count` seeds, unless `ATEN_MLX_SEEDS=FIRST..END` chooses others.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("ATEN_MLX_SEEDS") else { return 0..count };
    let (first, end) = seeds.split_once("..").expect("ATEN_MLX_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// A 64-bit linear congruential generator, so that a seed names one graph for good.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn coin(&mut self) -> bool {
        self.below(2) == 0
    }

    pub fn array(&mut self, shape: &[usize], low: f32, high: f32) -> Array {
        let draw = |_| low + (high - low) * self.below(1000) as f32 / 999.0;
        let values: Vec<f32> = (0..shape.iter().product::<usize>()).map(draw).collect();
        Array::from_slice(shape, &values).unwrap()
    }
}
