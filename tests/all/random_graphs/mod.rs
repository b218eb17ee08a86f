//! Random graphs give the same results with and without the passes.

mod steps;

use aten_mlx::{Arg, Array, Builder, Compiler, DType, Interpreter, Size, Tensor};

use crate::random::{Random, seeds};
use crate::recorded::difference;
use crate::support::{bytes, delegate};

const LONGEST: i64 = 6;

/// A float32 tensor of four axes.
#[derive(Clone)]
struct Value {
    tensor: Tensor,
    shape: [Size; 4],
}

struct Graph {
    builder: Builder,
    random: Random,
    /// The two inputs come first.
    values: Vec<Value>,
    /// A 1-element int64 input.
    start: Tensor,
    constants: usize,
}

impl Graph {
    fn call<const N: usize>(&mut self, op: &str, args: [(&str, Arg); N]) -> Tensor {
        self.builder
            .call(&format!("aten.{op}"), args)
            .unwrap_or_else(|error| panic!("{op}: {error}"))
    }

    fn constant(&mut self, shape: &[usize], low: f32, high: f32) -> Tensor {
        self.constants += 1;
        let data = self.random.array(shape, low, high);
        self.builder.constant(&format!("w{}", self.constants), data).unwrap()
    }

    /// Mostly the newest, so that chains grow long.
    fn any_value(&mut self) -> Value {
        let from = if self.random.below(3) == 0 { 0 } else { self.values.len() - 1 };
        self.random.pick(&self.values[from..])
    }

    fn value_like(&mut self, x: &Value) -> Tensor {
        let alike: Vec<_> = self.values.iter().filter(|other| other.shape == x.shape).collect();
        self.random.pick(&alike).tensor
    }
}

/// The file, and the inputs of some calls.
fn compile(seed: u64, optimize: bool) -> aten_mlx::Result<(Vec<u8>, Vec<Vec<Array>>)> {
    let mut random = Random::new(seed);
    let mut builder = Compiler::new().optimize(optimize).builder();
    let (batch, channels) = (random.pick(&[1, 2]), random.pick(&[1, 2, 4]));
    let (length, lengths) = match random.coin() {
        true => (builder.dynamic_size("length", 1, LONGEST)?, vec![1, 4, LONGEST as usize]),
        false => (Size::from(4), vec![4]),
    };
    let shape = [Size::from(batch), Size::from(channels), length, Size::from(4)];
    let mut values = Vec::new();
    for name in ["x", "y"] {
        let tensor = builder.input(name, DType::F32, shape.clone())?;
        values.push(Value { tensor, shape: shape.clone() });
    }
    let start = builder.input("start", DType::I64, [1])?;
    let mut graph = Graph { builder, random, values, start, constants: 0 };
    for _ in 0..3 + graph.random.below(10) {
        let (step, x) = (graph.random.pick(steps::ALL), graph.any_value());
        let made = step(&mut graph, x);
        graph.values.extend(made);
    }
    let Graph { mut builder, mut random, values, .. } = graph;
    for (index, value) in values.iter().enumerate() {
        if index + 1 == values.len() || random.below(5) == 0 {
            builder.output(value.tensor)?;
        }
    }
    let inputs = lengths.into_iter().map(|length| {
        let [x, y] = [(); 2].map(|()| random.array(&[batch, channels, length, 4], -2.0, 2.0));
        vec![x, y, Array::from_slice(&[1], &[random.below(5) as i64 - 1]).unwrap()]
    });
    let calls = inputs.collect();
    Ok((bytes(&builder.finish()?), calls))
}

/// The kernels without and with the passes.
fn check(seed: u64) -> Result<[u64; 2], Box<dyn std::error::Error>> {
    let ((plain, calls), (optimized, _)) = (compile(seed, false)?, compile(seed, true)?);
    let kernels = [&plain, &optimized].map(|pte| delegate(pte)["kernels"].as_u64().unwrap());
    let mut plain = Interpreter::from_bytes(plain)?;
    let mut optimized = Interpreter::from_bytes(optimized)?;
    for (call, inputs) in calls.iter().enumerate() {
        let (want, got) = (plain.run("forward", inputs)?, optimized.run("forward", inputs)?);
        assert_eq!(got.len(), want.len());
        for (output, (got, want)) in got.iter().zip(&want).enumerate() {
            if let Some(difference) = difference(got, want, false) {
                return Err(format!("call {call}: output {output} {difference}").into());
            }
        }
    }
    Ok(kernels)
}

#[test]
fn the_passes_keep_the_results() {
    let (mut failures, mut totals) = (Vec::new(), [0, 0]);
    for seed in seeds(300) {
        match std::panic::catch_unwind(|| check(seed)).unwrap_or(Err("panicked".into())) {
            Ok([plain, optimized]) => totals = [totals[0] + plain, totals[1] + optimized],
            Err(problem) => failures.push(format!("seed {seed}: {problem}")),
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    println!("kernels: {} without the passes, {} with them", totals[0], totals[1]);
    assert!(totals[1] <= totals[0], "the passes add kernels: {totals:?}");
}
