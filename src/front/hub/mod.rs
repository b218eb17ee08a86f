//! Brings a checkpoint from the Hugging Face Hub into the standard cache.

mod choice;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Formatter};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, iter};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};

use super::checkpoint::folder::{CONFIG, INDEX, WEIGHTS, indexed_shards, shards};
use super::companions;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A mirror may fetch a whole shard before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(300);

type Repository = HFRepositorySync<RepoTypeModel>;
type Callback = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// A checkpoint on the Hugging Face Hub. It needs the `hub` feature.
///
/// The cache, the token and the endpoint are those of Hugging Face's own tools: `HF_HOME`,
/// `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_OFFLINE` set them.
///
/// ```no_run
/// let folder = aten_mlx::HubModel::new("HuggingFaceTB/SmolLM2-135M-Instruct")?.download()?;
/// aten_mlx::Compiler::new().compile(folder)?.save_folder("smollm2")?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone)]
pub struct HubModel {
    id: String,
    /// Which of its GGUF files.
    tag: Option<String>,
    revision: String,
    progress: Callback,
}

impl HubModel {
    /// Takes an id of the form `owner/name`, or `owner/name:Q4_K_M` for one of its GGUF files.
    /// Nothing is fetched yet.
    pub fn new(id: &str) -> Result<Self> {
        let (id, tag) = id.split_once(':').map_or((id, None), |(id, tag)| (id, Some(tag.into())));
        let is_name = |name: &str| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && name.starts_with(|c| c != '.' && c != '-')
        };
        ensure!(
            id.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)),
            invalid!("{id:?} is not a Hub id, which has the form owner/name")
        );
        Ok(Self { id: id.into(), tag, revision: "main".into(), progress: Arc::new(|_, _| {}) })
    }

    /// A branch, tag or commit, in place of `main`.
    #[must_use]
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: revision.into(), ..self }
    }

    /// Is told how many bytes have arrived, and how many the cache lacked.
    #[must_use]
    pub fn progress(self, callback: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(callback), ..self }
    }

    /// Fetches what the cache lacks of the configuration, tokenizer and safetensors weights, and
    /// gives their folder, or the GGUF file. If the Hub cannot be reached, the cached copy serves.
    pub fn download(&self) -> Result<PathBuf> {
        self.locate().within(|| &self.id)
    }

    fn locate(&self) -> Result<PathBuf> {
        let repository = self.repository()?;
        // With no file to fetch, this only finds the revision's commit and notes it in the cache.
        let snapshot = |is_offline| {
            let request = repository.snapshot_download().revision(&self.revision);
            request.allow_patterns(Vec::new()).local_files_only(is_offline).send()
        };
        let cached = || snapshot(true).ok().and_then(|folder| self.cached_in(folder));
        if is_offline() {
            return cached().ok_or_else(|| {
                failure("it is not in the cache, and HF_HUB_OFFLINE is set; unset it to download")
            });
        }
        let listed = snapshot(false).and_then(|folder| {
            let commit = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let entries = repository.list_tree().revision(&commit).recursive(true).send()?;
            let sizes = entries.into_iter().filter_map(|entry| match entry {
                RepoTreeEntry::File { path, size, .. } => Some((path, size)),
                RepoTreeEntry::Directory { .. } => None,
            });
            Ok(Snapshot { folder, commit, sizes: sizes.collect() })
        });
        match listed {
            Ok(snapshot) => match &self.tag {
                Some(tag) => self.fill_gguf(&repository, &snapshot, tag),
                None => self.fill(&repository, &snapshot).map(|()| snapshot.folder),
            },
            Err(error) if is_outage(&error) => cached().ok_or_else(|| self.explain(error)),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn repository(&self) -> Result<Repository> {
        // The Hub's client has no timeouts of its own.
        let http = reqwest::Client::builder()
            .user_agent(concat!("aten-mlx/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let client = http
            .build()
            .map_err(HFError::from)
            .and_then(|http| HFClient::builder().client(http).retry_max_attempts(2).build_sync());
        let (owner, name) = hf_hub::split_id(&self.id);
        Ok(client.map_err(|error| self.explain(error))?.model(owner, name))
    }

    fn cached_in(&self, folder: PathBuf) -> Option<PathBuf> {
        let Some(tag) = &self.tag else { return is_complete(&folder).then_some(folder) };
        let entries =
            |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
        let paths = entries(folder.clone()).flat_map(|path| entries(path.clone()).chain([path]));
        let names =
            paths.filter_map(|path| Some(path.strip_prefix(&folder).ok()?.to_str()?.to_owned()));
        let files = choice::files(&choice::models(&Vec::from_iter(names)), tag).ok()?;
        files.iter().all(|name| folder.join(name).exists()).then(|| folder.join(&files[0]))
    }

    fn fill_gguf(
        &self,
        repository: &Repository,
        snapshot: &Snapshot,
        tag: &str,
    ) -> Result<PathBuf> {
        let files = choice::files(&choice::models(snapshot.sizes.keys()), tag)?;
        for name in &files {
            ensure!(
                snapshot.sizes.contains_key(name)
                    && Path::new(name)
                        .components()
                        .all(|part| matches!(part, Component::Normal(_))),
                invalid!("the repository lacks the part {name:?}")
            );
        }
        self.fetch(repository, snapshot, files.iter().map(String::as_str))?;
        Ok(snapshot.folder.join(&files[0]))
    }

    fn fill(&self, repository: &Repository, snapshot: &Snapshot) -> Result<()> {
        let has = |name: &str| snapshot.sizes.contains_key(name);
        let weights = if has(WEIGHTS) {
            BTreeSet::from([WEIGHTS.to_owned()])
        } else if has(INDEX) {
            self.fetch(repository, snapshot, [INDEX])?;
            indexed_shards(&snapshot.folder)?
        } else {
            return Err(no_weights(snapshot));
        };
        ensure!(has(CONFIG), invalid!("it has no {CONFIG}, so it is no transformers checkpoint"));
        if let Some(shard) = weights.iter().find(|name| !has(name)) {
            return Err(invalid!("{INDEX} names {shard:?}, which the repository lacks"));
        }
        // The weights come last, so a cache that has them has the rest.
        let small = companions::NAMES.into_iter().filter(|name| has(name));
        self.fetch(repository, snapshot, small.chain(weights.iter().map(|name| name.as_str())))
    }

    fn fetch<'a>(
        &self,
        repository: &Repository,
        Snapshot { folder, commit, sizes }: &Snapshot,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<()> {
        let lacking = names.into_iter().filter(|name| !folder.join(name).exists());
        let lacking: Vec<_> = lacking.map(|name| (name, sizes[name])).collect();
        let total = lacking.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
        let mut before = 0;
        for (name, size) in lacking {
            let relay = Relay { callback: self.progress.clone(), before, total };
            let request = repository.download_file().filename(name).revision(commit);
            let path = request.progress(relay).send().map_err(|error| self.explain(error))?;
            let arrived = fs::metadata(&path).within(|| path.display())?.len();
            // The client would keep even an error page as the file, for good.
            if arrived != size {
                fs::remove_file(path.canonicalize()?)?;
                fs::remove_file(path).ok();
                return Err(failure(format!(
                    "{name} came as {arrived} bytes of {size}; try again"
                )));
            }
            before += size;
        }
        Ok(())
    }

    fn explain(&self, error: HFError) -> Error {
        const TOKEN: &str = "set HF_TOKEN to a token that may read it";
        match answer(&error) {
            Some((_, Some("GatedRepo"))) => failure(format!(
                "the repository is gated; accept its terms on the Hub, and {TOKEN}"
            )),
            Some((_, Some("RevisionNotFound"))) => {
                invalid!("it has no revision {:?}; name a branch, tag or commit", self.revision)
            }
            // The Hub does not tell a private repository from none.
            Some((status @ (401 | 403 | 404), _)) => invalid!(
                "the Hub shows no such model at revision {:?} (HTTP {status}); check the \
                 spelling of the id or path, or if it is private or gated, {TOKEN}",
                self.revision
            ),
            _ if is_outage(&error) => {
                let first: &dyn std::error::Error = &error;
                let root = iter::successors(Some(first), |error| error.source()).last();
                failure(format!(
                    "cannot reach the Hub ({}), and the cache has no whole copy; check the \
                     network and HF_ENDPOINT, or compile a folder that holds the checkpoint",
                    root.unwrap_or(first)
                ))
            }
            _ if matches!(error, HFError::Url(_)) => {
                invalid!("HF_ENDPOINT is not a URL").because(error)
            }
            _ => failure("cannot download it").because(error),
        }
    }
}

impl Debug for HubModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("HubModel");
        fields.field("id", &self.id).field("revision", &self.revision).finish_non_exhaustive()
    }
}

/// One commit of a repository.
struct Snapshot {
    /// Its place in the cache.
    folder: PathBuf,
    commit: String,
    /// Of each file on the Hub.
    sizes: BTreeMap<String, u64>,
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Io, message)
}

fn is_offline() -> bool {
    let setting = env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    matches!(&*setting, "1" | "on" | "yes" | "true")
}

/// The HTTP status and the Hub's name for the error, if it answered.
fn answer(error: &HFError) -> Option<(u16, Option<&str>)> {
    let context = match error {
        HFError::Http { context }
        | HFError::AuthRequired { context }
        | HFError::Forbidden { context }
        | HFError::RateLimited { context, .. } => context,
        HFError::RepoNotFound { context, .. } | HFError::RevisionNotFound { context, .. } => {
            context.as_ref()?
        }
        _ => return None,
    };
    Some((context.status.as_u16(), context.error_code.as_deref()))
}

fn is_outage(error: &HFError) -> bool {
    matches!(error, HFError::Request { .. }) || matches!(answer(error), Some((429 | 500.., _)))
}

fn is_complete(folder: &Path) -> bool {
    folder.join(CONFIG).is_file() && shards(folder).is_ok()
}

fn no_weights(snapshot: &Snapshot) -> Error {
    let is_pickle = |name: &&String| {
        name.starts_with("pytorch_model") && name.ends_with(".bin")
            || [".pt", ".pth", ".ckpt"].iter().any(|end| name.ends_with(end))
    };
    let models = choice::models(snapshot.sizes.keys());
    match snapshot.sizes.keys().find(is_pickle) {
        _ if !models.is_empty() => {
            invalid!("it holds GGUF files; choose one as in OWNER/NAME:Q4_K_M, from {models:?}")
        }
        Some(name) => unsupported!(
            "its weights are pickled ({name}), and loading a pickle can run code; choose a \
             revision that has safetensors, or convert them with transformers' save_pretrained"
        ),
        None => unsupported!(
            "it has neither {WEIGHTS} nor {INDEX}; choose a repository in transformers' format"
        ),
    }
}

/// Turns the progress of one file into that of all.
struct Relay {
    callback: Callback,
    before: u64,
    total: u64,
}

impl ProgressHandler for Relay {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let bytes = match event {
            DownloadEvent::Progress { files } => files.first().map(|file| file.bytes_completed),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => Some(*bytes_completed),
            _ => None,
        };
        if let Some(bytes) = bytes {
            (self.callback)(self.before.saturating_add(bytes), self.total);
        }
    }
}
