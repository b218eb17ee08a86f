//! Language models that embed or score a whole text, without a cache.

use super::Encoder;
use super::prelude::*;
use crate::front::checkpoint::Checkpoint;
use crate::models::Constants;
use crate::models::text_model::TextModel;

/// Takes the checkpoint's tensors, and the module that makes a score of logits.
pub(in crate::models) fn read(checkpoint: &mut Checkpoint, task: Task) -> Result<Encoder> {
    let head = Weights::new(
        checkpoint.tensors.extract_if(.., |name, _| name.starts_with("score.")).collect(),
        "",
    );
    let verdict = checkpoint.modules.pop_if(|module| module.kind == "LogitScore");
    let verdict =
        verdict.filter(|_| task == Task::Classify).map(|module| Config::new(module.settings));
    let model = TextModel::read(checkpoint, verdict.is_some())?;
    let (mut decoder, settings) = (model.decoder, Config::new(model.settings));
    let width = decoder.embedding.0.shape()[1];
    let labels = head.shape("score.weight").and_then(|shape| shape.first().copied()).unwrap_or(1);
    let score = |has_bias| head.router("score", [width, labels], has_bias);
    let layers = match (task, verdict) {
        (Task::Embed, _) => layers![function(move |b, x, call| decoder.hidden(b, x, call))],
        (Task::Tag, _) => {
            let score = score(head.has("score.bias"))?;
            layers![function(move |b, x, call| decoder.hidden(b, x, call)), score]
        }
        (_, None) => {
            let (score, padding) = (score(false)?, settings.opt::<i64>("pad_token_id")?);
            let last = function(move |b, tokens, call| {
                // transformers goes by the padding token, and an app may pad with another.
                let is_padding = b.equal(tokens, padding.unwrap_or(-1))?;
                let counted = b.choose(is_padding, false, call.mask.unwrap_or(is_padding))?;
                Pooling::Last.of(b, decoder.hidden(b, tokens, call)?, counted, call)
            });
            layers![last, score]
        }
        (_, Some(verdict)) => {
            let ids = [Some(verdict.get("true_token_id")?), verdict.opt("false_token_id")?];
            let row = |id: usize| {
                ensure!(id < decoder.vocabulary(), invalid!("it has no token {id} to score"));
                decoder.head.weight.map_rows(|it| it.slice(0, id, 1))
            };
            let rows = ids.into_iter().flatten().map(row).collect::<Result<Vec<_>>>()?;
            decoder.head = Linear::exact(Parameter::concat("score.weight", &rows)?, None);
            layers![function(move |b, tokens, call| {
                let last = Pooling::Last.forward(b, decoder.hidden(b, tokens, call)?, call)?;
                let logits = b.to(decoder.scores(b, last, call)?, DType::F32)?;
                let column = |at: usize| b.narrow(logits, 1, at, at + 1);
                (1..rows.len()).try_fold(column(0)?, |yes, no| b.sub(yes, column(no)?))
            })]
        }
    };
    let longest = model.length_limit.unwrap_or(usize::MAX).min(model.trained_length);
    let input = Input::Text { longest, has_types: false };
    let towers = vec![Tower { input, layers, token_width: (task == Task::Embed).then_some(width) }];
    Ok(Encoder { towers, stored: model.stored, constants: Constants::new() })
}
