//! A Hub of our own on this machine.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::Ended;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const INDEX: &str = "model.safetensors.index.json";
pub const WEIGHTS: &str = "model.safetensors";
/// How many files a page of the list has.
const PAGE: usize = 4;

/// What goes wrong with a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Status(u16),
    /// It has the right length and other bytes.
    Damaged,
    /// No byte past the first half ever comes.
    CutOff,
    /// Each connection breaks after so many bytes.
    Breaks(usize),
    /// The first half comes, and then nothing.
    Stalls,
}

#[derive(Default)]
pub struct State {
    pub commit: &'static str,
    pub files: Vec<(String, String)>,
    pub is_gated: bool,
    /// Hangs up on every request.
    pub is_down: bool,
    /// Takes requests, and never answers.
    pub is_silent: bool,
    /// The answer to every request.
    pub status: Option<u16>,
    pub fault: Option<(&'static str, Fault)>,
    pub ignores_ranges: bool,
    /// Where requests for weights are sent on to.
    pub store: Option<String>,
    pub requests: Vec<String>,
    pub sent: Vec<String>,
}

#[derive(Default)]
struct Answer {
    status: u16,
    headers: String,
    body: String,
    /// How much of the body is sent, if not all.
    len: Option<usize>,
    stalls: bool,
}

fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

/// A large file goes by its SHA-256, and another by Git's name for it.
pub fn etag(name: &str, text: &str) -> String {
    let hash = match is_large(name) {
        true => digest(&SHA256, text.as_bytes()),
        false => {
            digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("blob {}\0{text}", text.len()).as_bytes())
        }
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn answer(status: u16, headers: impl ToString, body: impl ToString) -> Answer {
    Answer { status, headers: headers.to_string(), body: body.to_string(), ..Answer::default() }
}

fn refusal(status: u16, code: &str) -> Answer {
    answer(status, format!("x-error-code: {code}\r\n"), "an error page")
}

impl State {
    pub fn set(&mut self, name: &str, text: impl ToString) {
        self.files.retain(|(known, _)| known != name);
        self.files.push((name.into(), text.to_string()));
    }

    fn answer(&mut self, request: &str) -> Answer {
        // A proxy is given the whole URL.
        let path = request.split(' ').nth(1).unwrap().trim_start_matches("http://");
        let (path, commit) = (&path[path.find('/').unwrap()..], self.commit);
        if let Some(status) = self.status {
            return refusal(status, "Other");
        }
        if let Some(revision) = path.strip_prefix("/api/models/our/model/revision/") {
            return match ["main", "v1", "refs%2Fpr%2F1", commit].contains(&revision) {
                true => answer(200, "", json!({"sha": commit})),
                false => refusal(404, "RevisionNotFound"),
            };
        }
        let tree = format!("/api/models/our/model/tree/{commit}?recursive=true");
        if let Some(cursor) = path.strip_prefix(&tree) {
            let start = cursor.trim_start_matches("&cursor=").parse().unwrap_or(0);
            let link = format!("link: <{tree}&cursor={}>; rel=\"next\"\r\n", start + PAGE);
            let page = self.files.iter().skip(start).take(PAGE).map(|file| self.entry(file));
            let link = if start + PAGE < self.files.len() { &link } else { "" };
            return answer(200, link, page.collect::<Value>());
        }
        match path.strip_prefix(&format!("/our/model/resolve/{commit}/")) {
            None => refusal(401, "RepoNotFound"),
            Some(_) if self.is_gated && !request.contains("Bearer ours") => {
                refusal(401, "GatedRepo")
            }
            Some(name) => match self.store.as_ref().filter(|_| is_large(name)) {
                Some(store) => answer(302, format!("location: {store}{path}\r\n"), ""),
                None => self.file(&name.replace("%20", " "), request),
            },
        }
    }

    fn entry(&self, (name, text): &(String, String)) -> Value {
        let mut entry =
            json!({"type": "file", "oid": etag("", text), "path": name, "size": text.len()});
        if is_large(name) {
            let oid = if self.is_gated { "*".repeat(64) } else { etag(name, text) };
            entry["lfs"] = json!({"oid": oid});
        }
        entry
    }

    fn file(&mut self, name: &str, request: &str) -> Answer {
        let text = &self.files.iter().find(|(known, _)| known == name).unwrap().1;
        let range = request.lines().find_map(|line| line.strip_prefix("range: bytes="));
        let range = range.filter(|_| !self.ignores_ranges);
        let start = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let headers = format!("etag: \"{}\"\r\n", etag(name, text));
        let whole = answer(if start == 0 { 200 } else { 206 }, headers, &text[start..]);
        let half = Some((text.len() / 2).saturating_sub(start));
        match self.fault.filter(|(faulty, _)| *faulty == name).map(|(_, fault)| fault) {
            Some(Fault::Status(status)) => refusal(status, "Other"),
            Some(Fault::Damaged) => Answer { body: "?".repeat(whole.body.len()), ..whole },
            Some(Fault::CutOff) => Answer { len: half, ..whole },
            Some(Fault::Breaks(len)) => {
                self.fault = self.fault.filter(|_| !self.ignores_ranges);
                Answer { len: Some(len.min(whole.body.len())), ..whole }
            }
            Some(Fault::Stalls) => Answer { len: half, stalls: true, ..whole },
            None => {
                self.sent.extend(request.starts_with("GET").then(|| name.into()));
                whole
            }
        }
    }
}

fn serve(state: &Mutex<State>, mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let mut stalls = state.is_silent;
    if !state.is_down && !stalls {
        let answer = state.answer(&request);
        let Answer { status, headers, body, len, .. } = &answer;
        let head = format!("{headers}connection: close\r\ncontent-length: {}", body.len());
        let len = if request.starts_with("HEAD") { 0 } else { len.unwrap_or(body.len()) };
        write!(stream, "HTTP/1.1 {status} \r\n{head}\r\n\r\n{}", &body[..len]).ok();
        stalls = answer.stalls;
    }
    drop(state);
    if stalls {
        stream.read_to_end(&mut Vec::new()).ok();
    }
}

/// Serves `our/model`, and has a cache of its own.
pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
    pub home: TempDir,
}

impl Hub {
    /// The index, if it is among the files, names `shards`.
    pub fn new(names: &[&str], shards: &[&str]) -> Self {
        let map: serde_json::Map<_, _> = shards.iter().map(|&x| (x.into(), x.into())).collect();
        let text = |name: &str| match name.ends_with(".index.json") {
            true => json!({"weight_map": map}).to_string(),
            false => json!({"name": name}).to_string(),
        };
        let files = names.iter().map(|&name| (name.into(), text(name))).collect();
        let state = Arc::new(Mutex::new(State { commit: COMMIT, files, ..State::default() }));
        let (listener, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = served.clone();
                thread::spawn(move || serve(&state, stream));
            }
        });
        Self { endpoint, state, home: tempfile::tempdir().unwrap() }
    }

    pub fn plain() -> Self {
        Self::new(&["config.json", WEIGHTS], &[])
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--our--model").join(path)
    }

    /// Keeps a process from the settings, the token and the cache of whoever runs the tests.
    pub fn confine(&self, command: &mut Command) {
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy().to_uppercase();
            let is_hubs = ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|x| text.starts_with(x));
            if is_hubs || text.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        command.current_dir(&self.home);
    }

    pub fn command(&self, arguments: &[&str], settings: &[(&str, &str)]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aten-mlx"));
        self.confine(&mut command);
        command.envs(settings.iter().copied()).args(["compile", "-o", "out.pte"]).args(arguments);
        command
    }

    pub fn compile(&self, arguments: &[&str], settings: &[(&str, &str)]) -> Ended {
        Ended::of(&mut self.command(arguments, settings))
    }

    /// The files are no model, so the compiler's refusal shows that it was given their folder.
    #[track_caller]
    pub fn reaches_the_compiler(&self, arguments: &[&str], settings: &[(&str, &str)]) {
        self.compile(arguments, settings).failed_with(1, COMMIT);
    }
}
