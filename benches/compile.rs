//! Times whole compiles from a builder, and each stage on archives with large graphs.

use std::cell::LazyCell;
use std::io;
use std::process::Command;
use std::time::Duration;

use aten_mlx::{Array, Compiler, DType, Result, Stage};
use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use tempfile::{NamedTempFile, TempPath};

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

fn synthetic_archive(shape: &str, nodes: u64) -> TempPath {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    let status = Command::new("python3")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/synthetic_graphs.py"))
        .args(["--shape", shape, "--nodes", &nodes.to_string()])
        .arg(&path)
        .status();
    assert!(status.expect("python3 writes the archives").success());
    path
}

/// Each sample compiles the whole archive, and counts the time of one stage.
fn stages(criterion: &mut Criterion) {
    const NODES: u64 = 10_000;
    for shape in ["chain", "fan", "linears", "views", "partitions"] {
        let archive = LazyCell::new(|| synthetic_archive(shape, NODES));
        let compiler = match shape {
            "partitions" => Compiler::new().keep_on_cpu("sigmoid"),
            _ => Compiler::new(),
        };
        let compile = || compiler.compile(&*archive).unwrap();
        let mut group = criterion.benchmark_group(format!("stages/{shape}"));
        group.throughput(Throughput::Elements(NODES)).sampling_mode(SamplingMode::Flat);
        // Criterion plans by the times reported, of which a short stage's are a small share.
        group.sample_size(10).warm_up_time(Duration::from_millis(10));
        group.measurement_time(Duration::from_millis(200));
        for stage in [Stage::Read, Stage::Functionalize, Stage::Lower, Stage::Passes, Stage::LayOut]
        {
            group.bench_function(format!("{stage:?}"), |bencher| {
                bencher
                    .iter_custom(|runs| (0..runs).map(|_| compile().report().times[&stage]).sum());
            });
        }
        group.bench_function("Write", |bencher| {
            let compiled = compile();
            bencher.iter(|| compiled.write(io::sink()).unwrap());
        });
    }
}

criterion_group!(benches, ops, weights, stages);
criterion_main!(benches);
