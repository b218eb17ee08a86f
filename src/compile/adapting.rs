//! Finds the checkpoint and the adapter that a path and the options stand for.

use std::path::{Path, PathBuf};

use crate::base::error::{Within, ensure, invalid};
use crate::front::checkpoint::{Adapter, folder::CONFIG};
use crate::{Compiler, Result};

/// An adapter alone names its base, and one beside its base belongs to it.
pub(super) fn locate(compiler: &Compiler, path: &Path) -> Result<(PathBuf, Option<Adapter>)> {
    if let Some(given) = &compiler.adapter {
        ensure!(
            !Adapter::is_at(path) || crate::serialize::is_same_place(given, path),
            invalid!(
                "it holds an adapter of its own; name the base alone, or leave out Compiler::adapter"
            )
        );
    }
    let own = Adapter::is_at(path).then_some(path);
    let adapter = compiler.adapter.as_deref().or(own).map(Adapter::open).transpose()?;
    let has_base = own.is_none()
        || path.join(CONFIG).exists() && crate::front::checkpoint::shards::shards(path).is_ok();
    let base = match &adapter {
        Some(adapter) if !has_base => base_of(compiler, adapter)?,
        _ => path.into(),
    };
    Ok((base, adapter))
}

fn base_of(compiler: &Compiler, adapter: &Adapter) -> Result<PathBuf> {
    const REMEDY: &str = "compile the base, with Compiler::adapter";
    let (name, revision) = adapter
        .base
        .as_ref()
        .ok_or_else(|| invalid!("the adapter does not name its base; {REMEDY}"))?;
    let near =
        [PathBuf::from(name), adapter.folder.join(name), adapter.folder.join("..").join(name)];
    let found = near.into_iter().find(|it| it.join(CONFIG).is_file() && !Adapter::is_at(it));
    let found = found.map_or_else(|| download(compiler, name, revision.as_deref()), Ok);
    found.within(|| format!("the adapter's base {name:?} is not at hand; {REMEDY}"))
}

#[cfg(feature = "hub")]
fn download(compiler: &Compiler, id: &str, revision: Option<&str>) -> Result<PathBuf> {
    let (model, observer) = (crate::HubModel::new(id)?, compiler.observer.clone());
    let model = revision.into_iter().fold(model, crate::HubModel::revision);
    model
        .progress(move |bytes, total| observer.tell(crate::Progress::Downloaded { bytes, total }))
        .download()
}

#[cfg(not(feature = "hub"))]
fn download(_: &Compiler, _: &str, _: Option<&str>) -> Result<PathBuf> {
    Err(invalid!("a download needs the hub feature"))
}
