//! Compiles the model that `export.py` wrote to 4 bits, and lets it answer the prompt.
//!
//! ```sh
//! python examples/generate/export.py smollm2
//! cargo run --release --example generate smollm2
//! ```

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;

use aten_mlx::{Array, Compiler, Interpreter};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The contents of `tokens.json`.
#[derive(serde::Deserialize)]
struct Tokens {
    prompt: Vec<i64>,
    /// The token that ends an answer.
    end: i64,
    /// How many tokens the cache holds.
    context: i64,
    /// The bytes of each token.
    vocabulary: Vec<Vec<u8>>,
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let folder = PathBuf::from(args.next().ok_or("usage: generate FOLDER [MOST_TOKENS]")?);
    let most_tokens = args.next().map_or(Ok(32), |count| count.parse())?;
    let described = std::fs::read(folder.join("tokens.json"))
        .map_err(|error| format!("cannot read tokens.json, which export.py writes: {error}"))?;
    let tokens: Tokens = serde_json::from_slice(&described)?;

    let pte = folder.join("model.pte");
    Compiler::new()
        .quantize("4w".parse()?)
        .constant("get_max_context_len", tokens.context)
        .constant("get_max_seq_len", tokens.context - 1)
        .constant("get_eos_ids", [tokens.end])
        .compile(folder.join("model.pt2"))?
        .save(&pte)?;
    eprintln!("{}: {} MB", pte.display(), pte.metadata()?.len() / 1_000_000);

    let mut model = Interpreter::open(&pte)?;
    let (mut unseen, mut position) = (tokens.prompt, 0);
    let mut out = std::io::stdout();
    for _ in 0..most_tokens {
        let token = next_token(&mut model, &unseen, position)?;
        position += unseen.len() as i64;
        if token == tokens.end {
            break;
        }
        out.write_all(tokens.vocabulary.get(token as usize).ok_or("the token has no text")?)?;
        out.flush()?;
        if position == tokens.context {
            break;
        }
        unseen = vec![token];
    }
    Ok(writeln!(out)?)
}

/// Adds tokens to the model's cache from `start` on, and gives the likeliest one to follow.
fn next_token(model: &mut Interpreter, tokens: &[i64], start: i64) -> Result<i64> {
    let count = tokens.len();
    let positions: Vec<i64> = (start..).take(count).collect();
    let inputs =
        [Array::from_slice(&[1, count], tokens)?, Array::from_slice(&[count], &positions)?];
    let logits = model.run("forward", &inputs)?[0].to_vec::<f32>()?;
    let last = &logits[logits.len() - logits.len() / count..];
    let likeliest = (0..).zip(last).max_by(|(_, a), (_, b)| a.total_cmp(b));
    Ok(likeliest.ok_or("the model gave no logits")?.0)
}
