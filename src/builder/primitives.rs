//! What layers and tasks need beyond ATen's ops: MLX's own nodes, and views with nothing to clamp.

use std::ops::Range;

use super::ops::Guarded;
use super::{Ops, Tensor};
use crate::base::error::try_map;
use crate::base::size::Shape;
use crate::front::checkpoint::{Extras, Parameter};
use crate::ir::{self, Output, Role, Type, node};
use crate::ops::{Capacity, Language, Packed, Value};
use crate::wire::VidOrTid;
use crate::{DType, Element, Result, Size};

trait Operand {
    type Id;
    fn id(self, ops: &Guarded) -> Result<Self::Id>;
}

impl Operand for Tensor {
    type Id = ir::Tensor;
    fn id(self, ops: &Guarded) -> Result<Self::Id> {
        ops.id(self)
    }
}

impl Operand for Option<Tensor> {
    type Id = Option<ir::Tensor>;
    fn id(self, ops: &Guarded) -> Result<Self::Id> {
        self.map(|x| ops.id(x)).transpose()
    }
}

/// Each is `name[tensors](other arguments) = |cx| the result`.
macro_rules! primitives {
    ($($(#[$doc:meta])* $name:ident[$($x:ident: $kind:ty),*]($($arg:ident: $ty:ty),*) = |$cx:ident| $body:expr;)*) => {
        impl Ops {$(
            $(#[$doc])*
            pub(crate) fn $name(&self, $($x: $kind,)* $($arg: $ty),*) -> Result<Tensor> {
                let inner = self.lock();
                $(let $x = $x.id(&inner)?;)*
                let $cx = &inner.cx;
                Ok(inner.tensor($body?))
            }
        )*}
    };
}

primitives! {
    /// A view of one number.
    full[](shape: &[Size], value: impl Into<Value>, dtype: DType) = |cx| cx.full(shape, value, dtype);
    table[](shape: &[usize], values: &[impl Element]) = |cx| cx.constant(shape, values);
    range[](from: &Size, to: &Size) = |cx| cx.arange(from, to, &Size::ONE, DType::I32);
    narrow[x: Tensor](axis: usize, from: impl Into<Size>, to: impl Into<Size>) = |cx| cx.slice(x, axis, from, to);
    every_other[x: Tensor](axis: usize, first: usize) = |cx| cx.slice_by(x, axis, &first.into(), &cx.size(x, axis), 2);
    /// `x` with `update` from position `at` of an axis on.
    overwrite[x: Tensor, update: Tensor](axis: usize, at: &Size) = |cx| cx.set_slice(x, axis, at, &(at + cx.size(update, axis)), 1, update);
    regroup[x: Tensor](axes: Range<usize>, sizes: &[Size]) = |cx| cx.reshape_axes(x, axes, sizes);
    merge[x: Tensor](axes: Range<usize>) = |cx| cx.merge_axes(x, axes);
    spread[x: Tensor](shape: &[Size]) = |cx| cx.broadcast_to(x, shape);
    /// The call fails unless the model has these tokens.
    checked_tokens[x: Tensor](vocabulary: usize) = |cx| cx.forward_index(x, &vocabulary.into(), "embedding");
    known_tokens[x: Tensor](vocabulary: usize) = |cx| { cx.assume_below(x, vocabulary as i64); Ok::<_, crate::Error>(x) };
    /// The first of these positions, or -1 unless they are consecutive.
    consecutive_first[positions: Tensor]() = |cx| cx.first_of(positions, true);
    contiguous[x: Tensor]() = |cx| cx.contiguous(x);
    /// The factor is rounded to the tensor's type.
    scale[x: Tensor](factor: f64) = |cx| if factor == 1.0 { Ok(x) } else { cx.mul(x, cx.cast(factor, cx.dtype(x))?) };
    clamp[x: Tensor](min: Option<f64>, max: Option<f64>) = |cx| cx.clamp(x, min.map(Into::into), max.map(Into::into));
    softplus[x: Tensor]() = |cx| cx.log_add_exp(x, cx.cast(0.0, cx.dtype(x))?);
    /// Rows by indices that are known to be in range.
    rows[x: Tensor, indices: Tensor]() = |cx| cx.take(x, 0, indices);
    columns[x: Tensor, indices: Tensor]() = |cx| cx.take(x, cx.rank(x) - 1, indices);
    /// `sum + x @ weight.T`, in one node.
    add_linear[x: Tensor, weight: Tensor, sum: Tensor]() = |cx| cx.matmul_add(x, cx.transposed(weight)?, Some(sum));
    running_sum[x: Tensor](axis: usize) = |cx| cx.cumsum(x, axis);
    pick[x: Tensor, indices: Tensor](axis: usize) = |cx| cx.take_along(x, axis, indices);
    /// On `[batch, time, channels]`, by a weight `[out, taps, in]`.
    convolve[x: Tensor, w: Tensor](stride: i32, padding: i32, groups: i32) = |cx| cx.emit(node!(Conv1DNode { x, w, stride, padding, groups }));
    /// Turns the first `dims` features, of which the first row has the position `first`.
    rope[x: Tensor, freqs: Option<Tensor>](dims: i32, base: f32, first: Size) = |cx| {
        let offset = VidOrTid::Vid(cx.program_mut().intern(first));
        cx.emit(node!(RopeNode { x, dims, offset, freqs, base }))
    };
    /// Every query must see a key. With `causal`, the last one sees them all.
    attend[q: Tensor, k: Tensor, v: Tensor, mask: Option<Tensor>](causal: bool, scale: f32) = |cx| cx.emit(node!(SdpaNode { q, k, v, mask, causal, scale }));
    /// By a stack `[experts, out, in]`.
    expert_product[rows: Tensor, stack: Tensor, ids: Tensor]() = |cx| cx.expert_product(rows, cx.transposed(stack)?, ids);
    weighted_sum[rows: Tensor, weights: Tensor]() = |cx| cx.weighted_sum(rows, weights);
}

impl Ops {
    pub(crate) fn size(&self, x: Tensor, axis: usize) -> Result<Size> {
        Ok(self.shape(x)?.get(axis).cloned().unwrap_or(Size::ONE))
    }

    pub(crate) fn resized(&self, x: Tensor, axis: usize, size: impl Into<Size>) -> Result<Shape> {
        let inner = self.lock();
        Ok(inner.cx.resized(inner.id(x)?, axis, size))
    }

    pub(crate) fn check(&self, truth: Size, otherwise: impl std::fmt::Display) -> Result<()> {
        self.lock().cx.check(truth, otherwise)
    }

    /// The `k` greatest scores on the last axis, and their positions.
    pub(crate) fn top_k(&self, scores: Tensor, k: usize) -> Result<[Tensor; 2]> {
        let inner = self.lock();
        Ok(inner.cx.top_k(inner.id(scores)?, k)?.map(|x| inner.tensor(x)))
    }

    /// From queries, keys, values, decays, rates and the state, to the outputs and the next state.
    pub(crate) fn delta_rule(&self, operands: [Tensor; 6]) -> Result<[Tensor; 2]> {
        let inner = self.lock();
        let [q, k, v, decay, rate, state] = operands.map(|x| inner.id(x));
        let results = inner.cx.gated_delta_rule([q?, k?, v?], decay?, rate?, state?)?;
        Ok(results.map(|x| inner.tensor(x)))
    }

    /// A checkpoint's tensor in a type. Scales follow it, since MLX promotes a mix of halves to
    /// float32. Only a `Role::Parameter` may be quantised.
    pub(crate) fn weight(&self, parameter: &Parameter, role: Role, dtype: DType) -> Result<Tensor> {
        if parameter.extras != Extras::default() {
            return self.weight(&parameter.holding(parameter.values()?), role, dtype);
        }
        let (mut inner, Parameter { name, data, packing, .. }) = (self.lock(), parameter);
        let Guarded { cx, weights, .. } = &mut *inner;
        let mut add = |suffix: &str, data: &crate::weights::Weight, role| -> Result<_> {
            let data = if data.dtype().is_float() { data.cast(dtype)? } else { data.clone() };
            let new = || {
                cx.program_mut().add_constant_as(
                    format!("{name}{suffix}").into(),
                    data.clone(),
                    role,
                )
            };
            Ok(*weights.entry(data.clone()).or_insert_with(new))
        };
        let x = match packing {
            None => add("", data, role)?,
            Some(packing) => {
                let packed = Packed {
                    codes: add("", data, Role::Table)?,
                    scales: add(".scales", &packing.scales, Role::Table)?,
                    biases: packing
                        .biases
                        .as_ref()
                        .map(|it| add(".biases", it, Role::Table))
                        .transpose()?,
                    mode: packing.mode,
                    bits: packing.bits as i32,
                    group_size: packing.group_size as i32,
                };
                cx.dequantize(packed, dtype)?
            }
        };
        Ok(inner.tensor(x))
    }

    /// A size of an input, from 1 to `max`.
    pub(crate) fn length(&self, max: usize) -> Size {
        self.lock().cx.input_symbol(1, max as i64).into()
    }

    /// The same, past a language model's chunk.
    pub(crate) fn whole_length(&self, max: usize) -> Size {
        self.lock().cx.new_symbol(1, max as i64).into()
    }

    /// See [`Cx::settle`](crate::ops::Cx::settle).
    pub(crate) fn settle(&self, value: &Size, min: i64, max: i64) -> Result<Size> {
        let mut inner = self.lock();
        inner.cx.settle(value, min, max).inspect(|value| inner.reveal(value))
    }

    pub(crate) fn capacity(&self, span: [&Size; 2], context: usize) -> Result<Capacity> {
        self.lock().cx.capacity(span, context as i64)
    }

    pub(crate) fn resize_caches(
        &self,
        changes: &Size,
        caches: &[(Tensor, usize, Size)],
    ) -> Result<Vec<Tensor>> {
        let inner = self.lock();
        let caches = try_map(caches, |(x, axis, size)| Ok((inner.id(*x)?, *axis, size.clone())))?;
        Ok(inner.cx.resize_caches(changes, &caches)?.into_iter().map(|x| inner.tensor(x)).collect())
    }

    pub(crate) fn add_input(&self, name: &str, dtype: DType, shape: Shape) -> Result<Tensor> {
        let mut inner = self.lock();
        let Guarded { cx, symbols, .. } = &mut *inner;
        let x = cx.add_input(name, Type::new(dtype, shape), symbols)?;
        Ok(inner.tensor(x))
    }

    /// The first of these positions. A call fails unless they are consecutive.
    pub(crate) fn first_position(&self, positions: Tensor) -> Result<Size> {
        let mut inner = self.lock();
        let start = inner.cx.bind_positions(inner.id(positions)?, true)?;
        inner.reveal(&start);
        Ok(start)
    }

    /// Waits for a number that [`Self::consecutive_first`] gave, or one that stands for it.
    pub(crate) fn read_position(&self, first: Tensor) -> Result<Size> {
        let mut inner = self.lock();
        inner.cx.read_position(inner.id(first)?).inspect(|position| inner.reveal(position))
    }

    pub(crate) fn note_start(&self, start: &Size) {
        self.lock().cx.note_start(start);
    }

    /// Adds a state that starts as zeros. Gives its position, and its value when a call begins.
    pub(crate) fn add_state(&self, name: &str, dtype: DType, shape: Shape) -> (usize, Tensor) {
        let inner = self.lock();
        let (state, x) = inner.cx.add_state(name, Type::new(dtype, shape), None);
        (state, inner.tensor(x))
    }

    /// Adds a state that is an integer from 0 to `max`. Gives its position, and its value when a call begins.
    pub(crate) fn add_counter(&self, name: &str, max: usize) -> Result<(usize, Size)> {
        let mut inner = self.lock();
        let (state, value) = inner.cx.add_counter(name, max as i64)?;
        inner.reveal(&value);
        Ok((state, value))
    }

    pub(crate) fn set_counter(&self, state: usize, value: &Size) -> Result<()> {
        self.lock().cx.set_counter(state, value)
    }

    pub(crate) fn language(&self) -> Language {
        self.lock().cx.notes().language.clone().unwrap_or_default()
    }

    /// Lets a language model's pass take at least so many tokens.
    pub(crate) fn widen_chunk(&self, tokens: usize) {
        if let Some(language) = &mut self.lock().cx.notes_mut().language {
            language.chunk = language.chunk.max(tokens as i64);
        }
    }

    /// The method then uses the caller's own tensors.
    pub(crate) fn leave_inputs_unplanned(&self) {
        self.lock().cx.notes_mut().has_unplanned_inputs = true;
    }

    pub(crate) fn set_state(&self, state: usize, value: Tensor) -> Result<()> {
        let inner = self.lock();
        inner.cx.update_state(state, inner.id(value)?.into())
    }

    /// Sets a state that keeps its slot throughout the call, and whose shape may change.
    pub(crate) fn thread_state(&self, state: usize, value: Tensor) -> Result<()> {
        let inner = self.lock();
        let (after, state) = (inner.id(value)?, &mut inner.cx.program_mut().states[state]);
        (state.after, state.is_threaded) = (after, true);
        Ok(())
    }

    pub(crate) fn add_named_output(&self, name: &str, x: Tensor) -> Result<()> {
        self.lock().cx.program_mut().boundary.output_names.push(name.into());
        self.add_output(x)
    }

    pub(crate) fn add_output(&self, x: Tensor) -> Result<()> {
        let inner = self.lock();
        let x = inner.id(x)?;
        inner.cx.program_mut().outputs.push(Output::Tensor(x));
        Ok(())
    }
}
