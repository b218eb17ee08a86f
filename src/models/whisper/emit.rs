//! Whisper's encoder and decoder.

use std::collections::HashSet;

use super::{Affine, Attention, Layer, Stack, Whisper};
use crate::base::size::{Size, shape};
use crate::front::checkpoint::Parameter;
use crate::ir::{Role, Tensor, Type, node};
use crate::models::emit::{constant, heads};
use crate::ops::{Cx, Value};
use crate::{DType, Result};

const EPSILON: f32 = 1e-5;
/// The axis of tokens, and that of a cache's slots.
const TIME: usize = 1;
const SLOTS: usize = 2;

pub(super) struct Emitter<'a> {
    pub cx: &'a Cx,
    pub model: &'a Whisper,
    pub dtype: DType,
}

impl Emitter<'_> {
    /// Log-mel features `[1, bins, frames]`, in float32, to `[1, frames / 2, width]`.
    pub fn encoder(&self) -> Result<Tensor> {
        let (cx, stack) = (self.cx, &self.model.encoder);
        let ty = Type::new(DType::F32, shape![1, self.model.bins(), self.model.frames()]);
        let mut x = cx.add_input("input_features", ty, &mut HashSet::new())?;
        x = cx.cast(cx.swap_axes(x, 1, 2)?, self.dtype)?;
        for (Affine { weight, bias }, stride) in self.model.convolutions.iter().zip(1..) {
            let w = self.parameter(&weight.map_rows(|data| data.permute(&[0, 2, 1]))?)?;
            x = cx.emit(node!(Conv1DNode { x, w, stride, padding: 1 }))?;
            x = self.gelu(bias.iter().try_fold(x, |x, bias| cx.add(x, self.parameter(bias)?))?)?;
        }
        x = cx.add(x, self.table(&stack.positions)?)?;
        for layer in &stack.layers {
            let normed = self.norm(&layer.own.norm, x)?;
            let keys = self.keys_and_values(stack, &layer.own, normed)?;
            x = cx.add(x, self.attend(stack, &layer.own, normed, keys, false)?)?;
            x = self.mlp(layer, x)?;
        }
        self.norm(&stack.norm, x)
    }

    /// Tokens, the encoder's output and the tokens' positions, to the last token's logits. A call at
    /// position 0 starts an utterance, and is the only one that reads the encoder's output.
    pub fn decoder(&self) -> Result<Tensor> {
        let (cx, model, stack) = (self.cx, self.model, &self.model.decoder);
        let (context, mut defined) = (model.context(), HashSet::new());
        let length = Size::from(cx.input_symbol(1, context as i64));
        let mut input =
            |name, dtype, shape| cx.add_input(name, Type::new(dtype, shape), &mut defined);
        let tokens = input("decoder_input_ids", DType::I64, shape![1, &length])?;
        let audio = shape![1, model.frames() / 2, model.embedding.shape()[1]];
        let audio = input("encoder_hidden_states", self.dtype, audio)?;
        let start =
            cx.bind_positions(input("cache_position", DType::I64, shape![&length])?, true, None)?;
        let end = &start + &length;
        cx.check(end.is_le(context), format!("the cache is full: {context} positions"))?;

        let mut heard = self.heard(audio, &start)?.into_iter();
        let embedding = self.parameter(&model.embedding)?;
        let positions = cx.slice(self.table(&stack.positions)?, 0, &start, &end)?;
        let tokens = cx.forward_index(tokens, &cx.size(embedding, 0), "embedding")?;
        let mut x = cx.add(cx.take(embedding, 0, tokens)?, positions)?;
        for (index, layer) in stack.layers.iter().enumerate() {
            let normed = self.norm(&layer.own.norm, x)?;
            let [keys, values] = self.keys_and_values(stack, &layer.own, normed)?;
            let cached = |name, fresh| {
                let ty = Type::new(self.dtype, cx.resized(fresh, SLOTS, context));
                let (state, before) = cx.add_state(&format!("layers.{index}.{name}"), ty, None);
                let after = cx.set_slice(before, SLOTS, &start, &end, 1, fresh)?;
                cx.update_state(state, after.into())?;
                cx.slice(after, SLOTS, 0, &end)
            };
            let own = [cached("keys", keys)?, cached("values", values)?];
            x = cx.add(x, self.attend(stack, &layer.own, normed, own, true)?)?;
            if let Some((cross, keys)) = layer.cross.as_ref().zip(heard.next()) {
                x =
                    cx.add(x, self.attend(stack, cross, self.norm(&cross.norm, x)?, keys, false)?)?;
            }
            x = self.mlp(layer, x)?;
        }
        let last = self.norm(&stack.norm, cx.slice(x, TIME, &length - 1, &length)?)?;
        let head =
            if model.head == model.embedding { embedding } else { self.parameter(&model.head)? };
        cx.cast(cx.matmul_add(last, cx.transposed(head)?, None)?, DType::F32)
    }

    /// Each layer's keys and values of the audio, computed at position 0 and then kept.
    fn heard(&self, audio: Tensor, start: &Size) -> Result<Vec<[Tensor; 2]>> {
        let (cx, stack) = (self.cx, &self.model.decoder);
        let head = cx.size(audio, 2).floor_div(stack.heads);
        let ty = Type::new(self.dtype, shape![1, stack.heads, cx.size(audio, TIME), head]);
        let name = |at: usize| format!("layers.{}.audio_{}", at / 2, ["keys", "values"][at % 2]);
        let states = Vec::from_iter(
            (0..2 * stack.layers.len()).map(|at| cx.add_state(&name(at), ty.clone(), None)),
        );
        let fresh = || {
            let mut all = Vec::new();
            for cross in stack.layers.iter().filter_map(|layer| layer.cross.as_ref()) {
                // Every later call reads them, so they are worth laying out.
                for x in self.keys_and_values(stack, cross, audio)? {
                    all.push(cx.contiguous(x)?);
                }
            }
            Ok(all)
        };
        let kept = || Ok(states.iter().map(|&(_, before)| before).collect());
        let all = cx.branch(Value::Bool(start.is_le(0)), fresh, kept)?;
        for (&(state, _), &x) in states.iter().zip(&all) {
            cx.update_state(state, x.into())?;
        }
        Ok(all.as_chunks().0.to_vec())
    }

    fn parameter(&self, parameter: &Parameter) -> Result<Tensor> {
        constant(self.cx, parameter, Role::Parameter, self.dtype)
    }

    fn table(&self, parameter: &Parameter) -> Result<Tensor> {
        constant(self.cx, parameter, Role::Table, self.dtype)
    }

    fn parts(&self, Affine { weight, bias }: &Affine) -> Result<(Tensor, Option<Tensor>)> {
        Ok((self.parameter(weight)?, bias.as_ref().map(|bias| self.table(bias)).transpose()?))
    }

    fn linear(&self, layer: &Affine, x: Tensor) -> Result<Tensor> {
        let (weight, bias) = self.parts(layer)?;
        self.cx.matmul_add(x, self.cx.transposed(weight)?, bias)
    }

    fn norm(&self, norm: &Affine, x: Tensor) -> Result<Tensor> {
        let (weight, bias) = self.parts(norm)?;
        self.cx.emit(node!(LayerNormNode { x, weight: Some(weight), bias, eps: EPSILON }))
    }

    fn gelu(&self, x: Tensor) -> Result<Tensor> {
        self.cx.emit(node!(GeluNode { x, approximate: "none".into() }))
    }

    fn mlp(&self, Layer { norm, mlp: [up, down], .. }: &Layer, x: Tensor) -> Result<Tensor> {
        self.cx.add(x, self.linear(down, self.gelu(self.linear(up, self.norm(norm, x)?)?)?)?)
    }

    fn by_head(&self, stack: &Stack, layer: &Affine, x: Tensor) -> Result<Tensor> {
        let width = layer.weight.shape()[0] / stack.heads;
        self.cx.swap_axes(heads(self.cx, self.linear(layer, x)?, width)?, TIME, SLOTS)
    }

    fn keys_and_values(
        &self,
        stack: &Stack,
        attention: &Attention,
        x: Tensor,
    ) -> Result<[Tensor; 2]> {
        let [_, key, value, _] = &attention.projections;
        Ok([self.by_head(stack, key, x)?, self.by_head(stack, value, x)?])
    }

    fn attend(
        &self,
        stack: &Stack,
        attention: &Attention,
        x: Tensor,
        [k, v]: [Tensor; 2],
        causal: bool,
    ) -> Result<Tensor> {
        let (cx, [query, _, _, output]) = (self.cx, &attention.projections);
        let q = self.by_head(stack, query, x)?;
        let scale = (cx.size(q, 3).upper_bound() as f32).sqrt().recip();
        let attended = cx.emit(node!(SdpaNode { q, k, v, causal, scale }))?;
        self.linear(output, cx.merge_axes(cx.swap_axes(attended, TIME, SLOTS)?, 2..4)?)
    }
}
