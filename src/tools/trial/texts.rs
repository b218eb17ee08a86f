//! Makes tokens of a user's texts, with the prompts and settings of sentence-transformers.

use std::path::Path;

use serde_json::Value as Json;
use tokenizers::Encoding;

use crate::Result;
use crate::base::error::{ensure, invalid, over_limit, unsupported};
use crate::front::companions::{self, ChatTemplate, Companions};
use crate::front::vocabulary::Vocabulary;

/// The names of the prompts for what is searched with, and for what is searched.
const PROMPTS: [&[&str]; 2] = [&["query"], &["document", "passage", "corpus"]];

pub(super) struct Texts {
    pub vocabulary: Vocabulary,
    pub padding: u32,
    /// The most tokens in a call.
    limit: usize,
    /// From `config_sentence_transformers.json`.
    settings: Json,
    /// For a model that reads its texts as messages, with whether it is to open an answer.
    template: Option<(ChatTemplate, bool)>,
}

pub(super) struct Tokens {
    pub encoding: Encoding,
    pub prompt_length: usize,
    /// How many there were before the cut.
    pub whole: usize,
}

impl Texts {
    pub fn new(folder: &Path, files: &Companions, limit: usize) -> Result<Self> {
        let own: Json = companions::parsed(files, "sentence_bert_config.json")?;
        let vocabulary = Vocabulary::for_encoder(folder, files, own["do_lower_case"] == true)?;
        let mut template = None;
        if let Some(messages) = own["modality_config"].get("message") {
            ensure!(
                messages["format"] != "structured",
                unsupported!("it reads messages of several parts, which are not built")
            );
            let found = ChatTemplate::find(files)?;
            let found = found.ok_or_else(|| invalid!("it reads messages, but has no template"))?;
            let opens = own["processing_kwargs"]["chat_template"]["add_generation_prompt"] == true;
            template = Some((found, opens));
        }
        let named = companions::special_tokens(files)?;
        let padding = named.get("pad_token").and_then(|text| vocabulary.id(text)).unwrap_or(0);
        let settings = companions::parsed(files, "config_sentence_transformers.json")?;
        Ok(Self { vocabulary, padding, limit, settings, template })
    }

    /// Those for the first text and for the others. They differ only in a search, and with no `name`.
    pub fn prompts(&self, name: Option<&str>, is_search: bool) -> Result<[String; 2]> {
        let prompts = &self.settings["prompts"];
        let named = |name: &str| prompts[name].as_str();
        if let Some(name) = name {
            let names = Vec::from_iter(prompts.as_object().into_iter().flat_map(|all| all.keys()));
            let prompt = named(name)
                .ok_or_else(|| invalid!("the model has no prompt {name:?}; it has {names:?}"))?;
            return Ok([prompt; 2].map(String::from));
        }
        let default = self.settings["default_prompt_name"].as_str().and_then(named);
        let by_role = PROMPTS
            .map(|names| names.iter().filter_map(|name| named(name)).find(|it| !it.is_empty()));
        let chosen = if is_search && by_role != [None; 2] { by_role } else { [default; 2] };
        Ok(chosen.map(|prompt| prompt.unwrap_or_default().into()))
    }

    /// Of one text, or of a query and a document.
    pub fn tokens(&mut self, prompt: &str, texts: &[&str]) -> Result<Tokens> {
        if let Some((template, opens_answer)) = &self.template {
            return self.messages(template, *opens_answer, prompt, texts);
        }
        let first = prompt.to_owned() + &self.vocabulary.escape(texts[0]);
        let second = texts.get(1).map(|text| self.vocabulary.escape(text));
        let (encoding, whole) = self.vocabulary.cut(&first, second.as_deref(), self.limit)?;
        let alone = self.vocabulary.encode(prompt, true)?;
        let ends_specially = alone.last().is_some_and(|&id| self.vocabulary.is_special(id));
        let prompt_length =
            if prompt.is_empty() { 0 } else { alone.len() - usize::from(ends_specially) };
        Ok(Tokens { encoding, prompt_length, whole })
    }

    /// The texts are cut, and not what the template puts after them.
    fn messages(
        &self,
        template: &ChatTemplate,
        opens_answer: bool,
        prompt: &str,
        texts: &[&str],
    ) -> Result<Tokens> {
        let roles: &[&str] = if texts.len() == 1 { &["user"] } else { &["query", "document"] };
        let encode = |longest: usize| {
            let system = (!prompt.is_empty()).then(|| ("system", prompt.to_owned()));
            let start = |text: &&str| String::from_iter(text.chars().take(longest));
            let own = texts.iter().map(|text| self.vocabulary.escape(&start(text)));
            let messages = system.into_iter().chain(roles.iter().copied().zip(own));
            self.vocabulary.encoding(&template.render(messages, opens_answer)?, false)
        };
        let mut longest = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0);
        let mut encoding = encode(longest)?;
        let whole = encoding.len();
        while encoding.len() > self.limit {
            ensure!(longest > 1, over_limit!("{} tokens leave no room for a text", self.limit));
            longest = (longest * self.limit / encoding.len()).max(1);
            encoding = encode(longest)?;
        }
        Ok(Tokens { encoding, prompt_length: 0, whole })
    }
}
