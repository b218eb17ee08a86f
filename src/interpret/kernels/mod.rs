//! What each node computes, one file per family.
//!
//! A kernel follows MLX 0.32 wherever its back ends and later releases agree. Elsewhere it fails,
//! or gives whichever of their results is furthest from PyTorch's.

pub mod attention;
pub mod binary;
pub mod conv;
pub mod create;
pub mod fused;
pub mod index;
pub mod join;
pub mod matmul;
pub mod norm;
pub mod quantized;
pub mod random;
pub mod reduce;
pub mod scalar;
pub mod sort;
pub mod unary;
pub mod view;
