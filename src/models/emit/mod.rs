//! Builds a description as a method `(tokens, positions) -> logits`.

mod attention;
mod cache;
mod recurrent;

use std::collections::{HashMap, HashSet};

use self::cache::Cache;
use super::description::{Experts, Linear, Norm, Step, shortest_memory};
use crate::base::error::{ensure, internal, invalid, over_limit};
use crate::base::size::{Size, shape};
use crate::front::checkpoint::Parameter;
use crate::ir::{Output, Role, Tensor, Type, node};
use crate::ops::{Cx, LAST_POSITION, Packed};
use crate::{DType, Result};

/// The axis of tokens.
const TIME: usize = 1;

struct Emitter<'a> {
    cx: &'a Cx,
    dtype: DType,
    context: usize,
    tokens: Tensor,
    /// The positions of the call's first token, and after its last.
    start: Size,
    end: Size,
    constants: HashMap<Parameter, Tensor>,
    /// By the layer that writes it.
    caches: HashMap<usize, Cache>,
    layer_inputs: Option<Tensor>,
    /// Within a mixture, each token's experts.
    experts: Option<Tensor>,
}

/// The logits have the given type, and are padded with -inf to at least the given width.
pub(super) fn decoder(
    cx: &Cx,
    steps: &[Step],
    context: usize,
    dtype: DType,
    (logits, width): (DType, usize),
) -> Result<()> {
    ensure!(context >= 1, invalid!("a context needs at least one token"));
    ensure!(
        context as i64 <= LAST_POSITION,
        over_limit!("a context holds at most {LAST_POSITION} tokens")
    );
    cx.program_mut().has_final_types = true;
    let (length, mut defined) = (Size::from(cx.input_symbol(1, context as i64)), HashSet::new());
    let mut input = |name, shape| cx.add_input(name, Type::new(DType::I64, shape), &mut defined);
    let tokens = cx.as_language_input(input("input_ids", shape![1, &length])?, true)?;
    let positions = input("cache_position", shape![&length])?;
    let start = match shortest_memory(steps).filter(|&memory| memory < context) {
        Some(memory) => recurrent::resumed_position(cx, positions, memory)?,
        None => cx.bind_positions(positions, true, None)?,
    };
    let end = &start + length;
    cx.check(end.is_le(context), format!("the cache is full: {context} positions"))?;
    let (constants, caches, layer_inputs, experts) = Default::default();
    let mut emitter = Emitter {
        cx,
        dtype,
        context,
        tokens,
        start,
        end,
        constants,
        caches,
        layer_inputs,
        experts,
    };
    let mut output = emitter.run(steps, tokens)?;
    let missing = Size::from(width) - cx.size(output, 2);
    if missing.known_ge(1) {
        let never = cx.full(&cx.resized(output, 2, missing), f64::NEG_INFINITY, dtype)?;
        output = cx.concat(&[output, never], 2)?;
    }
    let output = cx.cast(output, logits)?;
    cx.program_mut().outputs.push(Output::Tensor(output));
    Ok(())
}

impl Emitter<'_> {
    fn run(&mut self, steps: &[Step], x: Tensor) -> Result<Tensor> {
        steps.iter().try_fold(x, |x, step| self.step(step, x))
    }

    fn step(&mut self, step: &Step, x: Tensor) -> Result<Tensor> {
        let (cx, dtype, last) = (self.cx, self.dtype, self.cx.rank(x) - 1);
        let number = |value: f64| cx.cast(value, dtype);
        match step {
            Step::Lookup(table) => {
                let table = self.constant(table, Role::Parameter)?;
                cx.take(table, 0, cx.forward_index(self.tokens, &cx.size(table, 0), "embedding")?)
            }
            Step::Linear(linear) => self.linear(linear, x),
            Step::Norm(norm) => self.norm(norm, x),
            Step::Silu => cx.emit(node!(SiluNode { x })),
            Step::Sigmoid => cx.emit(node!(SigmoidNode { x })),
            Step::Tanh => cx.emit(node!(TanhNode { x })),
            Step::Gelu { is_tanh } => cx.emit(node!(GeluNode {
                x,
                approximate: if *is_tanh { "tanh" } else { "none" }.into()
            })),
            Step::Clamp { min, max } => cx.clamp(x, min.map(Into::into), max.map(Into::into)),
            Step::Scale(1.0) => Ok(x),
            Step::Scale(factor) => cx.mul(x, number(*factor)?),
            Step::Offset(term) => cx.add(x, number(*term)?),
            Step::Times(factors) => cx.mul(x, self.constant(factors, Role::Table)?),
            Step::Sum(branches) | Step::Product(branches) => {
                let first = self.run(&branches[0], x)?;
                branches[1..].iter().try_fold(first, |so_far, branch| match step {
                    Step::Sum(_) => cx.add(so_far, self.run(branch, x)?),
                    _ => cx.mul(so_far, self.run(branch, x)?),
                })
            }
            Step::Part(range, every) => {
                cx.slice_by(x, last, &range.start.into(), &range.end.into(), *every as i32)
            }
            Step::Heads(width) => heads(cx, x, *width),
            Step::JoinHeads => cx.merge_axes(x, last - 1..last + 1),
            Step::Attention(attention) => self.attention(attention, x),
            Step::Convolution(convolution) => self.convolution(convolution, x),
            Step::DeltaRule(rule) => self.delta_rule(rule, x),
            Step::Experts(experts) => self.mixture(experts, x),
            Step::KeepLayerInputs(steps) => {
                self.layer_inputs = Some(self.run(steps, x)?);
                Ok(x)
            }
            Step::LayerInput(layer) => {
                let all =
                    self.layer_inputs.ok_or_else(|| internal!("no layer inputs were kept"))?;
                last_tokens(cx, cx.select(all, 2, *layer)?, &cx.size(x, TIME))
            }
            Step::EndOfState => {
                let wants_all = cx.program().language.as_ref().is_some_and(|it| it.has_all_logits);
                if wants_all { Ok(x) } else { last_tokens(cx, x, &Size::ONE) }
            }
        }
    }

    /// A tensor in the model's type. Only a `Role::Parameter` may be quantised.
    fn constant(&mut self, parameter: &Parameter, role: Role) -> Result<Tensor> {
        if let Some(&known) = self.constants.get(parameter) {
            return Ok(known);
        }
        let x = constant(self.cx, parameter, role, self.dtype)?;
        self.constants.insert(parameter.clone(), x);
        Ok(x)
    }

    fn constant_in(&mut self, parameter: &Parameter, role: Role, dtype: DType) -> Result<Tensor> {
        match dtype == self.dtype {
            true => self.constant(parameter, role),
            false => constant(self.cx, parameter, role, dtype),
        }
    }

    fn linear(&mut self, Linear { weight, bias, is_router }: &Linear, x: Tensor) -> Result<Tensor> {
        let (cx, role) = (self.cx, if *is_router { Role::Table } else { Role::Parameter });
        let weight = cx.transposed(self.constant_in(weight, role, cx.dtype(x))?)?;
        let bias = bias.as_ref().map(|bias| self.constant(bias, Role::Table)).transpose()?;
        let Some(ids) = self.experts else { return cx.matmul_add(x, weight, bias) };
        let product = cx.expert_product(x, weight, ids)?;
        bias.map_or(Ok(product), |bias| cx.add(product, cx.take(bias, 0, ids)?))
    }

    fn norm(&mut self, norm: &Norm, x: Tensor) -> Result<Tensor> {
        let (cx, Norm { weight, offset, epsilon, is_vast }) = (self.cx, norm);
        let result = if *is_vast && self.dtype == DType::F16 { DType::F32 } else { self.dtype };
        let dtype = cx.dtype(x).promote(result);
        let weight = weight.as_ref().map(|weight| match *offset {
            0.0 => self.constant_in(weight, Role::Parameter, dtype),
            _ => cx.cast(
                cx.add(constant(self.cx, weight, Role::Parameter, DType::F32)?, *offset)?,
                dtype,
            ),
        });
        let (x, weight) = (cx.cast(x, dtype)?, weight.transpose()?);
        cx.cast(cx.emit(node!(RMSNormNode { x, weight, eps: *epsilon as f32 }))?, result)
    }

    fn mixture(&mut self, experts: &Experts, x: Tensor) -> Result<Tensor> {
        let cx = self.cx;
        let logits = cx.squeeze(self.run(&experts.router, x)?, 0)?;
        ensure!(
            cx.size(logits, 1).known_ge(experts.chosen),
            invalid!("it chooses {} of {} experts", experts.chosen, cx.size(logits, 1))
        );
        let [best, ids] = cx.top_k(logits, experts.chosen)?;
        let mut shares = match experts.is_normalized {
            true => cx.softmax(best, 1)?,
            false => cx.take_along(cx.softmax(logits, 1)?, 1, ids)?,
        };
        if let Some(factors) = &experts.shares {
            shares = cx.mul(shares, cx.take(self.constant(factors, Role::Table)?, 0, ids)?)?;
        }
        let rows = cx.unsqueeze(cx.squeeze(self.run(&experts.before, x)?, 0)?, 1)?;
        self.experts = Some(ids);
        let outputs = self.run(&experts.mlp, rows)?;
        self.experts = None;
        cx.unsqueeze(cx.weighted_sum(outputs, shares)?, 0)
    }
}

/// A tensor in a type. Scales follow it, since MLX promotes a mix of halves to float32.
pub(super) fn constant(cx: &Cx, parameter: &Parameter, role: Role, dtype: DType) -> Result<Tensor> {
    let Parameter { name, data, packing } = parameter;
    let Some(packing) = packing else {
        return Ok(cx.program_mut().add_constant_as(name.clone(), data.cast(dtype)?, role));
    };
    let add = |suffix: &str, data: &crate::weights::Weight| -> Result<Tensor> {
        let data = if data.dtype().is_float() { data.cast(dtype)? } else { data.clone() };
        Ok(cx.program_mut().add_constant(format!("{name}{suffix}").into(), data))
    };
    let packed = Packed {
        codes: add("", data)?,
        scales: add(".scales", &packing.scales)?,
        biases: packing.biases.as_ref().map(|biases| add(".biases", biases)).transpose()?,
        mode: packing.mode,
        bits: packing.bits as i32,
        group_size: packing.group_size as i32,
    };
    cx.dequantize(packed, dtype)
}

pub(super) fn heads(cx: &Cx, x: Tensor, width: usize) -> Result<Tensor> {
    let last = cx.rank(x) - 1;
    cx.reshape_axes(x, last..last + 1, &shape![cx.size(x, last).floor_div(width), width])
}

fn last_tokens(cx: &Cx, x: Tensor, count: &Size) -> Result<Tensor> {
    let length = cx.size(x, TIME);
    cx.slice(x, TIME, &length - count, length)
}
