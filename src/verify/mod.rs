//! Runs a program on the interpreter, and compares it with what it should give.

mod compare;
mod layers;
mod locate;
mod model;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use self::compare::Comparison;
use self::layers::LayerError;
use self::locate::Lead;
use self::model::Model;
use crate::error::{Within, ensure, invalid};
use crate::inspect::plain;
use crate::pt2::Archive;
use crate::{Array, Compiler, Interpreter, Result};

/// How many of the quantised layers are shown.
const WORST_LAYERS: usize = 10;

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
    /// The worst first.
    layers: Vec<LayerError>,
    leads: Vec<Lead>,
}

impl Verification {
    /// Whether every output is within the tolerance of its dtype, quantising and casting aside,
    /// and those two turn no number into NaN or an infinity.
    pub fn passed(&self) -> bool {
        self.outputs.iter().all(Comparison::agrees)
            && self.rounding.iter().all(Comparison::is_sound)
    }

    /// What quantising and casting add to the output that they change most: the root mean square
    /// of the error, as a share of that of the output. It is zero without them.
    pub fn rounding_error(&self) -> f64 {
        self.rounding.iter().map(Comparison::relative_error).fold(0.0, f64::max)
    }
}

impl Display for Verification {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for output in &self.outputs {
            writeln!(f, "{output}{}", output.verdict())?;
        }
        if !self.rounding.is_empty() {
            writeln!(f, "\nWhat rounding adds:")?;
            self.rounding.iter().try_for_each(|output| writeln!(f, "{output}"))?;
        }
        if !self.layers.is_empty() {
            writeln!(f, "\nOf {} quantised layers, these add most:", self.layers.len())?;
        }
        for layer in self.layers.iter().take(WORST_LAYERS) {
            let (percent, name) = (100.0 * layer.relative_error, plain(&layer.name));
            writeln!(f, "{percent:>7.2}% RMS  {name} ({})", layer.format)?;
        }
        self.leads.iter().try_for_each(|lead| writeln!(f, "\n{lead}"))
    }
}

impl Interpreter {
    /// Makes the calls in order, and compares their outputs. There must be at least one.
    pub fn verify(&mut self, method: &str, examples: &[Example]) -> Result<Verification> {
        ensure!(!examples.is_empty(), invalid!("there is no call to compare"));
        let outputs = compare::calls(&self.replay(method, examples)?, examples)?;
        Ok(Verification { outputs, rounding: Vec::new(), layers: Vec::new(), leads: Vec::new() })
    }

    /// The same calls, with the outputs that this program gives.
    fn replay(&mut self, method: &str, examples: &[Example]) -> Result<Vec<Example>> {
        let call = |(k, example): (usize, &Example)| {
            let outputs = self.run(method, &example.inputs).within(|| format!("call {k}"))?;
            Ok(Example::new(example.inputs.clone(), outputs))
        };
        examples.iter().enumerate().map(call).collect()
    }
}

impl Compiler {
    /// Compiles a method of an archive, makes the calls in order on the [`Interpreter`], and
    /// compares their outputs. With no examples it calls the archive's sample inputs, and compares
    /// with the program that no pass has changed.
    ///
    /// Quantising and casting are measured apart, layer by layer. A NaN, or a difference that a
    /// pass causes, is traced to the first node that has it.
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
        let archive = Archive::open(&path)?;
        let model = Model::read(self, &archive, method);
        model.and_then(|model| verify(&model, examples)).within(|| path.as_ref().display())
    }
}

fn verify(model: &Model, examples: &[Example]) -> Result<Verification> {
    let (rounded, exact) = (model.options(), &model.options().without_rounding());
    let expected = match examples {
        [] => &model.replay(&exact.without_optimizing(), &[model.sample()?])?,
        given => given,
    };
    let exact_calls = model.replay(exact, expected)?;
    let outputs = compare::calls(&exact_calls, expected)?;
    let mut leads = locate::leads(model, exact, expected, &outputs, Comparison::agrees);
    let (mut rounding, mut layers) = (Vec::new(), Vec::new());
    if rounded.rounds() {
        rounding = compare::calls(&model.replay(rounded, expected)?, &exact_calls)?;
        layers = layers::errors(model, expected).within(|| "measuring the quantised layers")?;
        if !rounding.iter().all(Comparison::is_sound) {
            leads.extend(locate::leads(model, rounded, expected, &rounding, Comparison::is_sound));
        }
    }
    Ok(Verification { outputs, rounding, layers, leads })
}
