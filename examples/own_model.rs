//! A language model that is written outside the crate: Llama, with an MLP of its own.
//!
//! `cargo run --example own_model -- CHECKPOINT OUTPUT` writes a folder for ExecuTorch's runners. The
//! checkpoint is a folder or a Hub id.

use std::path::{Path, PathBuf};

use aten_mlx::nn::{Call, Decoder, Layer, Linear, Reader};
use aten_mlx::{Compiler, HubModel, Ops, Result, Tensor};

struct SwiGlu {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Layer for SwiGlu {
    fn forward(&self, ops: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let (gate, up) = (self.gate.forward(ops, x, call)?, self.up.forward(ops, x, call)?);
        self.down.forward(ops, ops.mul(ops.silu(gate)?, up)?, call)
    }
}

pub fn llama(model: &Reader) -> Result<Decoder> {
    // A setting that is neither read nor ignored fails the compile.
    model.config.ignore("hidden_act");
    let (rope, hidden) = (model.rope()?, model.hidden);
    let inner = model.config.size("intermediate_size")?;
    model.decoder(|layer| {
        let linear =
            |name, sizes| model.linear(&format!("layers.{layer}.mlp.{name}"), sizes, false);
        let mlp = SwiGlu {
            gate: linear("gate_proj", [hidden, inner])?,
            up: linear("up_proj", [hidden, inner])?,
            down: linear("down_proj", [inner, hidden])?,
        };
        model.block(layer, model.self_attention(layer, &rope, [false; 4])?, mlp)
    })
}

fn main() -> Result<()> {
    let [source, output] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        eprintln!("usage: own_model CHECKPOINT OUTPUT");
        std::process::exit(2);
    };
    let checkpoint = match Path::new(source).exists() {
        true => PathBuf::from(source),
        false => HubModel::new(source)?.download()?,
    };
    let compiler = Compiler::new().decoder(llama).quantize("8w".parse()?);
    compiler.compile(checkpoint)?.save_folder(output)
}
