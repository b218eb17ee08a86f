//! The tokens that tell the decoder its language and task, as transformers chooses them.

use super::Request;
use super::search::Decode;
use super::settings::Settings;
use crate::Result;
use crate::base::error::{ensure, invalid};
use crate::front::languages;

const LANGUAGE: usize = 1;

#[derive(Default)]
pub(super) struct Opening {
    /// What goes before the start token.
    pub prompt: Vec<u32>,
    /// From the start token on.
    pub tokens: Vec<u32>,
    /// The languages to choose among, while none is chosen.
    candidates: Vec<u32>,
}

impl Opening {
    /// `id` finds a token in the tokenizer, for what the settings lack.
    pub fn new(
        start: u32,
        settings: &Settings,
        request: Request,
        id: impl Fn(&str) -> Option<u32>,
    ) -> Result<Self> {
        let no_timestamps = settings.no_timestamps(&id);
        ensure!(
            !request.is_timed || no_timestamps.is_some(),
            invalid!("the model has no timestamps, which subtitles and long recordings need")
        );
        let (language, task) = choices(settings, request, no_timestamps)?;
        let is_chosen = language.is_some() || task.is_some();
        let mut places = vec![Some(start)];
        if !is_chosen {
            places.extend(forced(settings)?);
        }
        places.resize(places.len().max(LANGUAGE + 1), None);
        if let Some(name) = language {
            places[LANGUAGE] = Some(language_token(settings, name, &id)?);
        } else if is_chosen && settings.lang_to_id.is_none() {
            // There is nothing to detect it with.
            places[LANGUAGE] = forced(settings)?.first().copied().flatten();
        }
        let task_token = |name: &str| match (&settings.task_to_id, &settings.lang_to_id) {
            (Some(tasks), _) => tasks.get(name).copied(),
            (None, Some(_)) if task.is_none() => None,
            (None, _) => id(&format!("<|{name}|>")),
        };
        if let Some(name) = task {
            let token = task_token(name).ok_or_else(|| invalid!("the model has no task {name:?}"));
            places.push(Some(token?));
        } else if is_chosen {
            places.push(task_token("transcribe"));
        }
        let table = settings.lang_to_id.iter().filter(|_| places[LANGUAGE].is_none());
        let candidates = table.flat_map(|table| table.values().copied()).collect();
        let mut tokens = Vec::from_iter(places.into_iter().flatten());
        let had_mark = tokens[1..].last().is_some_and(|&last| Some(last) == no_timestamps);
        tokens.truncate(tokens.len() - usize::from(had_mark));
        if !request.is_timed && (had_mark || is_chosen || settings.no_timestamps_token_id.is_some())
        {
            tokens.extend(no_timestamps);
        }
        Ok(Self { prompt: Vec::new(), tokens, candidates })
    }

    /// The first window decides for all.
    pub fn detect_language(&mut self, decode: &mut impl Decode) -> Result<()> {
        if !self.candidates.is_empty() {
            let logits = decode(&self.tokens[..LANGUAGE], 0)?;
            let logit = |id: &u32| logits.get(*id as usize).copied().unwrap_or(f64::MIN);
            let likeliest = self.candidates.drain(..).max_by(|a, b| logit(a).total_cmp(&logit(b)));
            self.tokens.splice(LANGUAGE..LANGUAGE, likeliest);
        }
        Ok(())
    }
}

/// The language and the task: the user's, or else the checkpoint's.
fn choices<'a>(
    settings: &'a Settings,
    request: Request<'a>,
    no_timestamps: Option<u32>,
) -> Result<(Option<&'a str>, Option<&'a str>)> {
    let saved = (settings.language.as_deref(), settings.task.as_deref());
    // Before there was a setting for it, such a model left no place for a language.
    let first_forced = settings.forced_decoder_ids.iter().flatten().next().and_then(|it| it.1);
    let has_no_place = first_forced.is_some() && first_forced == no_timestamps;
    if settings.is_multilingual.unwrap_or(!has_no_place) {
        let task = request.translate.then_some("translate");
        return Ok((request.language.or(saved.0), task.or(saved.1)));
    }
    ensure!(!request.translate, invalid!("the model knows only English, so it cannot translate"));
    if let Some(name) = request.language.filter(|name| languages::token(name) != "<|en|>") {
        return Err(invalid!("the model has no language {name:?}; it knows only English"));
    }
    Ok(if settings.lang_to_id.is_some() { saved } else { (None, None) })
}

fn language_token(
    settings: &Settings,
    name: &str,
    id: impl Fn(&str) -> Option<u32>,
) -> Result<u32> {
    let token = languages::token(name);
    let found = match &settings.lang_to_id {
        Some(table) => table.get(&token).copied(),
        None => id(&token).filter(|_| languages::is_known(&token)),
    };
    found.ok_or_else(|| invalid!("the model has no language {name:?}"))
}

/// Transformers ignores a list that does not begin right after the start token.
fn forced(settings: &Settings) -> Result<Vec<Option<u32>>> {
    let list @ [(1, _), ..] = settings.forced_decoder_ids.as_deref().unwrap_or_default() else {
        return Ok(Vec::new());
    };
    ensure!(
        list.iter().map(|entry| entry.0).eq(1..=list.len()),
        invalid!("the checkpoint's forced_decoder_ids skip a place")
    );
    Ok(list.iter().map(|entry| entry.1).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const TOKENS: [&str; 7] =
        ["start", "en", "de", "fr", "translate", "transcribe", "notimestamps"];

    /// The opening in words, or the error, for a model that hears French.
    fn opening(saved: &Value, request: Request) -> String {
        let id = |token: &str| (0..7).find(|&id| token == format!("<|{}|>", TOKENS[id as usize]));
        let settings = serde_json::from_value(saved.clone()).unwrap();
        let mut opening = match Opening::new(0, &settings, request, id) {
            Ok(opening) => opening,
            Err(error) => return error.to_string(),
        };
        for logits in [[9.0, 0.0, 0.0, 1.0], [9.0, 1.0, 0.0, 0.0]] {
            opening.detect_language(&mut |_: &[u32], _| Ok(logits.into())).unwrap();
        }
        Vec::from_iter(opening.tokens[1..].iter().map(|&id| TOKENS[id as usize])).join(" ")
    }

    fn with_tables(mut saved: Value) -> Value {
        saved["lang_to_id"] = json!({"<|en|>": 1, "<|de|>": 2, "<|fr|>": 3});
        saved["task_to_id"] = json!({"translate": 4, "transcribe": 5});
        saved["no_timestamps_token_id"] = 6.into();
        saved
    }

    #[test]
    fn what_a_checkpoint_saved_is_followed() {
        let cases = [
            (json!({}), "fr notimestamps"),
            (json!({"forced_decoder_ids": [[1, null], [2, 5]]}), "fr transcribe notimestamps"),
            (json!({"forced_decoder_ids": [[1, 2], [2, 4], [3, 6]]}), "de translate notimestamps"),
            (json!({"language": "German"}), "de transcribe notimestamps"),
            (json!({"language": "<|en|>", "task": "translate"}), "en translate notimestamps"),
            (
                json!({"task": "translate", "forced_decoder_ids": [[1, 2]]}),
                "fr translate notimestamps",
            ),
            (json!({"language": "klingon"}), "the model has no language \"klingon\""),
            (json!({"task": "sing"}), "the model has no task \"sing\""),
            (
                json!({"forced_decoder_ids": [[1, 2], [3, 6]]}),
                "the checkpoint's forced_decoder_ids skip a place",
            ),
        ];
        for (saved, expected) in cases {
            assert_eq!(opening(&with_tables(saved), Request::default()), expected);
        }
    }

    #[test]
    fn the_user_overrules_it_with_or_without_tables() {
        let plain = Request::default();
        let english = Request { language: Some("en"), ..plain };
        let translated = Request { translate: true, is_timed: true, ..plain };
        let tuned = with_tables(json!({"language": "german", "task": "transcribe"}));
        for saved in [tuned, json!({"forced_decoder_ids": [[1, 2], [2, 5], [3, 6]]})] {
            assert_eq!(opening(&saved, plain), "de transcribe notimestamps");
            assert_eq!(opening(&saved, Request { is_timed: true, ..plain }), "de transcribe");
            assert_eq!(opening(&saved, english), "en transcribe notimestamps");
            assert_eq!(opening(&saved, translated), "de translate");
            let mark = Request { language: Some("translate"), ..plain };
            assert!(opening(&saved, mark).contains("no language"));
        }
    }

    #[test]
    fn an_english_model_is_told_no_language() {
        let plain = Request::default();
        let stated = json!({"is_multilingual": false, "no_timestamps_token_id": 6});
        for saved in [stated, json!({"forced_decoder_ids": [[1, 6]]})] {
            assert_eq!(opening(&saved, Request { language: Some("en"), ..plain }), "notimestamps");
            assert_eq!(opening(&saved, Request { is_timed: true, ..plain }), "");
            for request in
                [Request { language: Some("de"), ..plain }, Request { translate: true, ..plain }]
            {
                assert!(opening(&saved, request).contains("only English"));
            }
        }
    }
}
