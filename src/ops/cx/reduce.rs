//! Reductions and scans. An empty list of axes reduces nothing.

use crate::ops::prelude::*;
use crate::wire::OpNode;

type Reduction = fn(Tensor, Vec<i32>, bool) -> OpNode;

macro_rules! reduction {
    ($table:ident) => {
        |x, axes, keepdims| node!($table { x, axes, keepdims })
    };
}

impl Cx {
    /// Halves accumulate in float32. Integers and bool give int64.
    pub fn sum(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.accumulate(x, |x| self.reduce(x, axes, keep, Some(0.0), reduction!(SumNode)))
    }

    /// Halves accumulate in float32. Integers and bool give int64.
    pub fn cumsum(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.accumulate(x, |x| match self.size(x, axis).known_le(1) {
            true => Ok(x),
            false => self.emit(node!(CumsumNode { x, axis: axis as i32 })),
        })
    }

    fn accumulate(
        &self,
        x: Tensor,
        compute: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.dtype(x).is_float() {
            true => self.in_float32(x, compute),
            false => compute(self.cast(x, DType::I64)?),
        }
    }

    pub fn mean(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.in_float32(x, |x| self.reduce(x, axes, keep, Some(f64::NAN), reduction!(MeanNode)))
    }

    /// Propagates NaN.
    pub fn amax(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.reduce(x, axes, keep, None, reduction!(MaxNode))
    }

    pub fn any(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.reduce(self.truth(x)?, axes, keep, Some(0.0), reduction!(AnyNode))
    }

    /// `of_nothing` is the result over no elements, if there is one.
    fn reduce(
        &self,
        x: Tensor,
        axes: &[usize],
        keep: bool,
        of_nothing: Option<f64>,
        node: Reduction,
    ) -> Result<Tensor> {
        let sizes = self.shape(x).into_iter().enumerate();
        let shape: Shape =
            sizes
                .filter_map(|(axis, size)| {
                    if axes.contains(&axis) { keep.then_some(Size::ONE) } else { Some(size) }
                })
                .collect();
        if axes.iter().any(|&axis| self.size(x, axis) == 0) {
            let value = of_nothing.ok_or_else(|| invalid!("it has no value over an empty axis"))?;
            return self.full(&shape, value, self.dtype(x));
        }
        if axes.iter().all(|&axis| self.size(x, axis) == 1) {
            return self.reshape(x, &shape);
        }
        let sorted = (0..self.rank(x)).filter(|axis| axes.contains(axis));
        self.emit(node(x, sorted.map(|axis| axis as i32).collect(), keep))
    }
}
