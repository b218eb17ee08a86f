//! Runs a program on the interpreter, and compares it with what it should give.

mod compare;
mod layers;
mod locate;
mod model;
mod probes;
mod quality;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use self::compare::Comparison;
use self::layers::Layers;
use self::locate::{Fault, Lead};
use self::model::Model;
use self::quality::Quality;
use crate::base::error::{Within, ensure, invalid};
use crate::{Array, Compiler, DType, Interpreter, Result};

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
    /// The program without rounding, against the examples.
    outputs: Vec<Comparison>,
    /// The quantised or cast program, against the one without rounding.
    rounding: Vec<Comparison>,
    layers: Layers,
    leads: Vec<Lead>,
    quality: Option<Quality>,
}

impl Verification {
    fn of(outputs: Vec<Comparison>, quality: Option<Quality>) -> Self {
        Self {
            outputs,
            rounding: Vec::new(),
            layers: Layers::default(),
            leads: Vec::new(),
            quality,
        }
    }

    /// Whether every output is within the tolerance of its dtype, quantising and casting aside,
    /// and those two turn no number into NaN or an infinity.
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(Comparison::agrees)
            && self.rounding.iter().all(Comparison::is_sound)
            && self.quality.iter().all(Quality::is_sound)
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
        self.layers.fmt(f)?;
        if let Some(quality) = &self.quality {
            write!(f, "{}{quality}", if self.outputs.is_empty() { "" } else { "\n" })?;
        }
        self.leads.iter().try_for_each(|lead| writeln!(f, "\n{lead}"))
    }
}

impl Interpreter {
    /// Makes the calls in order, and compares their outputs. There must be at least one.
    pub fn verify(&mut self, method: &str, examples: &[Example]) -> Result<Verification> {
        ensure!(!examples.is_empty(), invalid!("there is no call to compare"));
        let outputs = compare::calls(&self.replay(method, examples)?, examples)?;
        Ok(Verification::of(outputs, None))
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
    /// measured on a [text](Self::evaluation_text), which is all that a checkpoint needs.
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
        verify(&model, examples).within(|| path.as_ref().display())
    }
}

fn verify(model: &Model, examples: &[Example]) -> Result<Verification> {
    let (rounded, exact) = (model.options(), &model.options().without_rounding());
    let quality = model.quality().within(|| "measuring on a text")?;
    if examples.is_empty() && !model.has_samples() && quality.is_some() {
        return Ok(Verification::of(Vec::new(), quality));
    }
    let examples =
        if examples.is_empty() { &model.sample_calls()? } else { &model.as_returned(examples)? };
    let replay = model.replay(exact, examples)?;
    let outputs = compare::calls(&replay, examples)?;
    let mut leads = locate::leads(model, exact, examples, &outputs, &[Fault::Changed, Fault::Nan]);
    let (mut rounding, mut layers) = Default::default();
    if rounded.rounds() {
        rounding = compare::calls(&model.replay(rounded, examples)?, &replay.calls)?;
        layers = Layers::measure(model, examples).within(|| "measuring the quantised layers")?;
        leads.extend(locate::leads(model, rounded, examples, &rounding, &[Fault::Overflowed]));
    }
    Ok(Verification { outputs, rounding, layers, leads, quality })
}
