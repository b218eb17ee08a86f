//! Runs the examples at a small size.

#[path = "../../examples/bitwise_blob.rs"]
mod bitwise_blob;
#[path = "../../examples/custom_handler.rs"]
mod custom_handler;
#[path = "../../examples/export_llama.rs"]
mod export_llama;

use std::path::Path;

use aten_mlx::{Array, Interpreter, Result};
use safetensors::tensor::TensorView;

use crate::support::{bytes, in_crate, nodes};

#[test]
fn bitwise_ops_become_a_blob() -> Result<()> {
    bitwise_blob::main()?;
    let compiled = bitwise_blob::compile()?;
    assert_eq!(&compiled.blob("forward")?[4..8], b"MLX0");
    let inputs = [
        Array::from_slice(&[2], &[12, -1])?,
        Array::from_slice(&[2], &[10, 5])?,
        Array::from_slice(&[2], &[f32::NEG_INFINITY, f32::NAN])?,
    ];
    let outputs = Interpreter::from_bytes(bytes(&compiled))?.run("forward", &inputs)?;
    let values: Result<Vec<_>> = outputs.iter().map(Array::to_f64).collect();
    assert_eq!(values?, [[8.0, 5.0], [14.0, -1.0], [6.0, -6.0], [1.0, 0.0]]);
    Ok(())
}

#[test]
fn a_custom_op_lowers_to_ops_or_to_metal() -> Result<()> {
    custom_handler::main()?;
    let pte = bytes(&custom_handler::compile(custom_handler::from_ops)?);
    let input = Array::from_slice(&[2], &[0f32, -100.0])?;
    assert_eq!(Interpreter::from_bytes(pte)?.run("forward", &[input])?[0].to_f64()?, [0.0, -2.0]);
    let pte = bytes(&custom_handler::compile(custom_handler::from_metal)?);
    assert!(nodes(&pte).contains(&"MetalKernel".into()));
    Ok(())
}

/// `tests/checkpoints/record.py` says what the file holds.
#[derive(serde::Deserialize)]
struct Checkpoint {
    config: serde_json::Value,
    shapes: Vec<(String, Vec<usize>)>,
    tokens: Vec<i64>,
    logits: Vec<Vec<f64>>,
}

impl Checkpoint {
    fn write(&self, folder: &Path) {
        std::fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        let values = |(seed, (_, shape)): (usize, &(String, Vec<usize>))| {
            let count = shape.iter().product();
            let value = |i: usize| ((i * i + 7 * seed * i + seed) % 251) as f32 / 256.0 - 0.5;
            (0..count).flat_map(|i| value(i).to_le_bytes()).collect()
        };
        let data: Vec<Vec<u8>> = self.shapes.iter().enumerate().map(values).collect();
        let views = self.shapes.iter().zip(&data).map(|((name, shape), data)| {
            (name, TensorView::new(safetensors::Dtype::F32, shape.clone(), data).unwrap())
        });
        let file = safetensors::serialize(views, None).unwrap();
        std::fs::write(folder.join("model.safetensors"), file).unwrap();
    }

    /// The worst error over a prompt of four tokens and then one token at a time, and the nodes.
    fn export_and_run(&self, options: &[&str]) -> Result<(f64, Vec<String>)> {
        let folder = tempfile::tempdir()?;
        self.write(folder.path());
        let pte = folder.path().join("model.pte");
        let paths = [folder.path().to_str().unwrap(), pte.to_str().unwrap(), "--context", "8"];
        let args: Vec<String> = paths.iter().chain(options).map(|&arg| arg.into()).collect();
        export_llama::run(&args).unwrap();
        let mut model = Interpreter::open(&pte)?;
        assert_eq!(model.run("get_max_context_len", &[])?[0].to_f64()?, [8.0]);
        let (mut start, mut worst) = (0, 0f64);
        for end in 4..=self.tokens.len() {
            let positions: Vec<i64> = (start as i64..end as i64).collect();
            let tokens = Array::from_slice(&[1, end - start], &self.tokens[start..end])?;
            let inputs = [tokens, Array::from_slice(&[end - start], &positions)?];
            let logits = model.run("forward", &inputs)?[0].to_f64()?;
            assert!(logits.len() == self.logits[0].len() && logits.iter().all(|x| x.is_finite()));
            let errors = logits.iter().zip(&self.logits[end - 1]).map(|(a, b)| (a - b).abs());
            (start, worst) = (end, errors.fold(worst, f64::max));
        }
        Ok((worst, nodes(&std::fs::read(pte)?)))
    }
}

#[test]
fn export_llama_agrees_with_transformers() -> Result<()> {
    for name in ["llama", "qwen3"] {
        let recorded = std::fs::read(in_crate(format!("tests/checkpoints/{name}.json")))?;
        let checkpoint: Checkpoint = serde_json::from_slice(&recorded).unwrap();
        let (error, _) = checkpoint.export_and_run(&[])?;
        assert!(error < 1e-4, "{name} is off by {error}");
        let (error, nodes) = checkpoint.export_and_run(&["--quantize", "8w"])?;
        assert!(error < 0.1, "{name} in 8 bits is off by {error}");
        assert!(nodes.contains(&"QuantizedMatmul".into()), "{nodes:?}");
    }
    Ok(())
}
