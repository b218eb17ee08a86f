//! `aten-mlx verify`.

use std::path::PathBuf;

use aten_mlx::{Array, Compiler, DType, Error, ErrorKind, Interpreter, Result, sample_inputs};

use crate::calls::{self, Call};
use crate::compile::Options;

/// Run a model on the reference interpreter, and compare its outputs
#[derive(clap::Args)]
pub struct Args {
    /// An archive to compile, or a ready file whose name ends in .pte
    #[arg(value_name = "MODEL.pt2|MODEL.pte")]
    model: PathBuf,
    /// Inputs and PyTorch's outputs, as call0.input0, call0.output0, ...; without it, the archive's
    /// sample inputs are run, and the reference is the program with no pass and no rounding
    #[arg(long, value_name = "IO.safetensors")]
    expect: Option<PathBuf>,
    /// The method to call
    #[arg(long, value_name = "NAME", default_value = "forward")]
    method: String,
    #[command(flatten)]
    options: Options,
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl Args {
    fn load(&self, compiler: &Compiler) -> Result<Interpreter> {
        let (compiled, mut pte) = (compiler.compile(&self.model)?, Vec::new());
        compiled.write(&mut pte)?;
        Interpreter::from_bytes(pte)
    }

    fn reference_call(&self) -> Result<Call> {
        let inputs = sample_inputs(&self.model)?;
        let outputs =
            self.load(&self.options.exact_compiler().optimize(false))?.run(&self.method, &inputs);
        Ok(Call {
            outputs: outputs.map_err(|error| crate::within("the sample inputs", &error))?,
            inputs,
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let is_ready = args.model.extension().is_some_and(|extension| extension == "pte");
    let calls = match &args.expect {
        Some(path) => calls::read(path)?,
        None if is_ready => return Err(failure("a .pte file holds no inputs; pass --expect")),
        None => vec![args.reference_call()?],
    };
    let mut model = if is_ready {
        Interpreter::open(&args.model)?
    } else {
        args.load(&args.options.compiler())?
    };
    let mut differing = 0;
    for (k, call) in calls.iter().enumerate() {
        let outputs = model.run(&args.method, &call.inputs);
        let outputs = outputs.map_err(|error| crate::within(format_args!("call {k}"), &error))?;
        if outputs.len() != call.outputs.len() {
            let (given, expected) = (outputs.len(), call.outputs.len());
            return Err(failure(format!(
                "call {k} gives {given} outputs, but {expected} are expected"
            )));
        }
        for (position, (actual, expected)) in outputs.iter().zip(&call.outputs).enumerate() {
            let (agrees, finding) = compare(actual, expected)?;
            differing += usize::from(!agrees);
            crate::print(format_args!("call{k}.output{position}: {finding}\n"))?;
        }
    }
    if differing == 0 { Ok(()) } else { Err(failure(format!("outputs that differ: {differing}"))) }
}

/// The relative and the absolute tolerance.
fn tolerance(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (1e-2, 1e-2),
        DType::BF16 => (5e-2, 5e-2),
        _ => (1e-3, 1e-4),
    }
}

/// Whether the two agree, and a line that says how well.
fn compare(actual: &Array, expected: &Array) -> Result<(bool, String)> {
    let [is, wanted] =
        [actual, expected].map(|array| format!("{}{:?}", array.dtype(), array.shape()));
    if is != wanted {
        return Ok((false, format!("is {is}, not {wanted}")));
    }
    let (got, want) = (actual.to_f64()?, expected.to_f64()?);
    let mut sizes: Vec<f64> =
        want.iter().map(|value| value.abs()).filter(|size| size.is_finite()).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let scale = sizes.get(sizes.len() / 2).map_or(1.0, |median| median.max(1.0));
    let ((relative, absolute), width) = (tolerance(actual.dtype()), actual.dtype().size());
    let elements = actual.bytes().chunks(width).zip(expected.bytes().chunks(width));
    let (mut largest, mut outside) = (0f64, 0);
    for ((got, want), (got_bytes, want_bytes)) in got.iter().zip(&want).zip(elements) {
        if got_bytes == want_bytes || got.is_nan() && want.is_nan() {
            continue;
        }
        let error =
            if got.is_finite() && want.is_finite() { (got - want).abs() } else { f64::INFINITY };
        let is_close = error.is_finite() && error <= relative * want.abs() + absolute * scale;
        outside += usize::from(!(actual.dtype().is_float() && is_close));
        largest = largest.max(error);
    }
    let verdict =
        if outside == 0 { "agrees".into() } else { format!("{outside} of {} differ", got.len()) };
    Ok((outside == 0, format!("{is}, largest error {largest:.2e}, {verdict}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees<T: aten_mlx::Element>(actual: T, expected: T) -> bool {
        let [actual, expected] =
            [actual, expected].map(|value| Array::from_slice(&[], &[value]).unwrap());
        compare(&actual, &expected).unwrap().0
    }

    #[test]
    fn floats_may_be_close_but_integers_and_special_values_must_be_equal() {
        assert!(agrees(1.0005f32, 1.0) && agrees(f32::NAN, -f32::NAN) && agrees(0f32, -0.0));
        assert!(!agrees(1.01f32, 1.0) && !agrees(f32::NAN, 1.0) && !agrees(1.0, f32::INFINITY));
        assert!(!agrees(i64::MAX, i64::MAX - 1));
    }
}
