//! Calls a language model as ExecuTorch's runners do.

use std::path::Path;

use crate::base::error::{Within, ensure, invalid};
use crate::calibrate::texts::call;
use crate::{Array, Interpreter, Result};

pub(super) struct Model {
    program: Interpreter,
    /// The most tokens in one call.
    chunk: usize,
    /// The most tokens in a conversation.
    pub context: usize,
    pub end_tokens: Vec<u32>,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self> {
        let mut program = open(path)?;
        ensure!(
            !program.method_names().any(|name| name == "text_decoder" || name == "blank_id"),
            invalid!("{} is a speech model, which needs Transcriber::open", path.display())
        );
        let mut constant = |name| numbers(&mut program, name).within(|| path.display());
        let Some(&chunk @ 1..) = constant("get_max_seq_len")?.first() else {
            return Err(invalid!(
                "{} has no positive get_max_seq_len; compile it as a language model, with \
                 Compiler::llm",
                path.display()
            ));
        };
        let context = constant("get_max_context_len")?.first().map_or(usize::MAX, |&n| n as usize);
        let end_tokens = constant("get_eos_ids")?;
        Ok(Self { program, chunk: chunk as usize, context, end_tokens })
    }

    /// Whether the last call read the weights, which one with a guessed token does not.
    pub fn made_a_pass(&self) -> bool {
        self.program.last_call().products > 0
    }

    /// Adds tokens to the cache from position `start` on, and gives the logits after the last.
    pub fn advance(&mut self, tokens: &[u32], start: usize) -> Result<Vec<f64>> {
        let mut outputs = Vec::new();
        for (index, chunk) in tokens.chunks(self.chunk).enumerate() {
            outputs = self.program.run("forward", &call(chunk, start + index * self.chunk)?)?;
        }
        last_row(outputs.first().ok_or_else(|| invalid!("the model gives no logits"))?)
    }
}

/// Opens a program that writes text.
pub(super) fn open(path: &Path) -> Result<Interpreter> {
    let program = Interpreter::open(path)?;
    let has = |method| program.method_names().any(|name| name == method);
    ensure!(
        !has("get_task") || has("get_eos_ids") || has("use_kv_cache"),
        invalid!("{} writes no text; use `aten-mlx try`", path.display())
    );
    Ok(program)
}

fn last_row(logits: &Array) -> Result<Vec<f64>> {
    let (&[1, rows @ (1..), width] | &[rows @ 1, width]) = logits.shape() else {
        return Err(invalid!("the model gives {:?}, not logits [1, n, V]", logits.shape()));
    };
    let bytes = logits.bytes();
    let row = &bytes[bytes.len() - bytes.len() / rows..];
    Array::new(logits.dtype(), &[width], row.to_vec())?.to_f64()
}

/// What a constant method returns, or nothing if the program lacks it.
pub(super) fn numbers(program: &mut Interpreter, method: &str) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    if program.method_names().any(|name| name == method) {
        for output in program.run(method, &[])? {
            for number in output.to_f64()? {
                ensure!(number >= 0.0, invalid!("{method} gives {number}"));
                numbers.push(number as u32);
            }
        }
    }
    Ok(numbers)
}
