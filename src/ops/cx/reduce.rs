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
            false => self.emit_along(x, axis, |x, axis| node!(CumsumNode { x, axis })),
        })
    }

    /// Halves accumulate in float32. Integers and bool give int64.
    pub fn prod(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.accumulate(x, |x| self.reduce(x, axes, keep, Some(1.0), reduction!(ProdNode)))
    }

    /// Runs `compute` in the dtype in which PyTorch sums and multiplies.
    pub fn accumulate(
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
        self.extreme(x, axes, keep, reduction!(MaxNode))
    }

    pub fn any(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.reduce(self.truth(x)?, axes, keep, Some(0.0), reduction!(AnyNode))
    }

    /// Propagates NaN.
    pub fn amin(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.extreme(x, axes, keep, reduction!(MinNode))
    }

    fn extreme(&self, x: Tensor, axes: &[usize], keep: bool, node: Reduction) -> Result<Tensor> {
        if self.numel(x).known_ge(1) || self.is_empty(x) {
            return self.reduce(x, axes, keep, None, node);
        }
        let kept =
            self.reduce_nonempty(x, axes, None, |x| self.reduce(x, axes, true, None, node))?;
        self.reshape(kept, &self.reduced_shape(x, axes, keep))
    }

    pub fn all(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.reduce(self.truth(x)?, axes, keep, Some(1.0), reduction!(AllNode))
    }

    /// The sum of squared deviations, divided by the count less `correction`.
    pub fn variance(
        &self,
        x: Tensor,
        axes: &[usize],
        keep: bool,
        correction: f64,
    ) -> Result<Tensor> {
        let count = self.reduced_count(x, axes);
        let ddof = correction as i32;
        self.in_float32(x, |x| {
            if f64::from(ddof) == correction
                && ddof >= 0
                && count.known_ge(i64::from(ddof).max(1) + 1)
            {
                let axes = self.sorted_axes(x, axes);
                return self.emit(node!(VarNode { x, axes, keepdims: keep, ddof }));
            }
            let deviations = self.sub(x, self.mean(x, axes, true)?)?;
            let freedom = self.maximum(self.sub(self.cast(count, DType::F32)?, correction)?, 0)?;
            self.div(self.sum(self.square(deviations)?, axes, keep)?, freedom)
        })
    }

    /// Integers and bool give float32.
    pub fn logsumexp(&self, x: Tensor, axes: &[usize], keep: bool) -> Result<Tensor> {
        self.in_float32(x, |x| {
            let nothing = f64::NEG_INFINITY;
            let kept = self.reduce_nonempty(x, axes, Some(nothing), |x| {
                self.reduce(x, axes, true, Some(nothing), reduction!(LogSumExpNode))
            })?;
            self.reshape(kept, &self.reduced_shape(x, axes, keep))
        })
    }

    pub fn softmax(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        let precise = self.float_dtype(x)?.is_half();
        let rows = self.with_rank(x, self.rank(x).max(1))?;
        let result = self.emit(node!(SoftmaxNode { x: rows, axis: axis as i32, precise }))?;
        self.reshape(result, &self.shape(x))
    }

    pub fn log_softmax(&self, x: Tensor, axis: usize) -> Result<Tensor> {
        self.float_dtype(x)?;
        if self.is_empty(x) {
            return Ok(x);
        }
        self.in_float32(x, |x| {
            // Beside a large maximum, the logarithm of the sum would be rounded away.
            let greatest = self.reduce_nonempty(x, &[axis], Some(f64::NEG_INFINITY), |x| {
                self.reduce(x, &[axis], true, None, reduction!(MaxNode))
            })?;
            let shifted = self.sub(x, greatest)?;
            self.sub(shifted, self.log(self.sum(self.exp(shifted)?, &[axis], true)?)?)
        })
    }

    /// How many elements a reduction over these axes combines.
    pub fn reduced_count(&self, x: Tensor, axes: &[usize]) -> Size {
        product(&axes.iter().map(|&axis| self.size(x, axis)).collect::<Shape>())
    }

    pub fn reduced_shape(&self, x: Tensor, axes: &[usize], keep: bool) -> Shape {
        let reduced = |(axis, size)| match axes.contains(&axis) {
            true => keep.then_some(Size::ONE),
            false => Some(size),
        };
        self.shape(x).into_iter().enumerate().filter_map(reduced).collect()
    }

    /// Guards a reduction that keeps its axes and throws on an empty operand: each axis that is
    /// empty on some calls gets one more element. Without a `neutral` one, an empty reduced axis
    /// still fails the call, as in PyTorch.
    pub(super) fn reduce_nonempty(
        &self,
        x: Tensor,
        axes: &[usize],
        neutral: Option<f64>,
        reduce: impl FnOnce(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let doubtful = (0..self.rank(x)).filter(|axis| {
            !self.size(x, *axis).known_ge(1) && (neutral.is_some() || !axes.contains(axis))
        });
        let mut padded = x;
        for axis in doubtful.clone() {
            let extra =
                self.full(&self.resized(padded, axis, 1), neutral.unwrap_or(0.0), self.dtype(x))?;
            padded = self.concat(&[padded, extra], axis)?;
        }
        let mut kept = doubtful.filter(|axis| !axes.contains(axis));
        kept.try_fold(reduce(padded)?, |result, axis| {
            self.slice(result, axis, 0, self.size(x, axis))
        })
    }

    fn sorted_axes(&self, x: Tensor, axes: &[usize]) -> Vec<i32> {
        (0..self.rank(x)).filter(|axis| axes.contains(axis)).map(|axis| axis as i32).collect()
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
        let shape = self.reduced_shape(x, axes, keep);
        if axes.iter().any(|&axis| self.size(x, axis) == 0) {
            let value = of_nothing.ok_or_else(|| invalid!("it has no value over an empty axis"))?;
            return self.full(&shape, value, self.dtype(x));
        }
        if axes.iter().all(|&axis| self.size(x, axis) == 1) {
            return self.reshape(x, &shape);
        }
        self.emit(node(x, self.sorted_axes(x, axes), keep))
    }
}
