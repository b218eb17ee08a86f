//! Requests to the Hub, and what their failures mean.

use std::io::Read;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::settings;
use crate::base::error::invalid;
use crate::{Error, ErrorKind, Reason, Result};

const MAX_REDIRECTS: usize = 10;
const MAX_JSON_BYTES: u64 = 64 << 20;
/// The pause before each further attempt.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];

pub(super) fn network(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Network, message).with(Reason::Network(None))
}

pub(super) enum Failure {
    /// Another attempt may succeed.
    Outage(Error),
    /// The Hub will not show it to this user.
    Denied(Error),
    /// No cached copy makes up for it.
    Final(Error),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Outage(error) | Failure::Denied(error) | Failure::Final(error)) = failure;
        error
    }
}

impl Failure {
    pub fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Outage(error) => Self::Outage(change(error)),
            Self::Denied(error) => Self::Denied(change(error)),
            Self::Final(error) => Self::Final(change(error)),
        }
    }
}

/// Repeats `attempt` through a short outage.
pub(super) fn persist<T>(mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    for pause in PAUSES {
        match attempt() {
            Err(Failure::Outage(_)) => thread::sleep(pause),
            outcome => return outcome,
        }
    }
    attempt()
}

pub(super) struct Client {
    agent: Agent,
    pub endpoint: String,
    token: Option<String>,
}

impl Client {
    pub fn new() -> Result<Self> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .user_agent(concat!("aten-mlx/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .http_status_as_error(false)
            // ureq would take the token along to another port.
            .max_redirects(0);
        let (endpoint, token) = (settings::endpoint()?, settings::token());
        Ok(Self { agent: config.build().into(), endpoint, token })
    }

    /// One page of an answer, and the address of the next.
    pub fn page<T: DeserializeOwned>(&self, url: &str) -> Outcome<(T, Option<String>)> {
        let response = self.follow(url, None, settings::timeout("HF_HUB_ETAG_TIMEOUT"))?;
        let mut links = header(&response, "link").unwrap_or_default().split('<');
        let next = links.find_map(|link| link.split_once('>').filter(|it| it.1.contains("next")));
        let next = next.map(|(next, _)| resolve(url, next));
        let mut bytes = Vec::new();
        let mut body = response.into_body().into_reader().take(MAX_JSON_BYTES);
        body.read_to_end(&mut bytes).map_err(unreachable)?;
        let value = serde_json::from_slice(&bytes).map_err(|error| {
            Failure::Outage(
                network("the answer is not the Hub's; check HF_ENDPOINT").because(error),
            )
        })?;
        Ok((value, next))
    }

    /// The name that a file has among the cache's blobs.
    pub fn etag(&self, url: &str) -> Outcome<String> {
        let response =
            self.send(Method::HEAD, url, None, settings::timeout("HF_HUB_ETAG_TIMEOUT"))?;
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        Ok(etag.unwrap_or_default().trim_start_matches("W/").trim_matches('"').into())
    }

    /// A file's bytes from `start` on.
    pub fn read(&self, url: &str, start: u64) -> Outcome<impl Read + use<>> {
        let range = (start > 0).then(|| format!("bytes={start}-"));
        let timeout = settings::timeout("HF_HUB_DOWNLOAD_TIMEOUT");
        let response = self.follow(url, range.as_deref(), timeout)?;
        // A server may overlook the range.
        let known = if response.status() == 206 { 0 } else { start };
        let mut body = response.into_body().into_reader();
        std::io::copy(&mut body.by_ref().take(known), &mut std::io::sink()).map_err(cut_off)?;
        Ok(body)
    }

    fn follow(&self, url: &str, range: Option<&str>, timeout: Duration) -> Outcome<Response<Body>> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::GET, &url, range, timeout)?;
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(location) => url = resolve(&url, location),
                None if response.status().is_success() => return Ok(response),
                None => return Err(refusal(&response)),
            }
        }
        Err(Failure::Outage(network("the Hub's redirects form a loop")))
    }

    /// `timeout` bounds each silence, not the whole transfer.
    fn send(
        &self,
        method: Method,
        url: &str,
        range: Option<&str>,
        timeout: Duration,
    ) -> Outcome<Response<Body>> {
        let uri: Uri = url.parse().map_err(unreachable)?;
        let proxy = settings::proxy(&uri)?;
        let mut request = Request::builder().method(method).uri(uri);
        request = request.header("accept-encoding", "identity");
        if let Some(range) = range {
            request = request.header("range", range);
        }
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == origin(&self.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(()).map_err(|_| invalid!("the token has a stray character"))?;
        let request = (self.agent.configure_request(request).proxy(proxy))
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_write(Some(timeout))
            .timeout_per_read(Some(timeout));
        let response = self.agent.run(request.build()).map_err(unreachable)?;
        if response.status().as_u16() < 400 { Ok(response) } else { Err(refusal(&response)) }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(at, _)| &url[..at])
}

/// Where `link` leads from `url`.
fn resolve(url: &str, link: &str) -> String {
    let path = url.split('?').next().unwrap_or(url);
    let front = match link {
        _ if link.starts_with("https://") || link.starts_with("http://") => "",
        _ if link.starts_with("//") => url.split("//").next().unwrap_or_default(),
        _ if link.starts_with('/') => origin(path),
        _ => path.trim_end_matches(|c| c != '/'),
    };
    format!("{front}{link}")
}

fn unreachable(cause: impl std::fmt::Display) -> Failure {
    Failure::Outage(network("cannot reach the Hub").because(cause))
}

pub(super) fn cut_off(cause: std::io::Error) -> Failure {
    Failure::Outage(network("the download was cut off").because(cause))
}

fn refusal(response: &Response<Body>) -> Failure {
    const TOKEN: &str = "set HF_TOKEN to a token that may read it";
    let status = response.status().as_u16();
    let remark = header(response, "x-error-message").map(|text| format!(", {text:?}"));
    let answer = format!("HTTP {status}{}", remark.unwrap_or_default());
    let network = |message| network(message).with(Reason::Network(Some(status)));
    match (status, header(response, "x-error-code")) {
        (_, Some("GatedRepo")) => Failure::Denied(network(format!(
            "the repository is gated; accept its terms on the Hub, and {TOKEN} ({answer})"
        ))),
        (_, Some("RevisionNotFound")) => Failure::Final(network(format!(
            "there is no such revision ({answer}); name a branch, tag or commit"
        ))),
        (408 | 429 | 500.., _) => {
            Failure::Outage(network(format!("the Hub is failing or busy ({answer})")))
        }
        // The Hub does not tell a private repository from none.
        (401 | 403 | 404, _) => Failure::Denied(network(format!(
            "the Hub does not show it ({answer}); check the spelling of the id or path, or if it \
             is private or gated, {TOKEN}"
        ))),
        _ => Failure::Denied(network(format!("the Hub refuses the request ({answer})"))),
    }
}
