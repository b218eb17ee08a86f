//! Runs a program on the interpreter, and compares it with what it should give.

mod agreement;
mod compare;
mod layers;
mod locate;
mod model;
mod probes;
mod quality;
#[cfg(feature = "generate")]
mod sight;
mod verdict;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

pub use self::agreement::Agreement;
pub use self::compare::Comparison;
use self::locate::{Fault, Lead};
use self::model::Model;
pub use self::quality::Quality;
use crate::base::error::{Within, ensure, invalid};
use crate::models::Role;
use crate::{Array, Compiler, DType, Interpreter, Quantization, Result};

/// One call of a method: its inputs, and the outputs that it should give.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Example {
    /// As [`Interpreter::run`] takes them.
    pub inputs: Vec<Array>,
    /// As [`Interpreter::run`] gives them.
    pub outputs: Vec<Array>,
}

impl Example {
    /// A call with these inputs and outputs.
    pub fn new(inputs: Vec<Array>, outputs: Vec<Array>) -> Self {
        Self { inputs, outputs }
    }
}

/// How well a program gives the outputs that it should. It displays as a report for people.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verification {
    /// Each output of the program without quantising or casting, against the examples.
    pub outputs: Vec<Comparison>,
    /// Each output of the quantised or cast program, against the one without.
    pub rounding: Vec<Comparison>,
    /// Each quantised layer's name, format and relative error, the worst first.
    pub layers: Vec<(String, Quantization, f64)>,
    /// That of a language model which was measured on a text, or of a speech model on recordings.
    pub quality: Option<Quality>,
    /// If that was calibrated, the quality of the same formats without.
    pub uncalibrated: Option<Quality>,
    /// That of the words about an image, of a model with [vision](Compiler::vision).
    pub image_quality: Option<Quality>,
    /// That of an embedder, a classifier or a tagger from a checkpoint, if it is quantised or cast.
    pub agreement: Option<Agreement>,
    /// If that was calibrated, the agreement of the same formats without.
    pub uncalibrated_agreement: Option<Agreement>,
    /// What those two were measured on.
    inputs: String,
    is_quantized: bool,
    unmeasured_layers: usize,
    leads: Vec<Lead>,
}

impl Verification {
    /// Compares the outputs of a call that was made elsewhere, such as on ExecuTorch. `coarsest` is
    /// the least precise float type that the program computes in.
    pub fn compare(actual: Vec<Array>, expected: Vec<Array>, coarsest: DType) -> Result<Self> {
        let replay = Replay { calls: vec![Example::new(Vec::new(), actual)], coarsest };
        compare::calls(&replay, &[Example::new(Vec::new(), expected)]).map(Self::of)
    }

    fn of(outputs: Vec<Comparison>) -> Self {
        let (rounding, layers, quality, uncalibrated, leads) = Default::default();
        let (agreement, uncalibrated_agreement, inputs, unmeasured_layers) = Default::default();
        Self {
            outputs,
            rounding,
            layers,
            quality,
            uncalibrated,
            image_quality: None,
            agreement,
            uncalibrated_agreement,
            inputs,
            is_quantized: false,
            unmeasured_layers,
            leads,
        }
    }

    /// Whether every output is within the tolerance of its dtype, quantising and casting aside,
    /// and those two turn no number into NaN or an infinity.
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(Comparison::agrees)
            && self.rounding.iter().all(Comparison::is_sound)
            && self
                .quality
                .iter()
                .chain(&self.image_quality)
                .all(|quality| quality.kl_mean.is_finite())
            && self.agreement.iter().all(|agreement| agreement.loss().is_finite())
    }

    /// What quantising and casting add to the output that they change most: the root mean square
    /// of the error as a share of that of the output, or the share of its integers that differ.
    pub fn rounding_error(&self) -> f64 {
        self.rounding.iter().map(Comparison::relative_error).fold(0.0, f64::max)
    }
}

impl Display for Verification {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.outputs.iter().try_for_each(|output| writeln!(f, "{output}{}", output.verdict()))?;
        if !self.rounding.is_empty() {
            writeln!(f, "\nWhat rounding adds:")?;
            self.rounding.iter().try_for_each(|output| writeln!(f, "{output}"))?;
        }
        layers::write(&self.layers, self.unmeasured_layers, f)?;
        if let Some(quality) = &self.quality {
            f.write_str(if self.outputs.is_empty() { "" } else { "\n" })?;
            quality.write(self.uncalibrated.as_ref(), f)?;
        }
        if let Some(quality) = &self.image_quality {
            writeln!(f, "On {} tokens about an image:\n{}", quality.tokens, quality.scores())?;
        }
        if let Some(agreement) = &self.agreement {
            f.write_str(if self.outputs.is_empty() { "" } else { "\n" })?;
            writeln!(f, "Against the float model, on {}:\n{agreement}", self.inputs)?;
            if let Some(plain) = &self.uncalibrated_agreement {
                quality::write_uncalibrated(plain, plain.loss() < agreement.loss(), f)?;
            }
        }
        verdict::write(self, f)?;
        self.leads.iter().try_for_each(|lead| writeln!(f, "\n{lead}"))
    }
}

impl Interpreter {
    /// Makes the calls in order, and compares their outputs. There must be at least one.
    pub fn verify(&mut self, method: &str, examples: &[Example]) -> Result<Verification> {
        ensure!(!examples.is_empty(), invalid!("there is no call to compare"));
        compare::calls(&self.replay(method, examples)?, examples).map(Verification::of)
    }

    fn replay(&mut self, method: &str, examples: &[Example]) -> Result<Replay> {
        let call = |(k, example): (usize, &Example)| {
            let outputs = self.run(method, &example.inputs).within(|| format!("call {k}"))?;
            Ok(Example::new(example.inputs.clone(), outputs))
        };
        let calls = examples.iter().enumerate().map(call).collect::<Result<_>>()?;
        Ok(Replay { calls, coarsest: self.coarsest_float() })
    }
}

/// Calls, with the outputs that a program gave.
struct Replay {
    calls: Vec<Example>,
    /// The least precise type that it computed in.
    coarsest: DType,
}

impl Compiler {
    /// Compiles a method of an archive or a checkpoint, makes the calls in order on the [`Interpreter`], and
    /// compares their outputs. With no examples it calls the archive's sample inputs, twice if
    /// there is state, and compares with the program that no pass has changed.
    ///
    /// Quantising and casting are measured apart, layer by layer. A NaN, or a difference that a
    /// pass causes, is traced to the first node that has it. A quantised language model is also
    /// measured on a [text](Self::evaluation_text), which is all that a checkpoint needs. An encoder
    /// gets an [`Agreement`], on the examples or else on a text or on synthetic pictures. A
    /// speech model is measured on [recordings](Self::evaluation_audio).
    ///
    /// ```
    /// let verification = aten_mlx::Compiler::new().verify("examples/circle.pt2", "forward", &[])?;
    /// assert!(verification.passed(), "{verification}");
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn verify(
        &self,
        path: impl AsRef<Path>,
        method: &str,
        examples: &[Example],
    ) -> Result<Verification> {
        let model = Model::read(self, path.as_ref(), method)?;
        verify(&model, path.as_ref(), examples).within(|| path.as_ref().display())
    }
}

fn image_quality(model: &Model, checkpoint: &Path) -> Result<Option<Quality>> {
    let compiler = &model.pipeline.compiler;
    let has_image = compiler.measuring.evaluation_image.is_some();
    let sees = compiler.purpose.has_vision && model.method.role == Role::Language;
    ensure!(sees || !has_image, invalid!("Compiler::evaluation_image needs Compiler::vision"));
    match sees && (has_image || model.options().rounds()) {
        false => Ok(None),
        #[cfg(feature = "generate")]
        true => sight::measure(model, checkpoint).map(Some),
        #[cfg(not(feature = "generate"))]
        true => Err(invalid!("{} needs the generate feature", checkpoint.display())),
    }
}

fn verify(model: &Model, path: &Path, examples: &[Example]) -> Result<Verification> {
    let (rounded, exact) = (model.options(), &model.options().without_rounding());
    let is_quantized = !rounded.quantization.is_off();
    let mut it = Verification { is_quantized, ..Verification::of(Vec::new()) };
    if let Role::Encoder(task) = model.method.role {
        if rounded.rounds() || model.pipeline.compiler.measuring.evaluation_text.is_some() {
            let (inputs, all) = Agreement::measure(model, task, examples)?;
            (it.inputs, it.agreement, it.uncalibrated_agreement) =
                (inputs, Some(all[0]), all.get(1).copied());
        }
    } else if !model.pipeline.compiler.measuring.evaluation_audio.is_empty()
        && let Some(speech) = model.speech()
    {
        ensure!(
            model.pipeline.compiler.measuring.evaluation_text.is_none(),
            invalid!("it takes sound; leave out Compiler::evaluation_text")
        );
        let mut qualities = Quality::of_speech(model, speech)?.into_iter();
        (it.quality, it.uncalibrated) = (qualities.next(), qualities.next());
    } else {
        let mut qualities = model.quality().within(|| "measuring on a text")?.into_iter();
        (it.quality, it.uncalibrated) = (qualities.next(), qualities.next());
    }
    it.image_quality = image_quality(model, path).within(|| "measuring on an image")?;
    if examples.is_empty()
        && !model.has_samples()
        && (it.quality.is_some() || it.image_quality.is_some() || it.agreement.is_some())
    {
        return Ok(it);
    }
    let examples =
        if examples.is_empty() { &model.sample_calls()? } else { &model.as_returned(examples)? };
    let replay = model.replay(exact, examples)?;
    it.outputs = compare::calls(&replay, examples)?;
    it.leads = locate::leads(model, exact, examples, &it.outputs, &[Fault::Changed, Fault::Nan]);
    if rounded.rounds() {
        it.rounding = compare::calls(&model.replay(rounded, examples)?, &replay.calls)?;
        (it.layers, it.unmeasured_layers) =
            layers::measure(model, examples).within(|| "measuring the quantised layers")?;
        it.leads.extend(locate::leads(
            model,
            rounded,
            examples,
            &it.rounding,
            &[Fault::Overflowed],
        ));
    }
    Ok(it)
}
