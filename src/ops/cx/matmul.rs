//! Matrix products.

use crate::base::error::over_limit;
use crate::ops::prelude::*;

/// How many products of bytes float32 adds up exactly.
const EXACT_BYTE_PRODUCTS: i64 = 256;
/// How many products of wider integers are held at a time.
const PRODUCTS_AT_ONCE: i64 = 1 << 24;
/// The most pieces into which an integer product is cut.
const MAX_PIECES: i64 = 1024;

impl Cx {
    /// As `torch.matmul`.
    pub fn matmul(&self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.matmul_add(a, b, None)
    }

    /// `a @ b + bias`, in one kernel. The bias may not enlarge the result.
    pub fn matmul_add(&self, a: Tensor, b: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let (a_rank, b_rank) = (self.rank_at_least(a, 1)?, self.rank_at_least(b, 1)?);
        if b_rank == 1 {
            let product = self.matmul(a, self.unsqueeze(b, 1)?)?;
            let product = self.squeeze(product, self.rank(product) - 1)?;
            return bias.map_or(Ok(product), |bias| self.add(product, bias));
        }
        if a_rank == 1 {
            return self.squeeze(self.matmul_add(self.unsqueeze(a, 0)?, b, bias)?, b_rank - 2);
        }
        let dtype = self.dtype(a).promote(self.dtype(b));
        if !dtype.is_float() {
            let product = self.cast(self.integer_matmul(a, b)?, dtype)?;
            return bias.map_or(Ok(product), |bias| self.add(product, self.cast(bias, dtype)?));
        }
        let (mat1, mat2) = (self.cast(a, dtype)?, self.cast(b, dtype)?);
        let bias = bias.map(|bias| self.cast(bias, dtype)).transpose()?;
        let node = node!(AddmmNode { mat1, mat2, bias });
        if self.size(a, a_rank - 1) == 0 {
            let shape = self.program().infer(&node)?.remove(0).shape;
            return self.full(&shape, bias.map_or(0.into(), Value::from), dtype);
        }
        self.emit(node)
    }

    /// The exact product of integer matrices, in int64. The runtime multiplies only floating ones.
    pub fn integer_matmul(&self, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (a_axis, b_axis) = (self.rank_at_least(a, 2)? - 1, self.rank_at_least(b, 2)? - 2);
        let (left, right) = (self.shape(a), self.shape(b));
        let depth = &left[a_axis];
        ensure!(!depth.known_ne(&right[b_axis]), invalid!("cannot multiply {left:?} by {right:?}"));
        let mut shape = broadcast_shapes(&left[..a_axis - 1], &right[..b_axis])?;
        shape.extend([left[a_axis - 1].clone(), right[b_axis + 1].clone()]);
        let bytes = self.dtype(a).size() == 1 && self.dtype(b).size() == 1;
        let step = match bytes {
            true => EXACT_BYTE_PRODUCTS,
            false => (PRODUCTS_AT_ONCE / product(&shape).upper_bound().max(1)).max(1),
        };
        ensure!(
            depth.upper_bound() <= step * MAX_PIECES,
            over_limit!(
                "the runtime has no integer matmul, and {left:?} by {right:?} is too large to do without"
            )
        );
        let piece = |start: i64| {
            let (start, stop) = (depth.at_most(start), depth.at_most(start + step));
            let (a, b) =
                (self.slice(a, a_axis, &start, &stop)?, self.slice(b, b_axis, start, stop)?);
            if bytes {
                let exact = self.matmul(self.cast(a, DType::F32)?, self.cast(b, DType::F32)?)?;
                return self.cast(exact, DType::I64);
            }
            let a = self.unsqueeze(self.cast(a, DType::I64)?, a_axis + 1)?;
            self.sum(self.mul(a, self.unsqueeze(b, b_axis)?)?, &[shape.len() - 1], false)
        };
        let mut starts = (step..depth.upper_bound()).step_by(step as usize);
        starts.try_fold(piece(0)?, |total, start| self.add(total, piece(start)?))
    }
}
