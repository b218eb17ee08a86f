//! Hub ids, against a Hub of our own on this machine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::Ended;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Default)]
struct State {
    files: Vec<(String, String)>,
    is_gated: bool,
    /// Hangs up on every request.
    is_down: bool,
    /// Sends an error page in place of this file.
    failing: &'static str,
    requests: usize,
    sent: Vec<String>,
}

impl State {
    /// The status, further headers and the body.
    fn answer(&mut self, request: &str) -> (u16, String, String) {
        let refusal = |status, code| (status, format!("x-error-code: {code}\r\n"), String::new());
        let path = request.split(' ').nth(1).unwrap();
        if let Some(revision) = path.strip_prefix("/api/models/our/model/revision/") {
            return match revision {
                "main" | "v1" => (200, String::new(), json!({"sha": COMMIT}).to_string()),
                _ => refusal(404, "RevisionNotFound"),
            };
        }
        if path.starts_with(&format!("/api/models/our/model/tree/{COMMIT}")) {
            let entry = |(name, text): &(String, String)| json!({"type": "file", "oid": "", "path": name, "size": text.len()});
            return (
                200,
                String::new(),
                self.files.iter().map(entry).collect::<Value>().to_string(),
            );
        }
        let Some(name) = path.strip_prefix(&format!("/our/model/resolve/{COMMIT}/")) else {
            return refusal(401, "RepoNotFound");
        };
        if self.is_gated && !request.contains("Bearer ours") {
            return refusal(401, "GatedRepo");
        }
        if request.starts_with("GET") {
            if name == self.failing {
                return (403, String::new(), "an error page".into());
            }
            self.sent.push(name.into());
        }
        let at = self.files.iter().position(|(known, _)| known == name).unwrap();
        (200, format!("etag: \"{at}\"\r\nx-repo-commit: {COMMIT}\r\n"), self.files[at].1.clone())
    }

    fn serve(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        self.requests += 1;
        if !self.is_down {
            let (status, headers, body) = self.answer(&request);
            let head = format!("{headers}connection: close\r\ncontent-length: {}", body.len());
            let body = if request.starts_with("HEAD") { "" } else { &body };
            write!(stream, "HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}").ok();
        }
    }
}

/// Serves `our/model`, and has a cache of its own.
struct Hub {
    endpoint: String,
    state: Arc<Mutex<State>>,
    home: TempDir,
}

impl Hub {
    /// The index, if it is among the files, names `shards`.
    fn new(names: &[&str], shards: &[&str]) -> Self {
        let map: serde_json::Map<_, _> = shards.iter().map(|&x| (x.into(), x.into())).collect();
        let index = json!({"weight_map": map}).to_string();
        let text = |name| if name == INDEX { index.clone() } else { "{}".into() };
        let files = names.iter().map(|&name| (name.into(), text(name))).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let (listener, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| served.lock().unwrap().serve(stream));
        });
        Self { endpoint, state, home: tempfile::tempdir().unwrap() }
    }

    fn plain() -> Self {
        Self::new(&["config.json", "model.safetensors"], &[])
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn compile(&self, arguments: &[&str], settings: &[(&str, &str)]) -> Ended {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aten-mlx"));
        for (name, _) in std::env::vars_os() {
            if ["HF_", "HUGGINGFACE_"].iter().any(|x| name.to_string_lossy().starts_with(x)) {
                command.env_remove(name);
            }
        }
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        command.env("NO_PROXY", "127.0.0.1").envs(settings.iter().copied()).current_dir(&self.home);
        Ended::of(command.args(["compile", "-o", "out.pte"]).args(arguments))
    }

    /// The files are no model, so the compiler's refusal shows that it was given their folder.
    #[track_caller]
    fn reaches_the_compiler(&self, arguments: &[&str], settings: &[(&str, &str)]) {
        self.compile(arguments, settings).failed_with(1, COMMIT);
    }
}

#[test]
fn only_what_is_needed_is_fetched_and_only_once() {
    let needed = ["config.json", "tokenizer.json", INDEX, "a.safetensors", "b.safetensors"];
    let others = ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "code.py"];
    let hub = Hub::new(&[&needed[..], &others].concat(), &needed[3..]);
    hub.reaches_the_compiler(&["our/model"], &[]);
    hub.reaches_the_compiler(&["our/model", "--revision", "v1"], &[]);
    let sent = hub.state().sent.clone();
    assert_eq!(sent.len(), needed.len());
    assert_eq!(BTreeSet::from_iter(sent), needed.map(String::from).into());
    let cached = hub.home.path().join("hub/models--our--model");
    assert_eq!(fs::read_to_string(cached.join("refs/v1")).unwrap(), COMMIT);
}

#[test]
fn a_cached_model_needs_no_network() {
    let (hub, offline) = (Hub::plain(), [("HF_HUB_OFFLINE", "1")]);
    hub.compile(&["our/model"], &offline).failed_with(1, "HF_HUB_OFFLINE is set");
    assert_eq!(hub.state().requests, 0);
    hub.reaches_the_compiler(&["our/model"], &[]);
    hub.state().is_down = true;
    hub.reaches_the_compiler(&["our/model"], &[]);
    hub.reaches_the_compiler(&["our/model"], &offline);
    hub.compile(&["our/model"], &[("HF_HUB_CACHE", "empty")])
        .failed_with(1, "cannot reach the Hub");
}

#[test]
fn a_failed_download_is_not_kept() {
    let hub = Hub::plain();
    hub.state().failing = "model.safetensors";
    hub.compile(&["our/model"], &[]).failed_with(1, "came as 13 bytes of 2");
    hub.compile(&["our/model"], &[("HF_HUB_OFFLINE", "1")]).failed_with(1, "not in the cache");
    hub.state().failing = "";
    hub.reaches_the_compiler(&["our/model"], &[]);
    assert_eq!(hub.state().sent, ["config.json", "model.safetensors"]);
}

#[test]
fn a_refusal_names_the_way_out() {
    let hub = Hub::plain();
    hub.compile(&["our/other"], &[]).failed_with(1, "check the spelling");
    hub.compile(&["our/model", "--revision", "v2"], &[]).failed_with(1, "no revision \"v2\"");
    hub.state().is_gated = true;
    hub.compile(&["our/model"], &[]).failed_with(1, "is gated; accept its terms");
    hub.reaches_the_compiler(&["our/model"], &[("HF_TOKEN", "ours")]);
}

#[test]
fn unusable_weights_are_refused_before_they_are_fetched() {
    for (weights, shard, fragment) in [
        ("pytorch_model.bin", "", "pickled (pytorch_model.bin)"),
        ("model.onnx", "", "has neither model.safetensors nor"),
        (INDEX, "../a.safetensors", "outside its folder"),
        (INDEX, "/a.safetensors", "outside its folder"),
        (INDEX, "a.bin", "not a safetensors file"),
        (INDEX, "a.safetensors", "which the repository lacks"),
    ] {
        let hub = Hub::new(&["config.json", weights], &[shard]);
        hub.compile(&["our/model"], &[]).failed_with(1, fragment);
        assert!(hub.state().sent.iter().all(|name| name == INDEX));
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
    assert_eq!(hub.state().requests, 0);
}
