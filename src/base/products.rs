//! One thread's matrix product.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

/// `product = factor * a @ b`.
pub(crate) fn multiply(product: MatMut<f32>, a: MatRef<f32>, b: MatRef<f32>, factor: f32) {
    matmul(product, Accum::Replace, a, b, factor, Par::Seq);
    // faer's kernels leave the wide registers in use, which slows scalar code after them tenfold.
    #[cfg(target_arch = "x86_64")]
    if let Some(cpu) = pulp::x86::V3::try_new() {
        cpu.avx._mm256_zeroupper();
    }
}
