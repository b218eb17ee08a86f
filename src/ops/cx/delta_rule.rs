//! The gated delta rule: linear attention, whose state is one matrix for each head.

use crate::ir::Type;
use crate::ir::fused::{DeltaRule, Fused};
use crate::ops::prelude::*;

/// The most tokens in a chunk. A power of two.
const CHUNK: i64 = 64;
/// Up to this many tokens, steps take fewer launches than a chunk.
const FEW_TOKENS: i64 = 12;

/// The axes are batch, key heads, the value heads of each, and then these two.
const TIME: usize = 3;
const WIDTH: usize = 4;

/// Queries, keys, values, decays and rates, in float32.
type Tokens = [Tensor; 5];

impl Cx {
    /// Gives the outputs, typed as `v`, and the new state, typed as `state`. Each token multiplies
    /// the state by its `gate`, corrects what it recalls for the key towards the value at the rate
    /// `beta`, and then asks it the query.
    ///
    /// `q` and `k` are `[batch, time, key heads, key width]`, `v` is `[batch, time, heads, width]`,
    /// `gate` and `beta` are `[batch, time, heads]`, and `state` is `[batch, heads, width, key width]`.
    pub fn gated_delta_rule(
        &self,
        [q, k, v]: [Tensor; 3],
        gate: Tensor,
        beta: Tensor,
        state: Tensor,
    ) -> Result<[Tensor; 2]> {
        let (dtype, state_dtype) = (self.float_dtype(v)?, self.float_dtype(state)?);
        let [batch, length, heads, width] = self.dims(v)?;
        let [_, _, key_heads, key_width] = self.dims(k)?;
        let key_heads = if self.dims::<4>(q)?[2] == key_heads { key_heads } else { heads.clone() };
        ensure!(
            key_heads != 0 && !heads.modulo(&key_heads).known_ne(0),
            invalid!("{heads} heads of values cannot share {key_heads} heads of keys")
        );
        let groups = [key_heads.clone(), heads.floor_div(&key_heads)];
        let by_head = |x, groups: &[Size; 2], width: &Size| {
            self.check(self.size(x, 1).is_eq(&length), "the sequences differ in length")?;
            let shape = [batch.clone(), length.clone(), product(groups), width.clone()];
            let x = self.broadcast_to(self.cast(x, DType::F32)?, &shape)?;
            self.move_axis(self.reshape_axes(x, 2..3, groups)?, 1, TIME)
        };
        let shared = |x| {
            let x = self.squeeze(self.repeat_heads(self.unsqueeze(x, 4)?, &key_heads)?, 4)?;
            by_head(x, &[key_heads.clone(), Size::ONE], &key_width)
        };
        let factor = |x| {
            self.dims::<3>(x)?;
            by_head(self.unsqueeze(x, 3)?, &groups, &Size::ONE)
        };
        let tokens =
            [shared(q)?, shared(k)?, by_head(v, &groups, &width)?, factor(gate)?, factor(beta)?];
        self.dims::<4>(state)?;
        let state = self.broadcast_to(state, &[batch, heads, width, key_width])?;
        let state = self.reshape_axes(self.cast(state, DType::F32)?, 1..2, &groups)?;

        let is_prompt = match length.is_ge(FEW_TOKENS + 1) {
            // With no If, decoding would pay for the chunks too.
            varies if varies.fixed().is_none() && self.target() < Target::V1_4 => Size::ZERO,
            is_prompt => is_prompt,
        };
        let results = self.branch(
            is_prompt,
            || keeping_causal(self, tokens, |tokens| by_chunks(self, tokens, state)),
            || by_steps(self, tokens, state),
        )?;
        let outputs = self.merge_axes(self.move_axis(results[0], TIME, 1)?, 2..4)?;
        Ok([
            self.cast(outputs, dtype)?,
            self.cast(self.merge_axes(results[1], 1..3)?, state_dtype)?,
        ])
    }
}

/// The kernel for these sizes, if kernels are wanted and one can hold a row of the state.
fn kernel(cx: &Cx, values: Tensor, state: Tensor) -> Option<Fused> {
    const MAX_KEY_WIDTH: u32 = 256;
    let counts = [values, state].map(|x| cx.numel(x).bounds());
    let fits = counts.iter().all(|&(least, most)| least >= 1 && most <= i32::MAX.into());
    let [sharing, value_width, key_width] =
        [2, TIME, WIDTH].map(|axis| Some(cx.size(state, axis).fixed()? as u32));
    let rule = DeltaRule { sharing: sharing?, key_width: key_width?, value_width: value_width? };
    (cx.settings.has_metal_kernels && fits && rule.key_width <= MAX_KEY_WIDTH)
        .then_some(Fused::DeltaRule(rule))
}

fn by_steps(cx: &Cx, tokens: Tokens, state: Tensor) -> Result<Vec<Tensor>> {
    if let Some(kernel) = kernel(cx, tokens[2], state) {
        let outputs = [tokens[2], state].map(|x| Type::new(DType::F32, cx.shape(x)));
        let grid = [product(&cx.shape(state)[..WIDTH]), Size::ONE, Size::ONE];
        return Ok(cx.fused(&kernel, &[&tokens[..], &[state]].concat(), &outputs, &grid)?.to_vec());
    }
    let step = |state, [query, key, value, decay, rate]: Tokens| -> Result<[Tensor; 2]> {
        let state = cx.mul(state, decay)?;
        let (mat2, bias) = (cx.transposed(state)?, Some(value));
        let error = cx.emit(node!(AddmmNode { mat1: key, mat2, bias, alpha: -1.0 }))?;
        let state = cx.matmul_add(cx.transposed(cx.mul(error, rate)?)?, key, Some(state))?;
        Ok([cx.matmul(query, cx.transposed(state)?)?, state])
    };
    if cx.size(tokens[0], TIME) == 1 {
        return step(state, tokens).map(Vec::from);
    }
    let rows = try_each(tokens, |x| cx.unsqueeze(x, WIDTH))?;
    let (last, outputs) = cx.scan(TIME, &[state], &rows, |state, row| {
        let [output, state] = step(state[0], std::array::from_fn(|i| row[i]))?;
        Ok((vec![state], vec![output]))
    })?;
    Ok(vec![cx.squeeze(outputs[0], WIDTH)?, last[0]])
}

/// The corrections of a chunk's tokens solve a triangular system. All chunks' systems are solved
/// at once, and only the state passes from one to the next.
fn by_chunks(cx: &Cx, [q, k, v, gate, beta]: Tokens, state: Tensor) -> Result<Vec<Tensor>> {
    let (rows, columns, length) = (TIME + 1, TIME + 2, cx.size(q, TIME));
    let size = (length.upper_bound().clamp(2, CHUNK) as usize).next_power_of_two();
    let chunks = [length.ceil_div(size), size.into()];
    // The added tokens leave the state as it is.
    let chunked = |x, fill: i64| {
        let padded = cx.pad(x, &[(TIME, Size::ZERO, (-&length).modulo(size))], fill)?;
        cx.reshape_axes(padded, TIME..TIME + 1, &chunks)
    };
    let ([q, k, v, beta], gate) =
        (try_each([q, k, v, beta], |x| chunked(x, 0))?, chunked(gate, 1)?);

    // What is left at each row's token of what each column's wrote. Quotients of running products,
    // or differences of their logarithms, would fail on a decay of zero.
    let factors = cx.choose(mask(cx, size, |row, column| row > column)?, gate, 1)?;
    let between = cx.running(factors, rows, |earlier, later| cx.mul(earlier, later))?;
    let since_start = cx.mul(cx.slice(between, columns, 0, 1)?, cx.slice(gate, rows, 0, 1)?)?;
    let until_end = cx.transposed(cx.slice(between, rows, size - 1, size)?)?;
    let overlaps = |x| cx.mul(cx.matmul(x, cx.transposed(k)?)?, between);

    let against = cx.neg(beta)?;
    let solver = invert_one_minus(cx, cx.mul(overlaps(k)?, against)?, size)?;
    let sequences = [
        cx.matmul(solver, cx.mul(v, beta)?)?,
        cx.matmul(solver, cx.mul(k, cx.mul(since_start, against)?)?)?,
        cx.mul(q, since_start)?,
        cx.choose(mask(cx, size, |row, column| row >= column)?, overlaps(q)?, 0)?,
        cx.mul(k, until_end)?,
        cx.slice(since_start, rows, size - 1, size)?,
    ];
    let (last, outputs) = cx.scan(TIME, &[state], &sequences, |state, chunk| {
        let [written, erased, queries, scores, keys, decay] = std::array::from_fn(|i| chunk[i]);
        let memory = cx.transposed(state[0])?;
        let corrections = cx.matmul_add(erased, memory, Some(written))?;
        let outputs = cx.matmul_add(scores, corrections, Some(cx.matmul(queries, memory)?))?;
        let kept = cx.mul(state[0], decay)?;
        Ok((vec![cx.matmul_add(cx.transposed(corrections)?, keys, Some(kept))?], vec![outputs]))
    })?;
    Ok(vec![cx.slice(cx.merge_axes(outputs[0], TIME..TIME + 2)?, TIME, 0, length)?, last[0]])
}

/// The inverse of `1 - x`, where only the part of `x` below the diagonal counts.
///
/// Each round joins the inverses of two blocks on the diagonal, so every value is a part of the
/// answer. A series in powers of `x` is as short, but on repeated keys its terms reach 1e17.
fn invert_one_minus(cx: &Cx, x: Tensor, size: usize) -> Result<Tensor> {
    let corners = |block: usize| {
        mask(cx, size, |row, column| row / block % 2 == 1 && column / block + 1 == row / block)
    };
    let identity = cx.cast(mask(cx, size, |row, column| row == column)?, DType::F32)?;
    let pairs = cx.choose(corners(1)?, x, identity)?;
    (1..size.ilog2()).try_fold(pairs, |inverse, round| {
        let links = cx.choose(corners(1 << round)?, x, 0)?;
        cx.matmul_add(cx.matmul(inverse, links)?, inverse, Some(inverse))
    })
}

/// A product would carry a NaN or an infinity back to earlier tokens, through the zeros of a
/// triangle. So `run` gets zeros for them, and what they would have reached becomes NaN.
fn keeping_causal(
    cx: &Cx,
    [q, k, v, gate, beta]: Tokens,
    run: impl FnOnce(Tokens) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let zero_or_nan = |x| cx.sub(x, x);
    let of_keys = cx.sum(zero_or_nan(k)?, &[WIDTH], true)?;
    let of_heads = cx.add(of_keys, zero_or_nan(cx.add(gate, beta)?)?)?;
    let of_values = cx.add(of_heads, zero_or_nan(v)?)?;
    let (k, v) = (cx.choose(cx.eq(of_keys, 0)?, k, 0)?, cx.choose(cx.eq(of_values, 0)?, v, 0)?);
    let is_finite = cx.eq(of_heads, 0)?;
    let results = run([q, k, v, cx.choose(is_finite, gate, 0)?, cx.choose(is_finite, beta, 0)?])?;
    let (spoiled, length) = (cx.cumsum(of_values, TIME)?, cx.size(v, TIME));
    let at_end = cx.transposed(cx.slice(spoiled, TIME, &length - 1, &length)?)?;
    Ok(vec![cx.add(results[0], spoiled)?, cx.add(results[1], at_end)?])
}

fn mask(cx: &Cx, size: usize, holds: impl Fn(usize, usize) -> bool) -> Result<Tensor> {
    let values: Vec<bool> = (0..size * size).map(|at| holds(at / size, at % size)).collect();
    cx.constant(&[size, size], &values)
}
