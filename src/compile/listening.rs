//! Makes the calls that a speech model is measured on, by letting its float form transcribe.

use std::path::{Path, PathBuf};

use super::pipeline::{Pipeline, Subject};
use super::sources::Source;
use crate::base::error::{ensure, invalid};
use crate::calibrate::texts::call;
use crate::ir::Input;
use crate::models::{Method, Request, Role, TEACHER_FORCED};
use crate::ops::Cx;
use crate::passes::Options;
use crate::{Array, Compiler, Constant, DType, Interpreter, Result};

pub(crate) const ENCODER: &str = "encoder";
pub(crate) const DECODER: &str = "text_decoder";
const PREPROCESSOR: &str = "preprocessor";
const SAMPLER: &str = "sampler";

impl Compiler {
    /// Calibrates a speech model on this recording, and on those of earlier calls. It needs the
    /// `generate` feature.
    pub fn calibration_audio(mut self, path: impl Into<PathBuf>) -> Self {
        self.measuring.audio.push(path.into());
        self.calibrate(true)
    }

    /// Adds a recording on which [`Self::verify`] measures a speech model. It needs the `generate`
    /// feature.
    pub fn evaluation_audio(mut self, path: impl Into<PathBuf>) -> Self {
        self.measuring.evaluation_audio.push(path.into());
        self
    }
}

/// A checkpoint with the methods of ExecuTorch's speech runner.
#[derive(Clone, Copy)]
pub(crate) struct Speech<'a> {
    source: &'a Source,
    compiler: &'a Compiler,
}

impl<'a> Speech<'a> {
    pub fn of(source: &'a Source, compiler: &'a Compiler) -> Option<Self> {
        let methods = source.model.methods();
        let has = |name: &&str| methods.iter().any(|it| it.name == *name);
        [PREPROCESSOR, ENCODER, DECODER, SAMPLER]
            .iter()
            .all(has)
            .then_some(Self { source, compiler })
    }

    pub fn lower(self, name: &str, dtype: Option<DType>) -> Result<Cx> {
        let method = &Method { name: name.into(), role: Role::Plain };
        let request = Request { dtype, ..self.compiler.request() };
        Subject { source: self.source, method }.build(self.compiler, &request)
    }

    fn load(self, name: &str, dtype: Option<DType>) -> Result<Interpreter> {
        Pipeline::aside(name, self.lower(name, dtype)?, &Options { dtype, ..Options::default() })
    }

    /// The encoder's input for the first windows of each recording: about `count` in all.
    pub fn features(self, paths: &[PathBuf], count: usize) -> Result<Vec<Array>> {
        let cx = self.lower(PREPROCESSOR, None)?;
        let Some(Input::Tensor(samples)) = cx.program().inputs.first().cloned() else {
            unreachable!("a preprocessor takes samples");
        };
        let length = cx.size(samples, 0).upper_bound() as usize;
        let (mut preprocessor, mut all) = (self.load(PREPROCESSOR, None)?, Vec::new());
        for path in paths {
            for window in opening(path, length * count.div_ceil(paths.len()))?.chunks(length) {
                let samples = Array::from_slice(&[window.len()], window)?;
                all.extend(preprocessor.run(PREPROCESSOR, &[samples])?);
            }
        }
        Ok(all)
    }

    /// For each window, the call of [`TEACHER_FORCED`] with the float model's greedy transcript.
    pub fn transcripts(self, features: &[Array], dtype: Option<DType>) -> Result<Vec<Vec<Array>>> {
        let constants = self.source.model.constants(&self.compiler.request());
        let numbers = |name: &str| integers(&constants[name]);
        let (start, ends) = (numbers("decoder_start_token_id")[0], numbers("get_eos_ids"));
        let context = numbers("get_max_context_len")[0] as usize;
        let (mut encoder, mut decoder) = (self.load(ENCODER, dtype)?, self.load(DECODER, dtype)?);
        let transcribe = |features: &Array| {
            let heard = encoder.run(ENCODER, std::slice::from_ref(features))?.remove(0);
            let (mut sampler, mut tokens) = (self.load(SAMPLER, None)?, vec![start as u32]);
            while tokens.len() < context {
                let inputs = step(tokens[tokens.len() - 1], tokens.len() - 1, &heard)?;
                let token = sampler.run(SAMPLER, &decoder.run(DECODER, &inputs)?)?[0].to_f64()?[0];
                if ends.contains(&(token as i64)) {
                    break;
                }
                tokens.push(token as u32);
            }
            Ok(vec![call(&tokens, 0)?.remove(0), heard])
        };
        features.iter().map(transcribe).collect()
    }

    /// The program that stands for the encoder or the decoder, and its calls.
    pub fn calibration(
        self,
        name: &str,
        count: usize,
        dtype: Option<DType>,
    ) -> Result<(Cx, Vec<Vec<Array>>)> {
        let paths = &self.compiler.measuring.audio;
        ensure!(
            !paths.is_empty(),
            invalid!(
                "a speech model is calibrated on recordings, and none are built in; give some with \
                 Compiler::calibration_audio"
            )
        );
        let is_stream =
            |path: &&PathBuf| *path == Path::new("-") || path.exists() && !path.is_file();
        if let Some(path) = paths.iter().find(is_stream) {
            return Err(invalid!(
                "{}: calibrating reads it twice, so it must be a file",
                path.display()
            ));
        }
        let features = self.features(paths, count)?;
        Ok(match name {
            ENCODER => {
                (self.lower(name, dtype)?, features.into_iter().map(|it| vec![it]).collect())
            }
            _ => (self.lower(TEACHER_FORCED, dtype)?, self.transcripts(&features, dtype)?),
        })
    }
}

/// The decoder's call for one token.
pub(crate) fn step(token: u32, position: usize, heard: &Array) -> Result<Vec<Array>> {
    let mut inputs = call(&[token], position)?;
    inputs.insert(1, heard.clone());
    Ok(inputs)
}

/// Up to `count` samples from the start.
#[cfg(feature = "generate")]
fn opening(path: &Path, count: usize) -> Result<Vec<f32>> {
    let mut samples = Vec::new();
    crate::front::audio::Recording::open(path)?.fill(&mut samples, count)?;
    samples.truncate(count);
    Ok(samples)
}

#[cfg(not(feature = "generate"))]
fn opening(_: &Path, _: usize) -> Result<Vec<f32>> {
    Err(crate::base::error::unsupported!(
        "reading a recording needs the crate's `generate` feature"
    ))
}

fn integers(constant: &Constant) -> Vec<i64> {
    match constant {
        Constant::Int(number) => vec![*number],
        Constant::List(items) => items.iter().flat_map(integers).collect(),
        _ => Vec::new(),
    }
}
