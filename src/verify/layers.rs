//! Measures each quantised layer by itself, on the inputs that it has in the exact program.

use indexmap::IndexMap;

use super::Example;
use super::compare::relative_rms;
use super::model::Model;
use crate::ir::{Output, Tensor};
use crate::ops::Cx;
use crate::passes::{self, Twin};
use crate::{DType, Quantization, Result};

#[derive(Clone, Debug)]
pub(super) struct LayerError {
    pub name: String,
    pub format: Quantization,
    /// Over all its uses in all the calls.
    pub relative_error: f64,
}

/// The worst first.
pub(super) fn errors(model: &Model, examples: &[Example]) -> Result<Vec<LayerError>> {
    let cx = model.lowered()?;
    let twins = passes::quantize_beside(&cx, &model.options().quantization)?;
    if twins.is_empty() {
        return Ok(Vec::new());
    }
    for twin in &twins {
        let exact = cx.cast(twin.exact, DType::F32)?;
        for x in [cx.sub(cx.cast(twin.rounded, DType::F32)?, exact)?, exact] {
            let sum = sum_of_squares(&cx, x)?;
            cx.program_mut().outputs.push(Output::Tensor(sum));
        }
    }
    passes::run(&cx, &model.options().without_rounding().without_optimizing())?;
    let mut sums = IndexMap::<_, [f64; 2]>::new();
    for call in model.load(cx)?.replay(model.method, examples)? {
        let added = &call.outputs[call.outputs.len() - 2 * twins.len()..];
        for (Twin { name, format, .. }, pair) in twins.iter().zip(added.chunks(2)) {
            for (total, sum) in sums.entry((name, *format)).or_default().iter_mut().zip(pair) {
                *total += sum.to_f64()?[0];
            }
        }
    }
    let layers = sums.into_iter().map(|((name, format), [error, size])| LayerError {
        name: name.to_string(),
        format,
        relative_error: relative_rms(error, size),
    });
    let mut layers: Vec<_> = layers.collect();
    layers.sort_by(|a, b| b.relative_error.total_cmp(&a.relative_error));
    Ok(layers)
}

fn sum_of_squares(cx: &Cx, x: Tensor) -> Result<Tensor> {
    cx.sum(cx.square(x)?, &Vec::from_iter(0..cx.rank(x)), false)
}
