//! Measures what rounding does to a model's words about an image.

use std::path::Path;

use image::{Rgb, RgbImage};

use super::{Quality, model};
use crate::base::error::Within;
use crate::calibrate::divergence::by_token;
use crate::compile::sources::Source;
use crate::front::{companions, images};
use crate::passes::Options;
use crate::tools::generate::model::Model;
use crate::tools::generate::prompt::{Message, Prompter};
use crate::{DType, Interpreter, Result};

const QUESTION: &str = "Describe this image.";
const ANSWER_TOKENS: usize = 32;

/// Both models follow the float one's answer, each with its own tower.
pub(super) fn measure(model: &model::Model, checkpoint: &Path) -> Result<Quality> {
    let compiler = &model.pipeline.compiler;
    let load = |passes: Options| -> Result<_> {
        let (mut compiler, mut pte) = (compiler.clone().lookahead(0), Vec::new());
        (compiler.passes, compiler.measuring.is_done) = (passes, true);
        let mut methods = compiler.methods();
        methods.add(Source { base: None, ..model.source.clone() }, None, &compiler)?;
        methods.finish()?.write(&mut pte)?;
        Ok((pte.len() as f64, Model::new(Interpreter::from_bytes(pte)?, checkpoint)?))
    };
    let (float_bytes, mut float) =
        load(Options { dtype: Some(DType::F32), ..model.options().without_rounding() })?;
    let (bytes, mut rounded) = load(model.options().clone())?;
    let tokenizer = model.subject().needed_tokenizer(compiler)?;
    let prompter = Prompter::new(tokenizer, companions::read(tokenizer)?, &float)?;
    let pixels = prompter.pixels(|size| match &compiler.measuring.evaluation_image {
        Some(path) => images::read(path).within(|| path.display()),
        None => Ok(drawing(size)),
    })?;
    let prompt =
        prompter.prompt(&[Message { images: vec![pixels], ..Message::new("user", QUESTION) }])?;
    let (mut logits, mut rows) = ([float.read(&prompt)?.0, rounded.read(&prompt)?.0], Vec::new());
    for position in prompt.tokens.len().. {
        let [exact, given] =
            logits.each_ref().map(|it| Vec::from_iter(it.iter().map(|&x| x as f32)));
        rows.extend(by_token(&exact, &given, exact.len()));
        let token = crate::base::sampling::choose(&logits[0], 0.0, &mut fastrand::Rng::new())?;
        if rows.len() == ANSWER_TOKENS
            || position == float.context
            || float.end_tokens.contains(&token)
        {
            break;
        }
        logits = [float.push(token)?, rounded.push(token)?];
    }
    Ok(Quality::of(&rows, 32.0 * bytes / float_bytes))
}

/// A red disc in a sky, over a field.
fn drawing([height, width]: [u32; 2]) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| {
        let (x, y) = (x as f32 / width as f32, y as f32 / height as f32);
        Rgb(match y {
            _ if (x - 0.4).hypot(y - 0.35) < 0.2 => [220, 40, 30],
            ..0.7 => [(100.0 + 150.0 * y) as u8, 190, 250],
            _ => [50, (120.0 + 60.0 * x) as u8, 40],
        })
    })
}
