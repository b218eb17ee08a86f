//! The constants that ExecuTorch's runners ask a language model for.

use crate::base::error::{ensure, invalid};
use crate::ir::{Facts, Input, Output};
use crate::models::Constants;
use crate::ops::Cx;
use crate::passes::{cache_capacities, computed_type};
use crate::{Constant, DType, Result};

/// Every language model has this one.
pub(super) const USES_CACHE: &str = "use_kv_cache";

/// From a program as it was lowered. `cast` is the type that it will be cast to.
pub(super) fn runner_constants(cx: &Cx, cast: Option<DType>) -> Result<Constants> {
    cx.check_language_signature()?;
    let Some(language) = cx.notes().language.clone() else { return Ok(Constants::new()) };
    let ports = (cx.program().inputs[0].clone(), cx.program().outputs[0].clone());
    let ((Input::Tensor(tokens), Output::Tensor(logits)), Some(start)) = (ports, language.start)
    else {
        unreachable!("the signature was checked");
    };
    let has_cache = !cx.program().states.is_empty() || cx.program().uses_host_cache();
    ensure!(has_cache, invalid!("it keeps no cache between calls; export it with a static cache"));
    let (length, vocabulary) = (cx.size(tokens, 1), cx.size(logits, cx.rank(logits) - 1));
    let dtype = computed_type(cx, logits);
    let dtype = cast.filter(|_| dtype == DType::F32).unwrap_or(dtype);
    let end = &start + &length;
    let checked = Facts::of(&cx.program()).0.into_iter().map(|room| room + &end);
    let context = checked.chain(cache_capacities(cx, &end)?).filter_map(|size| size.fixed()).min();
    let longest = length.upper_bound().min(context.unwrap_or(i64::MAX));
    let constants = [
        ("get_max_seq_len", Some(longest.into())),
        ("get_max_prefill_chunk", Some(longest.min(language.chunk).into())),
        ("get_max_context_len", context.map(Constant::from)),
        ("get_vocab_size", vocabulary.fixed().map(Constant::from)),
        ("get_activation_dtype", Some(i32::from(dtype.code()?).into())),
        ("get_logits_to_keep_mode", Some(i32::from(!language.has_all_logits).into())),
        (USES_CACHE, Some(true.into())),
        ("enable_dynamic_shape", Some(length.fixed().is_none().into())),
    ];
    Ok(constants.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
}

/// The passes may have let a language model take longer calls.
pub(super) fn note_longest_call(constants: &mut Constants, cx: &Cx) {
    let longest = cx.notes().language.as_ref().and_then(|language| language.widened_to);
    constants.extend(longest.map(|longest| ("get_max_seq_len".into(), longest.into())));
}

/// An end token that a model of so many logits can never choose.
pub(super) fn impossible_end(ends: &Constant, vocabulary: usize) -> Option<i64> {
    match ends {
        Constant::List(items) => items.iter().find_map(|item| impossible_end(item, vocabulary)),
        Constant::Int(id) => Some(*id).filter(|id| !(0..vocabulary as i64).contains(id)),
        _ => None,
    }
}

/// A folder must work as it is, so its answers must be able to end.
pub(super) fn refuse_end(impossible: Option<i64>) -> Result<()> {
    impossible.map_or(Ok(()), |id| {
        Err(invalid!(
            "the end token {id} is not one of the model's; correct it in the checkpoint's settings, \
             or give the right ones as get_eos_ids=[...] with Compiler::constant"
        ))
    })
}

/// Adds the constants that the user gave, unless one contradicts the graph.
pub(super) fn merge(mut derived: Constants, given: &Constants) -> Result<Constants> {
    for (name, value) in given {
        let known = derived.entry(name.clone()).or_insert_with(|| value.clone());
        let as_number = |constant: &Constant| match *constant {
            Constant::Bool(truth) => Constant::Int(truth.into()),
            ref other => other.clone(),
        };
        ensure!(
            as_number(known) == as_number(value),
            invalid!(
                "the constant {name} is given as {}, but the graph makes it {}; leave it out",
                shown(value),
                shown(known)
            )
        );
    }
    Ok(derived)
}

fn shown(constant: &Constant) -> String {
    match constant {
        Constant::Bool(truth) => truth.to_string(),
        Constant::Int(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}
