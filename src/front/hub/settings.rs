//! The environment, read as Hugging Face's own tools read it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

use crate::Result;
use crate::base::error::{ensure, invalid};

const DEFAULT_SECONDS: u32 = 10;

/// The first of these variables that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn is_on(names: &[&str]) -> bool {
    variable(names).is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "on" | "yes" | "true"))
}

/// With `~` and `$NAME` expanded, since no shell does so in a `.env` file or a Dockerfile.
fn path(names: &[&str]) -> Option<PathBuf> {
    let value = names.iter().filter_map(env::var_os).find(|value| !value.is_empty())?;
    let Some(text) = value.to_str() else { return Some(value.into()) };
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let expanded = shellexpand::full_with_context_no_errors(text, home, |name| env::var(name).ok());
    Some(expanded.as_ref().into())
}

fn home() -> Option<PathBuf> {
    let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn cache() -> Result<PathBuf> {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
        .or_else(|| Some(home()?.join("hub")))
        .ok_or_else(|| invalid!("there is no home folder for the cache; set HF_HOME"))
}

pub(super) fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub(super) fn endpoint() -> Result<String> {
    let text = variable(&["HF_ENDPOINT"]).unwrap_or_else(|| "https://huggingface.co".into());
    ensure!(
        text.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))),
        invalid!("HF_ENDPOINT is not a URL that starts with https:// or http://")
    );
    Ok(text.trim_end_matches('/').into())
}

pub(super) fn token() -> Option<String> {
    if is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return None;
    }
    let cleaned = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).and_then(cleaned).or_else(|| {
        let file = path(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?;
        cleaned(fs::read_to_string(file).ok()?)
    })
}

pub(super) fn timeout(name: &str) -> Duration {
    let seconds = variable(&[name]).and_then(|text| text.trim().parse().ok());
    Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_SECONDS).into())
}

/// As in curl. ureq's own choice overlooks the scheme, subdomains and ranges of addresses.
pub(super) fn proxy(uri: &Uri) -> Result<Option<Proxy>> {
    let own = match uri.scheme_str() {
        Some("https") => ["HTTPS_PROXY", "https_proxy"],
        _ => ["HTTP_PROXY", "http_proxy"],
    };
    let exceptions = variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    let is_direct = exceptions.split(',').any(|it| covers(it, uri.host().unwrap_or_default()));
    let address = variable(&own).or_else(|| variable(&["ALL_PROXY", "all_proxy"]));
    let proxy = address.filter(|_| !is_direct).map(|address| Proxy::new(&address));
    proxy.transpose().map_err(|_| invalid!("{} or ALL_PROXY is not a proxy's URL", own[0]))
}

fn covers(exception: &str, host: &str) -> bool {
    let [exception, host] =
        [exception, host].map(|text| text.trim().trim_matches(['[', ']']).to_lowercase());
    if let (Ok(range), Ok(address)) = (exception.parse::<IpNet>(), host.parse::<IpAddr>()) {
        return range.contains(&address);
    }
    let domain = exception.trim_start_matches(['*', '.']);
    exception == "*" || host == domain || host.ends_with(&format!(".{domain}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_covers_subdomains_and_ranges() {
        for exception in ["*", "example.org", " .Example.org", "*.example.org", "a.example.org"] {
            assert!(covers(exception, "a.example.org"), "{exception}");
        }
        for exception in ["", "ample.org", "b.example.org", "10.0.0.0/8"] {
            assert!(!covers(exception, "a.example.org"), "{exception}");
        }
        assert!(covers("10.0.0.0/8", "10.1.2.3") && !covers("10.0.0.0/8", "11.1.2.3"));
        assert!(covers("::1", "[::1]"));
    }
}
