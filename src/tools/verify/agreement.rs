//! Measures what rounding does to an encoder's results, in the terms of its task.

use std::fmt::{self, Display, Formatter};

use super::Example;
use super::model::Model;
use crate::base::error::{ensure, invalid};
use crate::base::text::counted;
use crate::calibrate::divergence::by_token;
use crate::calibrate::encoders::{Takes, picture};
use crate::calibrate::texts::EVALUATION;
use crate::interpret::nodes::Value;
use crate::passes::Options;
use crate::{DType, Result, Task};

const PASSAGES: usize = 64;
const PICTURES: u64 = 8;

/// How far an encoder's results lie from those of its float form.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Agreement {
    /// An embedder's.
    #[non_exhaustive]
    Vectors {
        /// The mean cosine between a vector and the float model's.
        cosine_mean: f64,
        /// The least.
        cosine_least: f64,
    },
    /// A classifier's or a tagger's.
    #[non_exhaustive]
    Labels {
        /// The share of results in which the top label is the same.
        same_label: f64,
        /// The mean KL divergence of the labels' probabilities.
        kl_mean: f64,
    },
    /// Those of a model with one label, such as a reranker.
    #[non_exhaustive]
    Scores {
        /// The mean distance of a score from the float model's.
        error_mean: f64,
        /// The greatest.
        error_greatest: f64,
        /// The share of all pairs of scores that keep their order.
        same_order: f64,
    },
}

impl Agreement {
    /// What it was measured on, and that of the model. If that is calibrated, that of the same
    /// formats without follows.
    pub(super) fn measure(
        model: &Model,
        task: Task,
        examples: &[Example],
    ) -> Result<(String, Vec<Self>)> {
        let (inputs, calls) = inputs(model, task, examples)?;
        let results = |options: &Options| -> Result<_> {
            let (mut values, mut width) = (Vec::new(), 1);
            for call in model.replay(options, &calls)?.calls {
                let output = Value::from_array(&call.outputs[0])?;
                width = output.shape()[output.rank() - 1];
                // A tagger's results for padding mean nothing.
                let mask = (task == Task::Tag).then(|| call.inputs[1].to_f64()).transpose()?;
                for (at, row) in output.floats().chunks(width).enumerate() {
                    values.extend(
                        row.iter().filter(|_| mask.as_ref().is_none_or(|mask| mask[at] != 0.0)),
                    );
                }
            }
            Ok((values, width))
        };
        let (exact, width) =
            results(&Options { dtype: Some(DType::F32), ..model.options().without_rounding() })?;
        ensure!(!exact.is_empty(), invalid!("the calls hold only padding"));
        let all = [Some(model.options().clone()), model.uncalibrated()].into_iter().flatten();
        let all = all.map(|options| Ok(Self::of(task, &exact, &results(&options)?.0, width)));
        Ok((inputs, all.collect::<Result<_>>()?))
    }

    fn of(task: Task, exact: &[f32], given: &[f32], width: usize) -> Self {
        let rows = exact.chunks(width).zip(given.chunks(width));
        if task == Task::Embed {
            let cosines = rows.map(|(exact, given)| cosine(exact, given));
            return Self::Vectors {
                cosine_mean: mean(cosines.clone()),
                cosine_least: cosines.fold(1.0, f64::min),
            };
        }
        if width > 1 {
            let rows = by_token(exact, given, width);
            return Self::Labels {
                same_label: mean(rows.iter().map(|row| f64::from(row.1))),
                kl_mean: mean(rows.iter().map(|row| row.0)).abs(),
            };
        }
        let errors = rows.map(|(exact, given)| f64::from(exact[0] - given[0]).abs());
        let pairs = (0..exact.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let swaps = pairs.map(|(a, b)| {
            f64::from(exact[a].total_cmp(&exact[b]) != given[a].total_cmp(&given[b]))
        });
        Self::Scores {
            error_mean: mean(errors.clone()),
            error_greatest: errors.fold(0.0, f64::max),
            same_order: 1.0 - mean(swaps),
        }
    }

    /// The mean error, which is not finite if a result is not.
    pub(super) fn loss(&self) -> f64 {
        match *self {
            Self::Vectors { cosine_mean, .. } => 1.0 - cosine_mean,
            Self::Labels { kl_mean: loss, .. } | Self::Scores { error_mean: loss, .. } => loss,
        }
    }
}

impl Display for Agreement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vectors { cosine_mean, cosine_least } => {
                write!(f, "cosine mean {cosine_mean:.5}, least {cosine_least:.5}")
            }
            Self::Labels { same_label, kl_mean } => {
                write!(f, "same top label {:.1}%, KL mean {kl_mean:.5}", 100.0 * same_label)
            }
            Self::Scores { error_mean, error_greatest, same_order } => write!(
                f,
                "score error mean {error_mean:.4}, greatest {error_greatest:.4}, same order in {:.1}% of pairs",
                100.0 * same_order
            ),
        }
    }
}

/// The calls to measure on, after what they are.
fn inputs(model: &Model, task: Task, examples: &[Example]) -> Result<(String, Vec<Example>)> {
    let compiler = &model.pipeline.compiler;
    let text = compiler.measuring.evaluation_text.as_deref();
    if text.is_none() && !examples.is_empty() {
        return Ok(("the given calls".into(), examples.to_vec()));
    }
    let (what, calls) = match Takes::of(&model.flat(model.options())?, task == Task::Classify) {
        Takes::Texts(texts) => {
            let tokenizer = model.subject().needed_tokenizer(compiler)?;
            let calls = texts.calls(text.unwrap_or(EVALUATION), tokenizer, PASSAGES)?;
            (counted(calls.len(), "passage"), calls)
        }
        Takes::Images(shape) => {
            ensure!(
                text.is_none(),
                invalid!("it takes images; leave out Compiler::evaluation_text")
            );
            let calls = (0..PICTURES).map(|seed| picture(shape, seed)).collect::<Result<_>>()?;
            (format!("{PICTURES} synthetic pictures, which only stand in for real ones"), calls)
        }
    };
    Ok((what, calls.into_iter().map(|inputs| Example::new(inputs, Vec::new())).collect()))
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| {
        a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
    };
    if a == b { 1.0 } else { dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(f64::MIN_POSITIVE) }
}

/// That of no values is 0.
fn mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_has_its_own_terms() {
        let (exact, given) = ([3.0, 4.0, 1.0, 0.0], [4.0, 3.0, 2.0, 0.0]);
        let of = |task, width| Agreement::of(task, &exact, &given, width).to_string();
        assert_eq!(of(Task::Embed, 2), "cosine mean 0.98000, least 0.96000");
        assert_eq!(of(Task::Tag, 2), "same top label 50.0%, KL mean 0.27236");
        assert_eq!(
            of(Task::Classify, 1),
            "score error mean 0.7500, greatest 1.0000, same order in 83.3% of pairs"
        );
        for (task, width) in [(Task::Embed, 2), (Task::Tag, 2), (Task::Classify, 1)] {
            assert!(Agreement::of(task, &exact, &[f32::NAN, 1.0, 1.0, 1.0], width).loss().is_nan());
        }
    }
}
