//! A file of named tensors that `torch.save` wrote: a zip, or before PyTorch 1.6 a run of pickles.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::{MAX_PICKLE_BYTES, Saved, Storages, Stored, malformed};
use crate::base::error::{Result, Within, ensure, invalid, unsupported};
use crate::front::pt2::pickle::{Object, Pickle};
use crate::front::pt2::zip::Zip;
use crate::weights::{Storage, Weight};

/// The pickled number with which the older format begins.
const MAGIC: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

pub(crate) fn state_dict(path: &Path, whole: Storage) -> Result<Vec<(String, Weight)>> {
    let start = whole.slice(0, whole.len().min(MAGIC.len() as u64))?.read_all()?;
    let saved = if start == MAGIC {
        unzipped(&whole)?
    } else {
        ensure!(start.starts_with(b"PK"), invalid!("torch.save did not write it"));
        let zip = Zip::open(Arc::new(File::open(path)?), 0, whole.len(), &["data.pkl"])?;
        zip.check_byte_order()?;
        let bytes = zip.read("data.pkl", MAX_PICKLE_BYTES)?;
        Saved::new(Storages::Zip(zip.into()), Pickle::parse(&bytes)?, bytes.len())
    };
    let plain = |(name, tensor): (String, Result<Stored>)| match tensor
        .within(|| format!("{name:?}"))?
    {
        Stored::Plain(weight) => Ok((name, weight)),
        Stored::Subclass(it) => Err(unsupported!("{name:?} is a {}, not a plain tensor", it.class)),
    };
    saved.named_tensors()?.into_iter().map(plain).collect()
}

/// Three pickles about the file, the value, the keys of its storages, and then each after its length.
fn unzipped(whole: &Storage) -> Result<Saved> {
    let head = whole.slice(0, whole.len().min(MAX_PICKLE_BYTES / 8))?.read_all()?;
    let mut rest = &head[..];
    let [_, _, _, value, keys] = [(); 5].map(|()| Pickle::parse_first(&mut rest));
    let (mut at, keys) = (head.len() - rest.len(), keys?);
    let mut saved = Saved::new(Storages::Listed(HashMap::new()), value?, at);
    let mut sizes = HashMap::new();
    for id in saved.pickle.persistent() {
        let (key, dtype) = saved.storage_key(id)?;
        sizes.insert(key.to_owned(), dtype.size() as u64);
    }
    let (Object::Sequence(listed), mut storages) = (&keys[keys.root], HashMap::new()) else {
        return Err(malformed());
    };
    let cut = |_| invalid!("it is truncated; download or copy it again");
    for &key in listed {
        let (Object::Str(key), mut count) = (&keys[key], [0; 8]) else { return Err(malformed()) };
        whole.read_at(at as u64, &mut count).map_err(cut)?;
        let len =
            u64::from_le_bytes(count).saturating_mul(*sizes.get(&**key).ok_or_else(malformed)?);
        storages.insert(key.to_string(), whole.slice(at as u64 + 8, len).map_err(cut)?);
        at += 8 + len as usize;
    }
    saved.storages = Storages::Listed(storages);
    Ok(saved)
}
