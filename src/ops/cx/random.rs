//! Random numbers. They have nothing to do with PyTorch's generator.

use crate::ops::prelude::*;
use crate::wire::IntOrVid;

/// How many evenly spaced float32 values lie in `[0, 1)`.
const STEPS: i64 = 1 << 24;

impl Cx {
    /// Uniform float32 values in `[0, 1)`. Without a seed they are new at every node and on every
    /// call; with one they depend only on it and on the number of elements.
    pub fn uniform(&self, shape: &[Size], seed: Option<Size>) -> Result<Tensor> {
        let steps = self.bit_and(self.random_bits(shape, seed)?, STEPS - 1)?;
        self.mul(self.cast(steps, DType::F32)?, 1.0 / STEPS as f64)
    }

    /// Uniform int64 values from 0 to the greatest.
    pub fn random_integers(&self, shape: &[Size]) -> Result<Tensor> {
        let word = || self.cast(self.random_bits(shape, None)?, DType::I64);
        self.add(self.mul(self.bit_and(word()?, i32::MAX)?, 1i64 << 32)?, word()?)
    }

    fn random_bits(&self, shape: &[Size], seed: Option<Size>) -> Result<Tensor> {
        ensure!(
            self.target() >= Target::V1_4,
            unsupported!("random numbers need ExecuTorch 1.4 or later")
        );
        ensure!(!shape.iter().any(|size| size.known_lt(0)), invalid!("a size is negative"));
        // The node takes its seed only from a slot, and throws on an empty shape.
        let seed = seed.map(|seed| self.seed_slot(seed)).transpose()?;
        let count = product(shape);
        let drawn = self.operands(&[count.at_least(1)])?;
        let bits = self.emit(node!(RandomBitsNode { shape: drawn, seed, width: 4 }))?;
        self.reshape(self.slice(bits, 0, 0, count)?, shape)
    }

    fn seed_slot(&self, seed: Size) -> Result<crate::wire::Vid> {
        let seed = match seed.fixed() {
            Some(_) => {
                self.read_int(self.cast(seed, DType::I32)?, i32::MIN.into(), i32::MAX.into())?
            }
            None => seed,
        };
        match self.operand(seed)? {
            IntOrVid::Vid(slot) => Ok(slot),
            _ => Err(unsupported!("the seed must be known only during a call")),
        }
    }
}
