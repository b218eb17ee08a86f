//! Puts the whole program in a loop, which makes the calls that a host would make for a long prompt.

use std::collections::HashSet;

use super::{Call, append, causal};
use crate::base::size::{Size, shape};
use crate::ir::{Output, Tensor, Type};
use crate::ops::Cx;
use crate::{DType, Result};

pub(super) fn can_be_cut(cx: &Cx, call: &Call) -> bool {
    let (length, count) = (cx.size(call.tokens, 1), cx.size(call.positions, 0));
    let (Some(symbol), Some(language)) = (length.as_symbol(), cx.notes().language.clone()) else {
        return false;
    };
    let [Output::Tensor(logits)] = *cx.program().outputs else { return false };
    // PyTorch gives a meaning to every call within the export's bound, and chunks must keep it.
    let is_exports_bound = symbol.max < language.chunk;
    symbol.min <= 1
        && symbol.max < call.context
        && cx.size(call.tokens, 0) == 1
        && (count == length || count == 1)
        && cx.shape(logits).iter().all(|size| size.fixed().is_some())
        && call.caches.len() == cx.program().states.len()
        && (is_exports_bound || causal::is_causal(cx, call, logits))
}

pub(super) fn cut(cx: &Cx, call: &Call) -> Result<()> {
    let (own_length, own_count) = (cx.size(call.tokens, 1), cx.size(call.positions, 0));
    let (chunk, states) = (own_length.upper_bound(), cx.program().states.clone());
    let logits = cx.program().results().next().expect("it gives logits");
    let body = std::mem::take(&mut cx.program_mut().body);
    cx.program_mut().inputs.clear();

    let (length, mut defined) = (Size::from(cx.new_symbol(1, call.context)), HashSet::new());
    let mut widen = |old: Tensor, shape| {
        let name = cx.program_mut().boundary.input_names.remove(&old).unwrap_or_default();
        cx.add_input(&name, Type::new(DType::I64, shape), &mut defined)
    };
    let tokens = widen(call.tokens, shape![1, &length])?;
    let given = widen(call.positions, shape![if own_count == 1 { &own_count } else { &length }])?;
    let counted = || {
        let start = cx.bind_positions(given, true)?;
        let (end, context) = (&start + &length, call.context);
        cx.check(end.is_le(context), format!("the cache is full: {context} positions"))?;
        Ok(vec![cx.arange(&start, &end, &Size::ONE, DType::I64)?])
    };
    let positions = cx.branch(length.is_ge(chunk + 1), counted, || Ok(vec![given]))?[0];

    let blank = cx.full(&cx.shape(logits), 0, cx.dtype(logits))?;
    let initial = Vec::from_iter([blank].into_iter().chain(states.iter().map(|it| it.before)));
    let last = cx.repeat(&length.ceil_div(chunk), &initial, |number, carried| {
        let from = cx.settle(&(number * chunk), 0, call.context - 1)?;
        let taken = cx.settle(&(&length - &from).at_most(chunk), 1, chunk)?;
        let count = if own_count == 1 { &own_count } else { &taken };
        let inputs = [
            (call.tokens, cx.slice(tokens, 1, &from, &from + &taken)?),
            (call.positions, cx.slice(positions, 0, &from, &from + count)?),
        ];
        for (old, part) in inputs {
            let shape = cx.shape(old);
            cx.program_mut().restate_shape(part, shape);
        }
        let held = initial.iter().copied().zip(carried.iter().copied()).skip(1);
        append(cx, body, &held.chain(inputs).collect());
        Ok([logits].into_iter().chain(states.iter().map(|state| state.after)).collect())
    })?;
    cx.notes_mut().language.iter_mut().for_each(|it| it.widened_to = Some(call.context));
    let mut program = cx.program_mut();
    program.outputs[0] = Output::Tensor(last[0]);
    for (state, &after) in program.states.iter_mut().zip(&last[1..]) {
        (state.after, state.is_threaded) = (after, true);
    }
    Ok(())
}
