//! One commit of a repository on the Hub: its files, and their checked bytes.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::client::{Client, Failure, Outcome, cut_off, network, persist};
use crate::base::error::ensure;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');
/// Of a thousand files each.
const MAX_PAGES: usize = 1000;

pub(super) struct Remote<'a> {
    client: &'a Client,
    id: &'a str,
    pub commit: String,
    pub files: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's name for the file, or for its pointer.
    #[serde(default)]
    oid: String,
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    /// The SHA-256 of the file.
    oid: String,
}

/// Whether it is a SHA-1 or a SHA-256.
pub(super) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl<'a> Remote<'a> {
    pub fn list(client: &'a Client, id: &'a str, revision: &str) -> Outcome<Self> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let api = format!("{}/api/models/{id}", client.endpoint);
        let url = format!("{api}/revision/{}", utf8_percent_encode(revision, SEGMENT));
        let (Revision { sha: commit }, _) = client.page(&url)?;
        ensure!(is_hash(&commit), network(format!("the Hub names the commit {commit:?}")).into());
        let (mut url, mut files) = (format!("{api}/tree/{commit}?recursive=true"), BTreeMap::new());
        for _ in 0..MAX_PAGES {
            let (entries, next) = client.page::<Vec<Entry>>(&url)?;
            let entries = entries.into_iter().filter(|entry| entry.kind == "file");
            files.extend(entries.map(|entry| (entry.path.clone(), entry)));
            let Some(next) = next else { return Ok(Self { client, id, commit, files }) };
            url = next;
        }
        Err(network("the Hub's list of its files does not end").into())
    }

    fn url(&self, entry: &Entry) -> String {
        let path = utf8_percent_encode(&entry.path, PATH);
        format!("{}/{}/resolve/{}/{path}", self.client.endpoint, self.id, self.commit)
    }

    /// The name of a file's contents. The list hides it where a repository is gated.
    pub fn etag(&self, entry: &Entry) -> Outcome<String> {
        if is_hash(entry.hash()) {
            return Ok(entry.hash().into());
        }
        let etag = persist(|| self.client.etag(&self.url(entry)))?;
        ensure!(
            !etag.is_empty() && etag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            network(format!("the Hub gives it the ETag {etag:?}")).into()
        );
        Ok(etag)
    }

    /// Goes on where a connection breaks. After an error, discard what was written.
    pub fn download(
        &self,
        entry: &Entry,
        etag: &str,
        mut out: impl Write,
        progress: impl Fn(u64),
    ) -> Outcome<()> {
        let (url, size) = (self.url(entry), entry.size);
        let (mut digest, mut arrived, mut buffer) = (entry.digest(etag), 0, vec![0; 1 << 18]);
        while arrived < size {
            // An attempt that brings anything counts as a success.
            persist(|| {
                let (mut body, start) = (self.client.read(&url, arrived)?, arrived);
                loop {
                    let bytes = match body.read(&mut buffer) {
                        Ok(0) | Err(_) if arrived > start => return Ok(()),
                        Ok(0) => return Err(Failure::Outage(wrong_size(arrived, size))),
                        Ok(len) => &buffer[..len],
                        Err(error) => return Err(cut_off(error)),
                    };
                    arrived += bytes.len() as u64;
                    ensure!(arrived <= size, wrong_size(arrived, size).into());
                    digest.update(bytes);
                    out.write_all(bytes).map_err(crate::Error::from)?;
                    progress(arrived);
                }
            })?;
        }
        let hash: String = digest.finish().as_ref().iter().map(|x| format!("{x:02x}")).collect();
        ensure!(
            !is_hash(etag) || hash.eq_ignore_ascii_case(etag),
            network(format!(
                "it came damaged: its {} is {hash}, and the Hub lists {etag}; try again",
                if hash.len() == 64 { "SHA-256" } else { "SHA-1" }
            ))
            .into()
        );
        Ok(())
    }
}

impl Entry {
    fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }

    /// What comes to `etag` once it is fed the file.
    fn digest(&self, etag: &str) -> Context {
        let is_sha1 = etag.len() == 40;
        let mut digest = Context::new(if is_sha1 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        if is_sha1 || etag == self.oid && self.lfs.is_none() {
            digest.update(format!("blob {}\0", self.size).as_bytes());
        }
        digest
    }
}

fn wrong_size(arrived: u64, size: u64) -> crate::Error {
    network(format!("it came as {arrived} bytes of {size}; try again"))
}
