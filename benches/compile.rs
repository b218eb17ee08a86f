//! Times a compile, from the first builder call to the last byte of the file.

use std::io;

use aten_mlx::{Array, Compiler, DType, Result};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

/// Compiles `x = ~(x ^ mask)`, `layers` times over, each with a mask of its own.
fn compile_chain(layers: usize, width: usize) -> Result<()> {
    let mut builder = Compiler::new().builder();
    let batch = builder.dynamic_size("batch", 1, 64)?;
    let mut x = builder.input("x", DType::U8, [batch, width.into()])?;
    for layer in 0..layers {
        let mask = Array::new(DType::U8, &[width], vec![layer as u8; width])?;
        let mask = builder.constant(&format!("mask{layer}"), mask)?;
        x = builder
            .call("aten.bitwise_xor.Tensor", [("self", x.into()), ("other", mask.into())])?;
        x = builder.call("aten.bitwise_not.default", [("self", x.into())])?;
    }
    builder.output(x)?;
    builder.finish()?.write(io::sink())
}

/// The time for each op should not grow with the graph.
fn ops(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ops");
    for ops in [100, 1_000, 10_000] {
        group.throughput(Throughput::Elements(ops as u64));
        group.bench_function(BenchmarkId::from_parameter(ops), |bencher| {
            bencher.iter(|| compile_chain(ops / 2, 64).unwrap());
        });
    }
}

fn weights(criterion: &mut Criterion) {
    const LAYERS: usize = 16;
    const WIDTH: usize = 4 << 20;
    let mut group = criterion.benchmark_group("weights");
    group.throughput(Throughput::Bytes((LAYERS * WIDTH) as u64));
    group
        .bench_function("64 MiB", |bencher| bencher.iter(|| compile_chain(LAYERS, WIDTH).unwrap()));
}

criterion_group!(benches, ops, weights);
criterion_main!(benches);
