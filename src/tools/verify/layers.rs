//! Measures each quantised layer by itself, on the inputs that it has in the exact program.

use std::fmt::{self, Formatter};

use indexmap::IndexMap;

use super::Example;
use super::compare::relative_rms;
use super::model::Model;
use crate::base::text::{counted, plain};
use crate::ir::{Output, Tensor};
use crate::ops::Cx;
use crate::passes::{self, Options, QuantizedUse};
use crate::{DType, Quantization, Result};

/// How many layers are shown.
const WORST: usize = 10;

/// Name, format and relative error over all uses in all calls.
type Measured = (String, Quantization, f64);

/// The layers, the worst first, and how many weights only a branch or a loop reads.
pub(super) fn measure(model: &Model, examples: &[Example]) -> Result<(Vec<Measured>, usize)> {
    if model.options().quantization.is_off() {
        return Ok(Default::default());
    }
    let exact = model.options().without_rounding();
    let cx = model.flat(&exact)?;
    passes::run_until_quantizing(&cx, &exact)?;
    let (uses, unmeasured) = passes::quantize_beside(&cx, model.options())?;
    if uses.is_empty() {
        return Ok((Vec::new(), unmeasured));
    }
    for used in &uses {
        let exact = cx.cast(used.exact, DType::F32)?;
        for x in [cx.sub(cx.cast(used.rounded, DType::F32)?, exact)?, exact] {
            let sum = sum_of_finite_squares(&cx, x)?;
            cx.program_mut().outputs.push(Output::Tensor(sum));
        }
    }
    passes::run(&cx, &Options::plain())?;
    let mut sums = IndexMap::<_, [f64; 2]>::new();
    for call in model.load(cx)?.replay(&model.method.name, examples)?.calls {
        let added = &call.outputs[call.outputs.len() - 2 * uses.len()..];
        for (QuantizedUse { name, format, .. }, pair) in uses.iter().zip(added.chunks(2)) {
            for (total, sum) in sums.entry((name, *format)).or_default().iter_mut().zip(pair) {
                *total += sum.to_f64()?[0];
            }
        }
    }
    let measured = sums.into_iter().map(|((name, format), [error, size])| {
        (name.to_string(), format, relative_rms(error, size))
    });
    let mut measured: Vec<_> = measured.collect();
    measured.sort_by(|a, b| b.2.total_cmp(&a.2));
    Ok((measured, unmeasured))
}

fn sum_of_finite_squares(cx: &Cx, x: Tensor) -> Result<Tensor> {
    let squares = cx.square(x)?;
    let finite = cx.choose(cx.lt(squares, f64::INFINITY)?, squares, 0)?;
    cx.sum(finite, &Vec::from_iter(0..cx.rank(x)), false)
}

pub(super) fn write(measured: &[Measured], unmeasured: usize, f: &mut Formatter) -> fmt::Result {
    let layers = |count| counted(count, "quantised layer");
    if !measured.is_empty() {
        writeln!(f, "\nThe worst of {}:", layers(measured.len()))?;
    }
    for (name, format, error) in measured.iter().take(WORST) {
        writeln!(f, "{:>7.2}% RMS  {} ({format})", 100.0 * error, plain(name))?;
    }
    if unmeasured > 0 {
        writeln!(f, "\nNot measured: {} in a branch or a loop", layers(unmeasured))?;
    }
    Ok(())
}
