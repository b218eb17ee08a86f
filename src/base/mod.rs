//! The vocabulary: errors, dtypes, sizes, arrays, targets and quantisation formats.

pub(crate) mod array;
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod products;
pub(crate) mod quantization;
pub(crate) mod sampling;
pub(crate) mod size;
pub(crate) mod target;
pub(crate) mod text;
