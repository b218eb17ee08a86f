//! Times the quantiser, in weights per second, through the writer's threads.

use std::io;

use aten_mlx::{Array, Compiled, Compiler, DType, Result};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const SIDE: usize = 4096;

/// One bfloat16 linear layer, which is quantised anew each time it is written.
fn layer(format: &str) -> Result<Compiled> {
    let values = (0..SIDE * SIDE).map(|i| half::bf16::from_f32((i as f32).sin() / 50.0));
    let bytes = values.flat_map(half::bf16::to_le_bytes).collect();
    let mut builder = Compiler::new().quantize(format.parse()?).builder();
    let x = builder.input("x", DType::BF16, [1, SIDE])?;
    let weight = builder.constant("weight", Array::new(DType::BF16, &[SIDE, SIDE], bytes)?)?;
    let y = builder.call("aten.linear", [("input", x.into()), ("weight", weight.into())])?;
    builder.output(y)?;
    builder.finish()
}

fn quantize(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("quantize");
    group.throughput(Throughput::Elements((SIDE * SIDE) as u64));
    for format in ["3w", "4w", "8w", "nvfp4", "mxfp4", "mxfp8"] {
        let compiled = layer(format).unwrap();
        group
            .bench_function(format, |bencher| bencher.iter(|| compiled.write(io::sink()).unwrap()));
    }
}

criterion_group!(benches, quantize);
criterion_main!(benches);
