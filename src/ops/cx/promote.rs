//! PyTorch's type promotion, and conversions.

use crate::ops::prelude::*;

impl Cx {
    /// The dtype that a tensor has, or that a number would have as a tensor.
    pub fn dtype_of(&self, value: &Value) -> Result<DType> {
        Ok(match value {
            Value::Tensor(x) => self.dtype(*x),
            Value::Bool(_) => DType::Bool,
            Value::Int(_) => DType::I64,
            Value::Float(_) | Value::DynamicFloat(_) => DType::F32,
            Value::Complex(_) => return Err(unsupported!("it does not take complex values")),
            other => return Err(invalid!("expected a tensor or a number, not {}", other.kind())),
        })
    }

    /// As `torch.result_type`: a 0-d tensor counts only if it is of a higher category than the
    /// tensors with axes, and a number only if it is of a higher one than all tensors.
    pub fn result_type(&self, values: &[&Value]) -> Result<DType> {
        let mut by_priority: [Option<DType>; 3] = [None; 3];
        for value in values {
            let priority = value.as_tensor().map_or(2, |x| usize::from(self.rank(x) == 0));
            let dtype = self.dtype_of(value)?;
            by_priority[priority] =
                Some(by_priority[priority].map_or(dtype, |so_far| so_far.promote(dtype)));
        }
        let outranked =
            |high: DType, low: DType| if low.category() > high.category() { low } else { high };
        by_priority
            .into_iter()
            .flatten()
            .reduce(outranked)
            .ok_or_else(|| invalid!("it needs an operand"))
    }

    /// A tensor or a number as a tensor of this dtype. Integers wrap, and floats truncate.
    pub fn cast(&self, value: impl Into<Value>, dtype: DType) -> Result<Tensor> {
        self.convert(value.into(), dtype)
    }

    fn convert(&self, value: Value, dtype: DType) -> Result<Tensor> {
        let scalar_type = dtype.code()?;
        self.dtype_of(&value)?;
        match value {
            Value::Tensor(x) | Value::DynamicFloat(x) if self.dtype(x) == dtype => Ok(x),
            // PyTorch goes through int64, so negative floats wrap where Metal would saturate.
            Value::Tensor(x) if self.dtype(x).is_float() && dtype.is_unsigned() => {
                self.cast(self.cast(x, DType::I64)?, dtype)
            }
            Value::Tensor(x) | Value::DynamicFloat(x) => {
                self.emit(node!(AsTypeNode { x, scalar_type }))
            }
            number => self.number(&number, dtype),
        }
    }

    /// A tensor as it is, or a number as a 0-d tensor of its own kind.
    pub fn to_tensor(&self, value: impl Into<Value>) -> Result<Tensor> {
        let value = value.into();
        self.cast(&value, self.dtype_of(&value)?)
    }

    /// A half as float32, and anything else as it is.
    pub fn widen(&self, x: Tensor) -> Result<Tensor> {
        self.cast(x, self.dtype(x).widened())
    }

    /// Computes in float32 and rounds once, as PyTorch does. Integers give float32.
    pub fn in_float32(
        &self,
        x: Tensor,
        compute: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.cast(compute(self.cast(x, DType::F32)?)?, self.dtype(x).or_float())
    }

    /// As [`Cx::in_float32`], for several tensors or numbers.
    pub fn in_float32_all<const N: usize>(
        &self,
        values: [Value; N],
        compute: impl FnOnce([Tensor; N]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let dtype = self.result_type(&values.each_ref())?.or_float();
        self.cast(compute(self.cast_each(values, DType::F32)?)?, dtype)
    }

    pub fn cast_each<const N: usize>(
        &self,
        values: [Value; N],
        dtype: DType,
    ) -> Result<[Tensor; N]> {
        try_each(values, |value| self.cast(value, dtype))
    }
}
