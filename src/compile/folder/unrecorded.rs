//! Tells this crate's files by their contents, where no record lists them.

use std::fs;
use std::path::Path;

use super::{PROGRAM, holds_checkpoint, names_in};
use crate::front::companions::{self, json};
use crate::serialize::{PRODUCER, PteFile};
use crate::wire::program::Program;

/// What version 0.1.0, which kept no record, wrote for a GGUF file.
const FROM_GGUF: [&str; 3] = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];
/// It copied no files of encoders, which are the last names.
const RELEASED_NAMES: usize = 13;
const PAIR: [&str; 2] = ["vocab.json", "merges.txt"];
const VOCABULARIES: [&str; 4] = ["tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json"];

/// The names that are ours in `folder`, if it has them.
pub(super) fn ours(folder: &Path) -> Vec<&'static str> {
    let path = folder.join(PROGRAM);
    // Opening a pipe would block.
    let Some(file) = path.is_file().then(|| PteFile::open(path).ok()).flatten() else {
        return Vec::new();
    };
    match file.program() {
        // It was saved as a file, so what lies beside it is the user's.
        program if names_its_producer(program) => vec![PROGRAM],
        program if is_released_model(program) => {
            let mut names = [&[PROGRAM], released_companions(folder)].concat();
            // Half of the pair is no tokenizer's.
            if !PAIR.iter().all(|name| folder.join(name).exists()) {
                names.retain(|name| !PAIR.contains(name));
            }
            names
        }
        _ => Vec::new(),
    }
}

fn names_its_producer(program: &Program) -> bool {
    let delegates = program.execution_plan.iter().flat_map(|plan| &plan.delegates);
    let mut specs = delegates.flat_map(|delegate| &delegate.compile_specs);
    specs.any(|spec| spec.key.as_deref() == Some(PRODUCER.0) && spec.value == PRODUCER.1)
}

/// ExecuTorch's own exporter leaves the signature of a constant method's inputs empty.
fn is_released_model(program: &Program) -> bool {
    let plan =
        program.execution_plan.iter().find(|it| it.name.as_deref() == Some("get_vocab_size"));
    let inputs = plan.and_then(|plan| plan.container_meta_type.as_ref()?.encoded_inp_str.as_ref());
    inputs.is_some_and(|inputs| !inputs.is_empty())
}

/// A folder of version 0.1.0 has one of two shapes.
fn released_companions(folder: &Path) -> &'static [&'static str] {
    let read = |name| {
        let path = folder.join(name);
        path.is_file().then(|| fs::read(path).ok()).flatten()
    };
    let is_weights = |name: String| {
        name.ends_with(".gguf")
            || name.ends_with(".safetensors") && !name.ends_with("io.safetensors")
    };
    let config = read("config.json").map(|text| json::standard(&text));
    let config = config.and_then(|text| serde_json::from_slice::<serde_json::Value>(&text).ok());
    let is_copied = config.is_some_and(|config| config["model_type"].is_string())
        && VOCABULARIES.iter().any(|name| folder.join(name).exists())
        && !names_in(folder).any(is_weights);
    // transformers indents it, and puts another key first.
    let is_converted = read("tokenizer_config.json").is_some_and(|text| {
        text.starts_with(br#"{"bos_token":"#) && text.ends_with(br#":"PreTrainedTokenizerFast"}"#)
    });
    match () {
        () if holds_checkpoint(folder) => &[],
        () if is_converted => &FROM_GGUF,
        () if is_copied => &companions::NAMES[..RELEASED_NAMES],
        () => &[],
    }
}
