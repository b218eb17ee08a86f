//! Matrix products.

use crate::ops::prelude::*;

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
        ensure!(dtype.is_float(), unsupported!("the runtime multiplies only floating matrices"));
        let (mat1, mat2) = (self.cast(a, dtype)?, self.cast(b, dtype)?);
        let bias = bias.map(|bias| self.cast(bias, dtype)).transpose()?;
        let node = node!(AddmmNode { mat1, mat2, bias });
        if self.size(a, a_rank - 1) == 0 {
            let shape = self.program().infer(&node)?.remove(0).shape;
            return self.full(&shape, bias.map_or(0.into(), Value::from), dtype);
        }
        self.emit(node)
    }
}
