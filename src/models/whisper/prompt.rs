//! The prompt and the suppressed tokens of a checkpoint, as transformers has them without timestamps.

use std::collections::BTreeMap;

use crate::Result;
use crate::base::error::invalid;
use crate::front::checkpoint::{Checkpoint, Config};
use crate::front::languages::token as language_token;
use crate::models::settings::token_ids;
use crate::models::tasks::Rules;

type Table = BTreeMap<String, i64>;

pub(super) fn rules(checkpoint: &Checkpoint, vocabulary: usize, start: i64) -> Result<Rules> {
    let Checkpoint { generation, config, .. } = checkpoint;
    let saved = Config::new(if generation.is_empty() { config } else { generation }.clone());
    let known = |mut tokens: Vec<i64>| {
        tokens.retain(|token| (0..vocabulary as i64).contains(token));
        tokens
    };
    let languages: Table = saved.or("lang_to_id", Table::new())?;
    let no_timestamps: Option<i64> = saved.opt("no_timestamps_token_id")?;
    let mut prompt = language_and_task(&saved, &Config::new(config.clone()), &languages)?;
    prompt.extend(no_timestamps.map(|it| vec![it]).filter(|it| prompt.last() != Some(it)));
    let prompt = Vec::from_iter(prompt.into_iter().map(known).filter(|it| !it.is_empty()));

    let mut openers = Vec::from_iter(languages.into_values());
    openers.extend(prompt.first().into_iter().flatten());
    if let Some(token) = no_timestamps {
        // The token for silence comes before it, and the first timestamp after it.
        openers.push(token.saturating_sub(1));
        openers.extend((prompt == [[token]]).then(|| token + 1));
    }
    Ok(Rules {
        vocabulary,
        start,
        ends: token_ids(&[generation, config], "eos_token_id", &[])?,
        prompt,
        openers,
        suppressed: known(saved.or("suppress_tokens", Vec::new())?),
        suppressed_first: known(saved.or("begin_suppress_tokens", Vec::new())?),
    })
}

/// A saved language or task overrules the forced tokens. A language that none gives is a choice.
fn language_and_task(saved: &Config, model: &Config, languages: &Table) -> Result<Vec<Vec<i64>>> {
    let (language, task) = (saved.opt::<String>("language")?, saved.opt::<String>("task")?);
    let any_language = Vec::from_iter(languages.values().copied());
    if language.is_none() && task.is_none() {
        let forced = |it: &Config| it.opt::<Vec<(usize, Option<i64>)>>("forced_decoder_ids");
        let forced = forced(saved)?.or(forced(model)?).unwrap_or_default();
        let in_order = forced.into_iter().zip(1..).take_while(|((at, _), next)| at == next);
        let mut tokens = in_order.map(|((_, token), _)| token);
        let first = tokens.next().flatten().map_or(any_language, |token| vec![token]);
        return Ok([first].into_iter().chain(tokens.map(Vec::from_iter)).collect());
    }
    // A model for one language has no tables, and no token for either.
    let find = |table: &Table, key: &str, setting: &str, given: &str| match table.get(key) {
        None if !table.is_empty() => {
            Err(invalid!("the setting {setting:?} is {given:?}, which the model lacks"))
        }
        token => Ok(Vec::from_iter(token.copied())),
    };
    let (tasks, task) =
        (saved.or("task_to_id", Table::new())?, task.as_deref().unwrap_or("transcribe"));
    let language = language.map(|name| find(languages, &language_token(&name), "language", &name));
    Ok(vec![language.unwrap_or(Ok(any_language))?, find(&tasks, task, "task", task)?])
}
