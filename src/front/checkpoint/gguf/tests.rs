use std::fs;

use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The number of a value's type, and its bytes.
fn encoded(value: &Json) -> (u32, Vec<u8>) {
    match value {
        Json::Bool(truth) => (7, vec![u8::from(*truth)]),
        Json::String(string) => (8, text(string)),
        Json::Array(items) => {
            let kind = items.first().map_or(0, |first| encoded(first).0);
            let head = [&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes()].concat();
            (9, head.into_iter().chain(items.iter().flat_map(|item| encoded(item).1)).collect())
        }
        _ if value.is_f64() => (12, value.as_f64().unwrap().to_le_bytes().into()),
        _ => (11, value.as_i64().unwrap().to_le_bytes().into()),
    }
}

/// Each tensor is a name, a type, a number of weights and its bytes.
fn written(metadata: &Json, tensors: &[(&str, u32, u64, Vec<u8>)]) -> Vec<u8> {
    let (metadata, mut data) = (metadata.as_object().unwrap(), Vec::new());
    let mut file = b"GGUF\x03\0\0\0".to_vec();
    file.extend(
        [tensors.len(), metadata.len()].iter().flat_map(|&count| (count as u64).to_le_bytes()),
    );
    for (key, value) in metadata {
        let (kind, bytes) = encoded(value);
        file.extend([text(key), kind.to_le_bytes().into(), bytes].concat());
    }
    for (name, kind, count, bytes) in tensors {
        let offset = (data.len() as u64).to_le_bytes();
        file.extend(
            [
                &text(name)[..],
                &1u32.to_le_bytes(),
                &count.to_le_bytes(),
                &kind.to_le_bytes(),
                &offset,
            ]
            .concat(),
        );
        data.extend(bytes);
    }
    file.resize(file.len().next_multiple_of(32), 0);
    [file, data].concat()
}

fn opened(bytes: &[u8]) -> Result<GgufFile> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    GgufFile::open(file.path())
}

fn any_value() -> impl Strategy<Value = Json> {
    prop_oneof![
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        (-1e9..1e9).prop_map(Json::from),
        ".*".prop_map(Json::from),
        prop::collection::vec(".*", 0..4).prop_map(Json::from),
        prop::collection::vec(any::<i64>(), 0..4).prop_map(Json::from),
    ]
}

proptest! {
    #[test]
    fn a_file_reads_back_whole_and_no_cut_of_it_reads(
        metadata in prop::collection::btree_map(".{0,8}", any_value(), 0..5),
        blocks in prop::collection::vec(any::<[u8; 18]>(), 1..5),
        cut in 0.0..1.0,
    ) {
        let (metadata, data) = (json!(metadata), blocks.concat());
        let bytes = written(&metadata, &[("w", 2, 32 * blocks.len() as u64, data.clone())]);
        let file = opened(&bytes).unwrap();
        prop_assert_eq!(json!(file.metadata), metadata);
        prop_assert_eq!(file.tensors["w"].data.read().unwrap().into_bytes(), data);
        prop_assert!(opened(&bytes[..(cut * bytes.len() as f64) as usize]).is_err());
    }
}

#[test]
fn types_and_claims_past_the_limits_are_refused() {
    let refusal = |bytes: Vec<u8>| opened(&bytes).err().unwrap().to_string();
    assert!(
        refusal(written(&json!({}), &[("w", 16, 256, vec![0; 66])]))
            .contains("IQ2_XXS is not read")
    );
    assert!(refusal(written(&json!({}), &[("w", 0, u64::MAX, vec![])])).contains("truncated"));
    assert!(
        refusal(written(&json!({}), &[("w", 2, 33, vec![0; 36])])).contains("not whole blocks")
    );
    assert!(refusal(written(&json!({"general.alignment": 0}), &[])).contains("alignment"));
    assert!(refusal([&b"GGUF\x03\0\0\0"[..], &[0xff; 16]].concat()).contains("claims over"));
}

#[test]
fn any_part_of_a_split_file_brings_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [1, 2].map(|index| folder.path().join(format!("m-0000{index}-of-00002.gguf")));
    for (path, name) in paths.iter().zip(["a", "b"]) {
        fs::write(path, written(&json!({"split.count": 2}), &[(name, 0, 1, vec![0; 4])])).unwrap();
    }
    assert_eq!(
        Vec::from_iter(open_all(&parts(&paths[1])).unwrap().tensors.into_keys()),
        ["a", "b"]
    );
    let alone = folder.path().join("m.gguf");
    fs::rename(&paths[1], &alone).unwrap();
    let refusal = |path| open_all(&parts(path)).err().unwrap().to_string();
    assert!(
        refusal(&paths[0]).contains("m-00002-of-00002.gguf")
            && refusal(&alone).contains("one of 2 parts")
    );
}

#[test]
fn one_note_gives_what_requantising_adds() {
    let block = [&[0, 0x20][..], &Vec::from_iter((0..16).map(|at| at * 17))].concat();
    let file = opened(&written(&json!({}), &[("w", 20, 64, block.repeat(2))])).unwrap();
    let note = requantizing_note(&file.tensors).unwrap().unwrap();
    assert!(
        note.contains("IQ4_NL becomes 6w:32")
            && note.contains("% RMS error")
            && note.contains("20 B"),
        "{note}"
    );
}

#[cfg(feature = "generate")]
#[test]
fn both_kinds_of_vocabulary_become_tokenizers() {
    let ids = |settings: Json, text| {
        let keys = settings.as_object().unwrap().iter();
        let metadata =
            keys.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value.clone())).collect();
        let files = tokenizer::files(&metadata)?;
        crate::front::vocabulary::Vocabulary::in_folder("".as_ref(), &files)?.encode(text, true)
    };
    let mut bytes = json!({"model": "gpt2", "pre": "qwen2", "merges": ["a b", "Ġ ab", "1 1"],
        "tokens": ["<e>", "a", "b", "Ġ", "1", "ab", "Ġab", "11"], "token_type": [3]});
    assert_eq!(ids(bytes.clone(), "ab ab11<e>").unwrap(), [5, 6, 4, 4, 0]);
    (bytes["pre"], bytes["bos_token_id"]) = ("llama-bpe".into(), 0.into());
    assert_eq!(ids(bytes.clone(), "ab11").unwrap(), [0, 5, 7]);
    bytes["pre"] = "other".into();
    assert!(ids(bytes, "").unwrap_err().to_string().contains("\"other\" is not built"));

    let pieces = json!({"model": "llama", "bos_token_id": 0, "token_type": [3, 6],
        "tokens": ["<s>", "<0x21>", "▁", "a", "b", "▁a", "ab"], "scores": [0, 0, 0, 0, 0, -2, -1]});
    assert_eq!(ids(pieces, "ab a!").unwrap(), [0, 2, 6, 5, 1]);
}

#[cfg(feature = "generate")]
fn chat_model(name: &str) -> Settings {
    let metadata = json!({"general.name": name, "tokenizer.ggml.model": "llama",
        "tokenizer.chat_template": "{% for m in messages %}{{ m.content }}<over>{% endfor %}",
        "tokenizer.ggml.tokens": ["<s>", "</s>", "<over>", "\u{2581}", "\n", "a"],
        "tokenizer.ggml.token_type": [3, 4, 3], "tokenizer.ggml.scores": [0, 0, 0, 0, 0, 0],
        "tokenizer.ggml.bos_token_id": 0, "tokenizer.ggml.eos_token_id": 1});
    serde_json::from_value(metadata).unwrap()
}

#[cfg(feature = "generate")]
#[test]
fn a_folder_gets_the_settings_that_hosts_read() {
    let metadata = chat_model("Llama");
    let files = tokenizer::files(&metadata).unwrap();
    let file = |name| -> Json {
        serde_json::from_slice(crate::front::companions::find(&files, name).unwrap()).unwrap()
    };
    assert_eq!(file("generation_config.json"), json!({"bos_token_id": 0, "eos_token_id": [1, 2]}));
    assert_eq!(file("tokenizer_config.json")["chat_template"], metadata["tokenizer.chat_template"]);
    assert_eq!(file("tokenizer.json").get("pre_tokenizer"), Some(&Json::Null));
}

#[cfg(feature = "generate")]
#[test]
fn only_phi3s_tokens_swallow_white_space() {
    let ids = |name| {
        let files = tokenizer::files(&chat_model(name)).unwrap();
        let vocabulary =
            crate::front::vocabulary::Vocabulary::in_folder("".as_ref(), &files).unwrap();
        vocabulary.encode("<s>\n<over>\na</s>\n", false).unwrap()
    };
    assert_eq!(ids("Phi-3-mini"), [0, 3, 4, 2, 3, 5, 1]);
    assert_eq!(ids("Llama"), [0, 3, 4, 2, 3, 4, 5, 1, 3, 4]);
}
