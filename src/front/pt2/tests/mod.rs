//! Most tests start from `tests/archives/models.pt2`, which `tools/record_archives.py` writes.

mod containers;
mod corrupt;
mod pickles;
mod programs;
mod sizes;
mod zip_writer;

use std::fs::File;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::zip::Zip;
use super::{Archive, ReadOptions};
use crate::base::error::Result;
use crate::front::graph::{Graph, Input};
use crate::weights::Weight;
use zip_writer::Style;

const MODELS: &[u8] = include_bytes!("../../../../tests/archives/models.pt2");
const STATE_DICT: &[u8] = include_bytes!("../../../../tests/archives/state_dict.pt");
const CONSTANTS: &[u8] = include_bytes!("../../../../tests/archives/constants.pt");

/// The files of a zip, to be changed and zipped again.
#[derive(Clone, Default)]
struct Entries(IndexMap<String, Vec<u8>>);

impl Entries {
    /// The files below the zip's root folder.
    fn of(bytes: &[u8]) -> Self {
        let file = Arc::new(File::open(saved(bytes).path()).unwrap());
        let zip = Zip::open(file, 0, bytes.len() as u64, &["byteorder"]).unwrap();
        Self(zip.names().map(|name| (name.into(), zip.read(name, u64::MAX).unwrap())).collect())
    }

    fn with(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), bytes.into());
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.0.shift_remove(name).unwrap();
        self
    }

    fn renamed(self, rename: impl Fn(&str) -> String) -> Self {
        Self(self.0.into_iter().map(|(name, bytes)| (rename(&name), bytes)).collect())
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.0[name]).unwrap()
    }

    /// Sets the place that a JSON pointer names in an entry.
    fn set(self, name: &str, pointer: &str, value: impl Into<Value>) -> Self {
        let mut json = self.json(name);
        *json.pointer_mut(pointer).expect(pointer) = value.into();
        self.with(name, json.to_string())
    }

    fn replace(self, name: &str, from: &str, to: &str) -> Self {
        let text = String::from_utf8(self.0[name].clone()).unwrap();
        assert!(text.contains(from), "{name} has no {from}");
        self.with(name, text.replace(from, to))
    }

    fn zip(&self) -> Vec<u8> {
        zip_writer::write(self, Style::Stored)
    }

    fn graph(&self, model: &str) -> Result<Graph> {
        read(&self.zip(), model)
    }
}

fn models() -> Entries {
    Entries::of(MODELS)
}

/// The `weights` model as torch 2.8 lays it out.
fn torch_2_8(state_dict: &[u8]) -> Entries {
    Entries::default()
        .with("archive_format", "pt2")
        .with("models/model.json", &*models().0["models/weights.json"])
        .with("data/weights/model.pt", state_dict)
        .with("data/constants/model.pt", CONSTANTS)
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    file
}

fn open(bytes: &[u8]) -> Result<Archive> {
    Archive::open(saved(bytes).path())
}

fn read(bytes: &[u8], model: &str) -> Result<Graph> {
    open(bytes)?.graph(model, &ReadOptions::default())
}

fn held<'g>(graph: &'g Graph, wanted: &str) -> &'g Weight {
    let found = graph.inputs.iter().find_map(|input| match input {
        Input::Held { name, data, .. } if name == wanted => Some(data),
        _ => None,
    });
    found.expect(wanted)
}

/// Checks every tensor of the `weights` model.
#[track_caller]
fn assert_weights(graph: &Graph) {
    let expected: [(&str, &str, &[usize], &[f64]); 8] = [
        ("whole", "float32", &[3, 4], &[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11.]),
        ("tied", "float32", &[3, 4], &[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11.]),
        ("transposed", "float32", &[4, 3], &[0., 4., 8., 1., 5., 9., 2., 6., 10., 3., 7., 11.]),
        ("window", "float32", &[2, 2], &[5., 7., 9., 11.]),
        ("expanded", "int64", &[2, 2], &[1., 2., 1., 2.]),
        ("empty", "float32", &[0, 3], &[]),
        ("unsaved", "bfloat16", &[], &[1.5]),
        ("lifted", "uint16", &[2], &[7., 65535.]),
    ];
    for (name, dtype, shape, values) in expected {
        let array = held(graph, name).read().unwrap();
        assert_eq!((&*array.dtype().to_string(), array.shape()), (dtype, shape), "{name}");
        assert_eq!(array.to_f64().unwrap(), values, "{name}");
    }
    assert_eq!(held(graph, "whole"), held(graph, "tied"));
    assert_eq!(&held(graph, "whole").permute(&[1, 0]).unwrap(), held(graph, "transposed"));
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("accepted, but should fail with {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not in: {message}");
}
