//! Tensors from nothing.

use std::collections::hash_map::Entry;

use crate::ir::Role;
use crate::ops::prelude::*;
use crate::weights::{Weight, cast_element};
use crate::wire::{FloatOrVid, IntOrVid};
use crate::{Array, Element};

/// Every integer up to this is a float32.
const EXACT_IN_FLOAT32: i64 = 1 << 24;

fn is_within(size: &Size, limit: i64) -> bool {
    size.bounds().0 >= -limit && size.upper_bound() <= limit
}

impl Cx {
    /// A constant that the compiler made, such as a table of weights.
    pub fn constant<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<Tensor> {
        let data = Weight::from_array(Array::from_slice(shape, values)?);
        Ok(self.program_mut().add_constant("table".into(), data))
    }

    /// A constant as a parameter, for a buffer that is as much a part of its layer as one.
    pub fn as_parameter(&self, x: Tensor) -> Tensor {
        let stored = self.program().constant(x).map(|x| (x.name.clone(), x.data.clone()));
        stored.map_or(x, |(name, data)| {
            self.program_mut().add_constant_as(name, data, Role::Parameter)
        })
    }

    /// A number as a 0-d tensor.
    pub(super) fn number(&self, number: &Value, dtype: DType) -> Result<Tensor> {
        let (from, exact) = match number {
            Value::Float(value) => (DType::F64, value.to_le_bytes()),
            Value::Bool(size) | Value::Int(size) => match size.fixed() {
                Some(value) => (DType::I64, value.to_le_bytes()),
                None => return self.dynamic_number(size, dtype),
            },
            other => return Err(invalid!("expected a number, not {}", other.kind())),
        };
        let bytes = cast_element(from, exact, dtype)?;
        Ok(match self.scalars.borrow_mut().entry((dtype, bytes)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                let data = Weight::from_bytes(dtype, &[], bytes[..dtype.size()].to_vec())?;
                *place.insert(self.program_mut().add_constant("scalar".into(), data))
            }
        })
    }

    fn dynamic_number(&self, size: &Size, dtype: DType) -> Result<Tensor> {
        // Full passes its value through float32, and does not wrap.
        let direct = dtype.is_float() || matches!(dtype, DType::I32 | DType::I64);
        if let IntOrVid::Vid(vid) = self.operand(size)?
            && direct
            && is_within(size, EXACT_IN_FLOAT32)
        {
            return self
                .emit(node!(FullNode { v: FloatOrVid::Vid(vid), scalar_type: dtype.code()? }));
        }
        let counted = if dtype == DType::I64 { dtype } else { DType::I32 };
        self.cast(self.reshape(self.count(size, &(size + 1), &Size::ONE, counted)?, &[])?, dtype)
    }

    /// A view of one element, which costs no kernel.
    pub fn full(&self, shape: &[Size], value: impl Into<Value>, dtype: DType) -> Result<Tensor> {
        self.broadcast_to(self.cast(value, dtype)?, shape)
    }

    pub fn full_like(&self, x: Tensor, value: impl Into<Value>, dtype: DType) -> Result<Tensor> {
        self.full(&self.shape(x), value, dtype)
    }

    /// `0, 1, …, len - 1`.
    pub fn iota(&self, len: impl Into<Size>, dtype: DType) -> Result<Tensor> {
        self.arange(&Size::ZERO, &len.into(), &Size::ONE, dtype)
    }

    /// The position on one axis of `x`, shaped to broadcast with it.
    pub fn positions(&self, x: Tensor, axis: usize, dtype: DType) -> Result<Tensor> {
        self.on_axis(self.iota(self.size(x, axis), dtype)?, axis, self.rank(x))
    }

    /// As Python's `range`. It may be empty.
    pub fn arange(&self, start: &Size, stop: &Size, step: &Size, dtype: DType) -> Result<Tensor> {
        ensure!(*step != 0, invalid!("the step of a range is zero"));
        let len = (stop - start).ceil_div(step).at_least(0);
        if len == 0 {
            return self.full(&[len], 0, dtype);
        }
        let fits = |limit| [start, stop, step].iter().all(|size| is_within(size, limit));
        let range = if len.known_ge(1) && fits(i32::MAX.into()) {
            let direct = dtype == DType::I64 || dtype == DType::F32 && fits(EXACT_IN_FLOAT32);
            self.count(start, stop, step, if direct { dtype } else { DType::I32 })?
        } else {
            let wide = if dtype == DType::I32 { dtype } else { DType::I64 };
            let steps = self.count(&Size::ZERO, &len.at_least(1), &Size::ONE, wide)?;
            self.add(self.mul(self.slice(steps, 0, 0, len)?, step)?, start)?
        };
        self.cast(range, dtype)
    }

    fn count(&self, start: &Size, stop: &Size, step: &Size, dtype: DType) -> Result<Tensor> {
        self.emit(node!(ARangeNode {
            start: self.operand(start)?,
            stop: self.operand(stop)?,
            step: self.operand(step)?,
            scalar_type: Some(dtype.code()?),
        }))
    }
}
