//! Hub ids: which files are fetched, where they go, and what the environment sets.

mod faults;
mod mock;

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use self::mock::{COMMIT, Hub, INDEX, WEIGHTS, etag};

const MODEL: &[&str] = &["our/model"];

#[test]
fn only_what_is_needed_is_fetched_and_only_once() {
    let needed = ["config.json", "tokenizer.json", INDEX, "a.safetensors", "b.safetensors"];
    let others = ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "code.py"];
    let hub = Hub::new(&[&needed[..], &others].concat(), &needed[3..]);
    hub.reaches_the_compiler(MODEL, &[]);
    hub.reaches_the_compiler(&["our/model", "--revision", "v1"], &[]);
    let sent = hub.state().sent.clone();
    assert_eq!(sent.len(), needed.len());
    assert_eq!(BTreeSet::from_iter(sent), needed.map(String::from).into());
}

#[test]
fn an_embedders_modules_are_fetched_with_it() {
    let needed = "config.json modules.json model.safetensors vocab.txt sentence_bert_config.json \
        processor_config.json 1_Pooling/config.json 2_Dense/config.json 2_Dense/model.safetensors";
    let needed = Vec::from_iter(needed.split(' '));
    let hub =
        Hub::new(&[&needed[..], &["2_Dense/pytorch_model.bin", "onnx/config.json"]].concat(), &[]);
    let modules = ["", "1_Pooling", "2_Dense", "3_Normalize"];
    hub.state().set("modules.json", json!(modules.map(|path| json!({"path": path, "type": ""}))));
    hub.reaches_the_compiler(MODEL, &[]);
    assert_eq!(
        BTreeSet::from_iter(hub.state().sent.iter().map(String::as_str)),
        BTreeSet::from_iter(needed)
    );
    assert!(hub.cached(&format!("snapshots/{COMMIT}/2_Dense/{WEIGHTS}")).is_file());
}

#[test]
fn a_cached_model_needs_no_network() {
    let (hub, offline) = (Hub::plain(), [("HF_HUB_OFFLINE", "1")]);
    hub.compile(MODEL, &offline).failed_with(1, "HF_HUB_OFFLINE is set");
    assert_eq!(hub.state().requests.len(), 0);
    hub.reaches_the_compiler(MODEL, &[]);
    hub.state().is_down = true;
    hub.reaches_the_compiler(MODEL, &[]);
    hub.reaches_the_compiler(MODEL, &offline);
    hub.compile(MODEL, &[("HF_HUB_CACHE", "empty")]).failed_with(1, "cannot reach the Hub");
}

#[test]
fn a_refusal_names_the_way_out() {
    let hub = Hub::plain();
    hub.compile(&["our/other"], &[]).failed_with(1, "check the spelling");
    hub.compile(&["our/model", "--revision", "v2"], &[])
        .failed_with(1, "at \"v2\": there is no such revision");
    hub.state().is_gated = true;
    hub.compile(MODEL, &[]).failed_with(1, "is gated; accept its terms");
    hub.reaches_the_compiler(MODEL, &[("HF_TOKEN", "ours")]);
}

#[test]
fn unusable_weights_are_refused_before_they_are_fetched() {
    for (weights, shard, fragment) in [
        ("model.onnx", "", "has none of model.safetensors"),
        (INDEX, "../a.safetensors", "outside its folder"),
        (INDEX, "/a.safetensors", "outside its folder"),
        (INDEX, "a.bin", "not a file of its kind"),
        (INDEX, "a.safetensors", "which is missing"),
    ] {
        let hub = Hub::new(&["config.json", weights], &[shard]);
        hub.compile(MODEL, &[]).failed_with(1, fragment);
        assert!(hub.state().sent.iter().all(|name| name.ends_with(".json")));
    }
}

#[test]
fn a_path_is_not_taken_for_an_id() {
    let hub = Hub::plain();
    fs::create_dir_all(hub.home.path().join("our/model")).unwrap();
    for path in ["our/model", "our/model.pt2", "./model", "our/other/", "a/b/c"] {
        hub.compile(&[path], &[]).failed_with(1, path);
    }
    hub.compile(&["our/model", "--revision", "v1"], &[]).failed_with(1, "is for a Hub id");
    assert_eq!(hub.state().requests.len(), 0);
}

#[cfg(unix)]
#[test]
fn the_cache_is_laid_out_as_hugging_faces_tools_do() {
    let hub = Hub::new(&["config.json", INDEX, "in/a b.safetensors"], &["in/a b.safetensors"]);
    for revision in ["main", "refs/pr/1"] {
        hub.reaches_the_compiler(&["our/model", "--revision", revision], &[]);
        assert_eq!(fs::read_to_string(hub.cached("refs").join(revision)).unwrap(), COMMIT);
    }
    hub.reaches_the_compiler(&["our/model", "--revision", COMMIT], &[]);
    hub.reaches_the_compiler(&["our/model", "--revision", COMMIT], &[("HF_HUB_OFFLINE", "1")]);
    assert_eq!(fs::read_dir(hub.cached("refs")).unwrap().count(), 2);
    for (name, text) in &hub.state().files {
        let pointer = hub.cached("snapshots").join(COMMIT).join(name);
        let up = if name.contains('/') { "../../.." } else { "../.." };
        let blob = format!("{up}/blobs/{}", etag(name, text));
        assert_eq!(pointer.read_link().unwrap().to_str().unwrap(), blob);
        assert_eq!(fs::read_to_string(pointer).unwrap(), *text);
    }
    hub.compile(&["our/model", "--revision", "../x"], &[]).failed_with(1, "no branch, tag or");
}

#[test]
fn the_weights_are_those_that_a_folder_would_give() {
    let fetched = |hub: &Hub| {
        hub.reaches_the_compiler(MODEL, &[]);
        hub.reaches_the_compiler(MODEL, &[("HF_HUB_OFFLINE", "1")]);
        Vec::from_iter(hub.state().sent.iter().filter(|name| !name.ends_with("n")).cloned())
    };
    let series = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let names = [&["config.json", INDEX, "vocab.json", "merges.txt"], &series[..]].concat();
    let hub = Hub::new(&names, &["model-00001-of-00001.safetensors"]);
    assert_eq!(fetched(&hub), names[3..]);
    assert!(hub.state().sent.contains(&"vocab.json".into()));
    for named in ["other.safetensors", "other.safetensors.index.json"] {
        let names = [WEIGHTS, "other.safetensors", "other.safetensors.index.json"];
        let hub = Hub::new(&names, &["other.safetensors"]);
        hub.state().set("config.json", json!({"transformers_weights": named}));
        assert_eq!(fetched(&hub), ["other.safetensors"]);
    }
    let hub = Hub::new(&["config.json", INDEX, WEIGHTS, series[0]], &series[..1]);
    hub.compile(MODEL, &[]).failed_with(1, "it has both");
}

#[test]
fn adapters_and_pickles_are_fetched() {
    let (settings, adapter) = ("adapter_config.json", "adapter_model.safetensors");
    for (needed, other) in [
        (&["config.json", WEIGHTS, settings, adapter][..], "adapter_model.bin"),
        (&[settings, adapter], "training_args.bin"),
        (&["config.json", "pytorch_model.bin"], "optimizer.pt"),
    ] {
        let hub = Hub::new(&[needed, &[other]].concat(), &[]);
        hub.compile(MODEL, &[]);
        let sent = BTreeSet::from_iter(hub.state().sent.clone());
        assert_eq!(sent, needed.iter().map(|name| name.to_string()).collect());
    }
}

#[test]
fn a_tag_fetches_one_gguf_file() {
    let hub = Hub::new(&["m-Q4_0.gguf", "m-Q8_0.gguf"], &[]);
    hub.compile(MODEL, &[]).failed_with(1, "choose one");
    hub.reaches_the_compiler(&["our/model:Q8_0"], &[]);
    hub.reaches_the_compiler(&["our/model:Q8_0"], &[("HF_HUB_OFFLINE", "1")]);
    assert_eq!(hub.state().sent, ["m-Q8_0.gguf"]);
}

#[cfg(unix)]
#[test]
fn a_tilde_and_variables_are_expanded() {
    let hub = Hub::plain();
    let home = hub.home.path().join("me");
    for (name, value, cache) in [
        ("HF_HOME", "~/a", "a/hub"),
        ("HF_HOME", "$HOME/b", "b/hub"),
        ("HF_HUB_CACHE", "~/c", "c"),
        ("HF_HOME", "", "d/huggingface/hub"),
    ] {
        let settings = [("HOME", home.to_str().unwrap()), ("XDG_CACHE_HOME", "~/d"), (name, value)];
        hub.reaches_the_compiler(MODEL, &settings);
        assert!(home.join(cache).join("models--our--model/refs/main").is_file(), "{value}");
    }
}

#[test]
fn the_stored_token_is_sent_unless_that_is_turned_off() {
    let hub = Hub::plain();
    hub.state().is_gated = true;
    fs::write(hub.home.path().join("token"), "ours\r\n").unwrap();
    hub.compile(MODEL, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).failed_with(1, "is gated");
    hub.reaches_the_compiler(MODEL, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0"), ("HF_TOKEN", "")]);
}

#[test]
fn a_redirect_is_followed_without_the_token_and_without_xet() {
    let (hub, store) = (Hub::plain(), Hub::plain());
    hub.state().store = Some(store.endpoint.clone());
    hub.reaches_the_compiler(MODEL, &[("HF_TOKEN", "ours"), ("HF_HUB_DISABLE_XET", "1")]);
    assert!(
        hub.state().requests.iter().all(|it| it.contains("Bearer ours") && !it.contains("xet"))
    );
    assert_eq!(store.state().sent, [WEIGHTS]);
    assert!(!store.state().requests[0].contains("Bearer"));
}

#[test]
fn the_proxy_of_the_scheme_is_used_unless_the_host_is_excepted() {
    let (hub, proxy, other) = (Hub::plain(), Hub::plain(), Hub::plain());
    let mut settings = vec![("http_proxy", &*proxy.endpoint)];
    settings.extend(["HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &*other.endpoint)));
    let counts = || [&hub, &proxy, &other].map(|it| it.state().requests.len());
    hub.reaches_the_compiler(MODEL, &settings);
    assert_eq!(counts(), [0, 4, 0]);
    settings.push(("NO_PROXY", "localhost, 127.0.0.0/8"));
    hub.reaches_the_compiler(MODEL, &settings);
    assert_eq!(counts(), [2, 4, 0]);
}
