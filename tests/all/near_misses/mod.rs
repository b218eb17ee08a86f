//! Builds each fused pattern with random flaws, and compares the optimised, the unoptimised and the
//! cast programs.

mod patterns;

use aten_mlx::{Arg, Array, Builder, Compiler, DType, Interpreter, Result, Size, Tensor};

use crate::random::{Random, seeds};
use crate::support::{bytes, nodes};

const HEADS: usize = 2;
const LONGEST: usize = 5;

/// A pattern under construction. Its steps, numbers and axes each have a small chance of a flaw.
struct Sketch {
    builder: Builder,
    random: Random,
    dtype: DType,
    length: Size,
    width: usize,
    /// Three inputs of `[1, HEADS, length, width]`.
    inputs: [Tensor; 3],
    /// Whether some step magnifies rounding, so that a cast model need not be close.
    is_sensitive: bool,
}

impl Sketch {
    fn is_flawed(&mut self) -> bool {
        self.random.below(12) == 0
    }

    fn exact<const N: usize>(&self, op: &str, args: [(&str, Arg); N]) -> Result<Tensor> {
        self.builder.call(&format!("aten.{op}"), args)
    }

    /// The op's result, perhaps rounded, scaled there and back, or read by an output as well.
    fn step<const N: usize>(&mut self, op: &str, args: [(&str, Arg); N]) -> Result<Tensor> {
        let x = self.exact(op, args)?;
        let (dtype, flaw) = (self.builder.dtype(x)?, self.random.below(4));
        if !self.is_flawed() {
            return Ok(x);
        }
        let (half, ops) = (self.random.pick(&[DType::BF16, DType::F16]), &self.builder);
        match flaw {
            0 if self.dtype == DType::F32 => {
                self.is_sensitive = true;
                ops.to(ops.to(x, half)?, dtype)
            }
            1 if self.dtype == DType::F32 => {
                self.is_sensitive = true;
                ops.add(ops.add(x, 1.5e6)?, -1.5e6)
            }
            2 => ops.mul(ops.mul(x, 1024.0)?, 1.0 / 1024.0),
            _ => self.builder.output(x).map(|()| x),
        }
    }

    fn number(&mut self, usual: f64) -> f64 {
        if self.is_flawed() { usual * self.random.pick(&[-1.0, 1.25, 4.0]) } else { usual }
    }

    fn axis(&mut self) -> i64 {
        if self.is_flawed() { -2 } else { -1 }
    }

    fn parameter(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let data = self.random.array(shape, -1.0, 1.0);
        let name = self.random.pick(&["weight", "table", "scalar"]);
        self.builder.to(self.builder.constant(name, data)?, dtype)
    }

    /// An input after a linear layer, where a cast starts.
    fn projected(&mut self, input: usize) -> Result<Tensor> {
        let weight = self.parameter(&[self.width; 2], self.dtype)?;
        let weight = self.builder.div(weight, (self.width as f64).sqrt())?;
        self.builder.linear(self.inputs[input], weight, None)
    }
}

struct Built {
    pte: Vec<u8>,
    calls: Vec<Vec<Array>>,
    dtype: DType,
    is_sensitive: bool,
}

fn build(seed: u64, compiler: Compiler) -> Result<Built> {
    let (mut random, mut builder) = (Random::new(seed), compiler.builder());
    let dtype = random.pick(&[DType::F32, DType::F32, DType::BF16, DType::F16]);
    let (length, lengths) = match random.coin() {
        true => (builder.dynamic_size("length", 1, LONGEST as i64)?, vec![1, LONGEST]),
        false => (Size::from(4), vec![4]),
    };
    let width = random.pick(&[4, 4, 64]);
    let mut input = |name| {
        let shape = [1.into(), HEADS.into(), length.clone(), width.into()];
        let x = builder.input(name, DType::F32, shape)?;
        builder.to(x, dtype)
    };
    let inputs = [input("x")?, input("y")?, input("z")?];
    let mut sketch = Sketch { builder, random, dtype, length, width, inputs, is_sensitive: false };
    let result = patterns::ALL[seed as usize % patterns::ALL.len()](&mut sketch)?;
    let Sketch { mut builder, mut random, is_sensitive, .. } = sketch;
    builder.output(result)?;
    let mut calls = Vec::new();
    for length in lengths {
        let shape = [1, HEADS, length, width];
        let mut inputs = [(); 3].map(|()| random.array(&shape, -2.0, 2.0));
        calls.push(inputs.to_vec());
        // Masks hide the last position of the second input.
        let mut values = inputs[1].to_vec::<f32>()?;
        values[(length - 1) * width] = random.pick(&[f32::NAN, f32::INFINITY]);
        inputs[1] = Array::from_slice(&shape, &values)?;
        calls.push(inputs.to_vec());
    }
    Ok(Built { pte: bytes(&builder.finish()?), calls, dtype, is_sensitive })
}

fn run(built: &Built) -> Result<Vec<Vec<f64>>> {
    let (mut interpreter, mut all) = (Interpreter::from_bytes(built.pte.clone())?, Vec::new());
    for inputs in &built.calls {
        for output in interpreter.run("forward", inputs)? {
            all.push(output.to_f64()?);
        }
    }
    Ok(all)
}

/// The greatest error, as a share of each output's magnitude. What is not finite in the reference
/// is left out: a fused form may keep more range.
fn error(got: &[Vec<f64>], want: &[Vec<f64>]) -> f64 {
    let errors = got.iter().zip(want).flat_map(|(got, want)| {
        let pairs = got.iter().zip(want).filter(|(_, want)| want.is_finite());
        let scale =
            pairs.clone().map(|(_, want)| want.abs()).filter(|x| *x < 1e30).fold(1.0, f64::max);
        pairs.map(move |(got, want)| (got - want).abs() / scale.max(want.abs()))
    });
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}

/// Gives the optimised program's nodes.
fn check(seed: u64) -> std::result::Result<Vec<String>, Box<dyn std::error::Error>> {
    let built = |optimize, dtype: Option<DType>| {
        build(seed, dtype.into_iter().fold(Compiler::new().optimize(optimize), Compiler::dtype))
    };
    let (plain, optimized) = (built(false, None)?, built(true, None)?);
    let want = run(&plain)?;
    let mut comparisons = vec![(String::from("optimised"), run(&optimized)?, plain.dtype)];
    if plain.dtype == DType::F32 && !plain.is_sensitive {
        for (optimize, dtype) in [(true, DType::BF16), (false, DType::BF16), (true, DType::F16)] {
            let name = format!("{dtype}, optimize={optimize}");
            comparisons.push((name, run(&built(optimize, Some(dtype))?)?, dtype));
        }
    }
    for (name, got, dtype) in comparisons {
        let limit = match dtype {
            DType::BF16 => 5e-2,
            DType::F16 => 1e-2,
            _ => 1e-4,
        };
        let error = error(&got, &want);
        if error.is_nan() || error > limit {
            return Err(format!("{name} is off by {error} in a {} program", plain.dtype).into());
        }
    }
    Ok(nodes(&optimized.pte))
}

#[test]
fn flawed_patterns_keep_their_results() {
    let (mut failures, mut made) = (Vec::new(), Vec::new());
    for seed in seeds(900) {
        match check(seed) {
            Ok(nodes) => made.extend(nodes),
            Err(problem) => failures.push(format!("seed {seed}: {problem}")),
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    for kind in ["RMSNorm", "LayerNorm", "Gelu", "Silu", "Rope", "Sdpa", "Softmax", "Cos", "Rsqrt"]
    {
        assert!(made.iter().any(|node| node == kind), "no program kept a {kind}");
    }
}
