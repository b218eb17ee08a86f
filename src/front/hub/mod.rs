//! Brings a checkpoint from the Hugging Face Hub into the standard cache.

mod cache;
mod choice;
mod client;
mod remote;
mod settings;

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Formatter};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::cache::{Cache, has_size, is_inside};
use self::client::{Client, Failure, Outcome, network, persist};
use self::remote::Remote;
use super::checkpoint::adapter;
use super::checkpoint::folder::{CONFIG, GPTQ_CONFIG};
use super::checkpoint::shards::{self, INDEX, PICKLED, PICKLED_INDEX, WEIGHTS};
use super::companions;
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::front::checkpoint::modules::{self, MODULES};
use crate::{Error, Result};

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

    /// Fetches what the cache lacks of the configuration, tokenizer and weights, and
    /// gives their folder, or the GGUF file. If the Hub cannot be reached or denies access, the
    /// cached copy serves. Failing that, the error is of [`ErrorKind::Network`](crate::ErrorKind).
    pub fn download(&self) -> Result<PathBuf> {
        self.locate().within(|| match &*self.revision {
            "main" => self.id.clone(),
            revision => format!("{} at {revision:?}", self.id),
        })
    }

    fn locate(&self) -> Result<PathBuf> {
        ensure!(is_inside(&self.revision), invalid!("that is no branch, tag or commit"));
        let cache = Cache::of(&self.id)?;
        let cached =
            cache.commit(&self.revision).and_then(|it| self.cached_in(cache.snapshot(&it)));
        if settings::is_offline() {
            return cached.ok_or_else(|| {
                network("it is not in the cache, and HF_HUB_OFFLINE is set; unset it to download")
            });
        }
        let client = Client::new()?;
        let list = || Remote::list(&client, &self.id, &self.revision);
        let remote = match (if cached.is_some() { list() } else { persist(list) }, &cached) {
            (Ok(remote), _) => remote,
            (Err(Failure::Outage(_) | Failure::Denied(_)), Some(cached)) => {
                return Ok(cached.into());
            }
            (Err(Failure::Outage(error)), None) => {
                return Err(error.within(
                    "the cache has no whole copy, so check the network and HF_ENDPOINT, or \
                     compile a folder that holds the checkpoint",
                ));
            }
            (Err(failure), _) => return Err(failure.into()),
        };
        let filled = match &self.tag {
            Some(tag) => self.fill_gguf(&cache, &remote, tag),
            None => self.fill(&cache, &remote),
        };
        match (filled, cached) {
            (Ok(path), _) => {
                // Only now, so that a failure leaves the revision at its whole copy. A read-only
                // cache that has every file serves all the same.
                cache.note(&self.revision, &remote.commit).ok();
                Ok(path)
            }
            (Err(Failure::Denied(_)), Some(cached)) => Ok(cached),
            (Err(failure), Some(cached)) if !cached.starts_with(cache.snapshot(&remote.commit)) => {
                Err(Error::from(failure)
                    .within("the Hub has a newer commit than the one that HF_HUB_OFFLINE=1 takes"))
            }
            (Err(failure), _) => Err(failure.into()),
        }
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

    fn fill_gguf(&self, cache: &Cache, remote: &Remote, tag: &str) -> Outcome<PathBuf> {
        let files = choice::files(&choice::models(remote.files.keys()), tag)?;
        self.fetch(cache, remote, files.iter().map(String::as_str))?;
        Ok(cache.snapshot(&remote.commit).join(&files[0]))
    }

    fn fill(&self, cache: &Cache, remote: &Remote) -> Outcome<PathBuf> {
        let folder = cache.snapshot(&remote.commit);
        let has = |name: &str| remote.files.contains_key(name);
        let names = BTreeSet::from_iter(remote.files.keys().cloned());
        let adapted = adapter::WEIGHTS.into_iter().find(|name| has(adapter::SETTINGS) && has(name));
        let may_have_weights = [INDEX, PICKLED, PICKLED_INDEX].into_iter().any(has)
            || adapted.is_some()
            || names.iter().any(|it| it.ends_with(".safetensors"));
        ensure!(may_have_weights, no_weights(&names).into());
        ensure!(
            has(CONFIG) || adapted.is_some(),
            invalid!("it has no {CONFIG}, so it is no transformers checkpoint").into()
        );
        // These tell which files hold the weights.
        self.fetch(
            cache,
            remote,
            [adapter::SETTINGS, CONFIG, INDEX, PICKLED_INDEX, MODULES]
                .into_iter()
                .filter(|name| has(name)),
        )?;
        let index = shards::named_weights(&folder)?.filter(|name| name.ends_with(".json"));
        self.fetch(cache, remote, index.as_deref())?;
        let weights = match shards::choose(&folder, &names, has) {
            Err(_) if adapted.is_some() => BTreeSet::new(),
            chosen => chosen?,
        };
        // The weights come last, so a cache that has them has the rest.
        let of_modules = modules::files(&folder)?;
        let small = companions::NAMES
            .into_iter()
            .chain([companions::JOINT_SETTINGS, GPTQ_CONFIG])
            .chain(of_modules.iter().map(String::as_str))
            .filter(|name| has(name));
        self.fetch(
            cache,
            remote,
            small.chain(weights.iter().map(|name| name.as_str())).chain(adapted),
        )?;
        Ok(folder)
    }

    fn fetch<'a>(
        &self,
        cache: &Cache,
        remote: &Remote,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Outcome<()> {
        let (folder, mut lacking) = (cache.snapshot(&remote.commit), Vec::new());
        for name in names {
            let entry = remote.files.get(name).filter(|_| is_inside(name));
            let entry = entry.ok_or_else(|| invalid!("the repository lacks {name:?}"))?;
            if !has_size(&folder.join(name), entry.size) {
                lacking.push((name, entry));
            }
        }
        let total = lacking.iter().fold(0, |sum: u64, (_, entry)| sum.saturating_add(entry.size));
        let mut before = 0u64;
        for (name, entry) in lacking {
            let progress = |bytes| (self.progress)(before.saturating_add(bytes), total);
            let added = remote.etag(entry).and_then(|etag| {
                cache.add((&folder, name), (&etag, entry.size), |out| {
                    remote.download(entry, &etag, out, progress)
                })
            });
            added.map_err(|failure| failure.map(|error| error.within(name)))?;
            progress(entry.size);
            before = before.saturating_add(entry.size);
        }
        Ok(())
    }
}

impl Debug for HubModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("HubModel");
        fields.field("id", &self.id).field("revision", &self.revision).finish_non_exhaustive()
    }
}

/// Whether the compiler would find all that it looks at. An adapter's weights come last.
fn is_complete(folder: &Path) -> bool {
    match folder.join(adapter::SETTINGS).is_file() {
        true => adapter::WEIGHTS.iter().any(|name| folder.join(name).is_file()),
        false => folder.join(CONFIG).is_file() && shards::shards(folder).is_ok(),
    }
}

fn no_weights(names: &BTreeSet<String>) -> Error {
    match choice::models(names) {
        models if !models.is_empty() => {
            invalid!("it holds GGUF files; choose one as in OWNER/NAME:Q4_K_M, from {models:?}")
        }
        _ => unsupported!(
            "it has none of {WEIGHTS}, {INDEX} and {PICKLED}; choose a repository in transformers' format"
        ),
    }
}
