//! Measures what rounding does to a language model's predictions on a text, or to a speech model's.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use super::model::Model;
use crate::base::size::product;
use crate::calibrate::divergence::by_token;
use crate::calibrate::texts::{EVALUATION, call};
use crate::compile::listening::{DECODER, ENCODER, Speech, step};
use crate::interpret::nodes::Value;
use crate::ir::{Inst, Program};
use crate::models::TEACHER_FORCED;
use crate::passes::Options;
use crate::wire::OpNode;
use crate::{DType, Interpreter, Result};

/// How many windows are cut from a text or from recordings, or else sampled.
const WINDOWS: [usize; 2] = [8, 2];

/// How far a language model's predictions on a text lie from those of its float form. A speech
/// model's text is its float form's transcript.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quality {
    /// How many predictions were compared.
    pub tokens: usize,
    /// The mean of their KL divergence.
    pub kl_mean: f64,
    /// Its 99th percentile.
    pub kl_percentile_99: f64,
    /// The share of them in which the likeliest token is the same.
    pub same_token: f64,
    /// The size of the file, in bits for each weight.
    pub bits: f64,
}

impl Quality {
    /// That of the model, and if it is calibrated, that of the same formats without.
    pub(super) fn measure(model: &Model) -> Result<Vec<Self>> {
        let (pipeline, options, subject) = (&model.pipeline, model.options(), model.subject());
        let text = (pipeline.compiler.measuring.evaluation_text.as_deref(), EVALUATION);
        let windows = pipeline.windows(subject, &pipeline.compiler, text, WINDOWS)?;
        let lowered = |dtype| pipeline.with_all_logits(subject, &pipeline.compiler, dtype);
        let compile =
            |options: &Options| model.bytes(pipeline.run_passes(lowered(options.dtype)?, options)?);

        let original = lowered(Some(DType::F32))?;
        let weights = weight_count(&original.program());
        let mut original =
            model.load(pipeline.run_passes(original, &options.without_rounding())?)?;
        let mut files = vec![compile(options)?];
        files.extend(model.uncalibrated().as_ref().map(compile).transpose()?);
        let bits =
            Vec::from_iter(files.iter().map(|it| 8.0 * it.len() as f64 / weights.max(1) as f64));
        let mut programs =
            files.into_iter().map(Interpreter::from_bytes).collect::<Result<Vec<_>>>()?;
        let mut rows = vec![Vec::new(); programs.len()];
        for window in &windows {
            let logits = |program: &mut Interpreter| {
                Value::from_array(&program.run(&model.method.name, &call(window, 0)?)?[0])
            };
            let exact = logits(&mut original)?;
            // The first half of a window only gives the second its context.
            let width = exact.shape()[exact.rank() - 1];
            let start = exact.len() / width / 2 * width;
            for (program, rows) in programs.iter_mut().zip(&mut rows) {
                rows.extend(by_token(
                    &exact.floats()[start..],
                    &logits(program)?.floats()[start..],
                    width,
                ));
            }
        }
        Ok(rows.iter().zip(bits).map(|(rows, bits)| Self::of(rows, bits)).collect())
    }

    /// The same for a speech model, whose rounded decoder hears its rounded encoder.
    pub(super) fn of_speech(model: &Model, speech: Speech) -> Result<Vec<Self>> {
        let (pipeline, options, name) = (&model.pipeline, model.options(), &model.method.name);
        let features =
            speech.features(&pipeline.compiler.measuring.evaluation_audio, WINDOWS[0])?;
        let calls = speech.transcripts(&features, Some(DType::F32))?;
        let compile = |part, options: &Options| {
            model.bytes(pipeline.run_passes(speech.lower(part, options.dtype)?, options)?)
        };
        let mut weights = 0;
        for part in [ENCODER, TEACHER_FORCED] {
            weights += weight_count(&speech.lower(part, Some(DType::F32))?.program());
        }
        let float = Options { dtype: Some(DType::F32), ..options.without_rounding() };
        let mut original = Interpreter::from_bytes(compile(TEACHER_FORCED, &float)?)?;
        let measure = |options: Options| {
            let files = (compile(ENCODER, &options)?, compile(DECODER, &options)?);
            let bits = 8.0 * (files.0.len() + files.1.len()) as f64 / weights as f64;
            let mut encoder = Interpreter::from_bytes(files.0)?;
            let (mut decoder, mut rows) = (Interpreter::from_bytes(files.1)?, Vec::new());
            for (features, call) in features.iter().zip(&calls) {
                let heard = encoder.run(name, std::slice::from_ref(features))?.remove(0);
                let mut given = Vec::new();
                // The method that is saved, as its weights may be rounded a little otherwise.
                for (position, token) in call[0].to_f64()?.into_iter().enumerate() {
                    let logits = decoder.run(name, &step(token as u32, position, &heard)?)?;
                    given.extend_from_slice(&Value::from_array(&logits[0])?.floats());
                }
                let exact = Value::from_array(&original.run(name, call)?[0])?;
                rows.extend(by_token(&exact.floats(), &given, exact.shape()[2]));
            }
            Ok(Self::of(&rows, bits))
        };
        [Some(options.clone()), model.uncalibrated()].into_iter().flatten().map(measure).collect()
    }

    pub(super) fn of(rows: &[(f64, bool)], bits: f64) -> Self {
        let (mut sorted, tokens) = (Vec::from_iter(rows.iter().map(|row| row.0)), rows.len());
        sorted.sort_by(f64::total_cmp);
        Self {
            tokens,
            kl_mean: sorted.iter().sum::<f64>() / tokens as f64,
            kl_percentile_99: sorted[(tokens * 99).div_ceil(100) - 1],
            same_token: rows.iter().filter(|row| row.1).count() as f64 / tokens as f64,
            bits,
        }
    }

    pub(super) fn scores(&self) -> String {
        let (mean, worst, same) = (self.kl_mean, self.kl_percentile_99, 100.0 * self.same_token);
        format!("KL mean {mean:.4}, 99th percentile {worst:.3}, same token {same:.1}%")
    }

    pub(super) fn write(&self, uncalibrated: Option<&Self>, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "Against the float model, on {} tokens:", self.tokens)?;
        writeln!(f, "{}, {:.2} bits for each weight", self.scores(), self.bits)?;
        let Some(plain) = uncalibrated else { return Ok(()) };
        write_uncalibrated(plain.scores(), plain.kl_mean < self.kl_mean, f)
    }
}

pub(super) fn write_uncalibrated(
    scores: impl Display,
    is_better: bool,
    f: &mut Formatter,
) -> fmt::Result {
    writeln!(f, "Without calibration: {scores}")?;
    if is_better {
        writeln!(
            f,
            "Calibration came out worse than none; leave it out, or give it more inputs like these."
        )?;
    }
    Ok(())
}

/// The numbers that the model stores, each packed one too.
fn weight_count(program: &Program) -> i64 {
    let (mut seen, mut count) = (HashSet::new(), 0);
    for inst in &program.body {
        inst.for_each_read(&mut |x| {
            let Some(constant) = program.constant(x) else { return };
            let values = match inst {
                Inst::Node(node) if let OpNode::Dequantize(n) = &**node => {
                    (n.w == x).then_some(n.out)
                }
                _ => constant.role.is_trained().then_some(x),
            };
            if let Some(values) = values.filter(|_| seen.insert(constant.data.clone())) {
                count += product(&program.ty(values).shape).upper_bound();
            }
        });
    }
    count
}
