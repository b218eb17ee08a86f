//! Calls a language model as ExecuTorch's runners do.

use std::path::Path;

use super::prompt::Prompt;
use crate::base::error::{Within, ensure, invalid};
use crate::calibrate::texts::call;
use crate::models::{FORWARD, TEXT_DECODER, TOKEN_EMBEDDING, VISION_ENCODER};
use crate::{Array, Interpreter, Result};

pub(in crate::tools) struct Model {
    program: Interpreter,
    /// The most tokens in one call.
    chunk: usize,
    /// The most tokens in a conversation.
    pub context: usize,
    pub end_tokens: Vec<u32>,
    pub sight: Option<Sight>,
    /// What its cache holds.
    pub held: Prompt,
}

/// What a program says of its images.
#[derive(Clone)]
pub(in crate::tools) struct Sight {
    /// Height and width.
    pub size: [u32; 2],
    pub tokens: usize,
    pub placeholder: String,
    pub separator: String,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(open(path)?, path)
    }

    pub fn new(mut program: Interpreter, path: &Path) -> Result<Self> {
        let has = |method| program.method_names().any(|name| name == method);
        let sees = has(VISION_ENCODER);
        ensure!(
            sees || !has(TEXT_DECODER) && !has("blank_id"),
            invalid!("{} is a speech model, which needs Transcriber::open", path.display())
        );
        let sight = sees.then(|| Sight::of(&mut program)).transpose().within(|| path.display())?;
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
        Ok(Self {
            program,
            chunk: chunk as usize,
            context,
            end_tokens,
            sight,
            held: Prompt::default(),
        })
    }

    /// Whether the last call read the weights, which one with a guessed token does not.
    pub fn made_a_pass(&self) -> bool {
        self.program.last_call().products > 0
    }

    /// Passes what the cache lacks of a prompt. Gives the logits after it, and how much it held.
    pub fn read(&mut self, prompt: &Prompt) -> Result<(Vec<f64>, usize)> {
        let shared = prompt.shared_with(&std::mem::take(&mut self.held));
        let read = match self.read_from(prompt, shared) {
            // Some files cannot go back that far.
            Err(_) if shared > 0 => (self.read_from(prompt, 0)?, 0),
            logits => (logits?, shared),
        };
        self.held = prompt.clone();
        Ok(read)
    }

    /// Adds a token, and gives the logits after it.
    pub fn push(&mut self, token: u32) -> Result<Vec<f64>> {
        let logits = self.advance(&[token], self.held.tokens.len())?;
        self.held.tokens.push(token);
        Ok(logits)
    }

    fn read_from(&mut self, prompt: &Prompt, start: usize) -> Result<Vec<f64>> {
        let (mut position, mut logits) = (start, Vec::new());
        for (span, pixels) in prompt.images.iter().filter(|(span, _)| span.start >= start) {
            if position < span.start {
                self.advance(&prompt.tokens[position..span.start], position)?;
            }
            let mut inputs = call(&prompt.tokens[span.clone()], span.start)?;
            inputs[0] = self.first_output(VISION_ENCODER, std::slice::from_ref(pixels))?;
            (position, logits) = (span.end, last_row(&self.first_output(TEXT_DECODER, &inputs)?)?);
        }
        match &prompt.tokens[position..] {
            [] => Ok(logits),
            rest => self.advance(rest, position),
        }
    }

    /// Adds tokens to the cache from position `start` on, and gives the logits after the last.
    fn advance(&mut self, tokens: &[u32], start: usize) -> Result<Vec<f64>> {
        let mut logits = Vec::new();
        for (index, chunk) in tokens.chunks(self.chunk).enumerate() {
            let (mut inputs, mut method) = (call(chunk, start + index * self.chunk)?, FORWARD);
            if self.sight.is_some() {
                (inputs[0], method) =
                    (self.first_output(TOKEN_EMBEDDING, &inputs[..1])?, TEXT_DECODER);
            }
            logits = last_row(&self.first_output(method, &inputs)?)?;
        }
        Ok(logits)
    }

    fn first_output(&mut self, method: &str, inputs: &[Array]) -> Result<Array> {
        let first = self.program.run(method, inputs)?.into_iter().next();
        first.ok_or_else(|| invalid!("the model's {method} gives nothing"))
    }
}

impl Sight {
    fn of(program: &mut Interpreter) -> Result<Self> {
        let (size, tokens) =
            (numbers(program, "get_image_size")?, numbers(program, "get_image_tokens")?);
        let (&[height, width], &[tokens @ 1..=MOST_IMAGE_TOKENS]) = (&size[..], &tokens[..]) else {
            return Err(invalid!(
                "it does not say what images it takes; compile it with Compiler::vision"
            ));
        };
        let [placeholder, separator] = ["get_image_placeholder", "get_image_separator"]
            .map(|name| program.texts(name).concat());
        Ok(Self { size: [height, width], tokens: tokens as usize, placeholder, separator })
    }
}

const MOST_IMAGE_TOKENS: u32 = 1 << 16;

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
