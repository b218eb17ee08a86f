//! Safetensors files that hold a series of calls, as `callK.inputN` and `callK.outputN`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;

use aten_mlx::{Array, DType, Error, ErrorKind, Example, Result, save_atomically};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

const DTYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::U16, DType::U16),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::U64, DType::U64),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];
/// Keeps a mistyped count from exhausting memory.
const MAX_CALLS: usize = 1_000_000;

fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message.to_string())
}

/// Reads as many calls as the `calls` metadata says, or else as the names show, and at least one.
pub fn read(path: &Path) -> Result<Vec<Example>> {
    let calls = fs::read(path).map_err(Error::from).and_then(|bytes| parse(&bytes));
    calls.map_err(|error| super::within(path.display(), &error))
}

fn parse(bytes: &[u8]) -> Result<Vec<Example>> {
    let malformed = |error| invalid(format!("this is not a safetensors file: {error}"));
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(malformed)?;
    let mut arrays = BTreeMap::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(malformed)?.iter() {
        let place = parse_name(name).ok_or_else(|| {
            invalid(format!("{name:?} is not a name like \"call0.input0\" or \"call0.output0\""))
        })?;
        let known = DTYPES.iter().find(|(stored, _)| *stored == view.dtype());
        let (_, dtype) = known
            .ok_or_else(|| invalid(format!("{name} is {}, which no method takes", view.dtype())))?;
        arrays.insert(place, Array::new(*dtype, view.shape(), view.data().to_vec())?);
    }
    let count = match header.metadata().as_ref().and_then(|metadata| metadata.get("calls")) {
        Some(text) => text
            .parse()
            .map_err(|_| invalid(format!("the metadata \"calls\" is {text:?}, not a count")))?,
        None => arrays.last_key_value().map_or(1, |((call, ..), _)| call.saturating_add(1)),
    };
    if count > MAX_CALLS {
        return Err(Error::new(ErrorKind::Limit, format!("there are over {MAX_CALLS} calls")));
    }
    let mut calls = vec![Example::default(); count];
    for ((k, side, position), array) in arrays {
        let Some(call) = calls.get_mut(k) else {
            return Err(invalid(format!("there is a call{k}, but \"calls\" is {count}")));
        };
        let list = if side == "input" { &mut call.inputs } else { &mut call.outputs };
        if position != list.len() {
            return Err(invalid(format!("call{k}.{side}{} is missing", list.len())));
        }
        list.push(array);
    }
    Ok(calls)
}

/// The call, the side and the position in a name.
fn parse_name(name: &str) -> Option<(usize, &'static str, usize)> {
    let number = |text: &str| text.parse().ok().filter(|number: &usize| number.to_string() == text);
    let (call, rest) = name.strip_prefix("call")?.split_once('.')?;
    let side = ["input", "output"].into_iter().find(|side| rest.starts_with(side))?;
    Some((number(call)?, side, number(&rest[side.len()..])?))
}

/// Writes the outputs of each call.
pub fn write_outputs(path: &Path, calls: &[Vec<Array>]) -> Result<()> {
    let mut views = Vec::new();
    for (k, outputs) in calls.iter().enumerate() {
        for (position, array) in outputs.iter().enumerate() {
            let known = DTYPES.iter().find(|(_, dtype)| *dtype == array.dtype());
            let (stored, _) =
                known.ok_or_else(|| invalid(format!("cannot save {}", array.dtype())))?;
            let view = TensorView::new(*stored, array.shape().to_vec(), array.bytes());
            views.push((format!("call{k}.output{position}"), view.map_err(invalid)?));
        }
    }
    let bytes = safetensors::serialize(views, None).map_err(invalid)?;
    save_atomically(path, |file| Ok(file.write_all(&bytes)?))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A file whose tensors each hold their position among `names`.
    fn file(names: &[&str], calls: Option<&str>) -> Vec<u8> {
        let data: Vec<u8> = (0..names.len() as u8).collect();
        let views = data.chunks(1).map(|byte| TensorView::new(Dtype::U8, vec![], byte).unwrap());
        let metadata = calls.map(|count| HashMap::from([("calls".into(), count.into())]));
        safetensors::serialize(names.iter().zip(views), metadata).unwrap()
    }

    #[test]
    fn the_metadata_or_else_the_names_count_the_calls() {
        let calls = parse(&file(&["call1.input1", "call1.input0", "call0.output0"], None)).unwrap();
        assert_eq!((calls.len(), calls[0].inputs.len(), calls[0].outputs.len()), (2, 0, 1));
        assert_eq!(calls[1].inputs.iter().map(Array::bytes).collect::<Vec<_>>(), [[1], [0]]);
        assert_eq!(parse(&file(&[], Some("3"))).unwrap().len(), 3);
        assert_eq!(parse(&file(&[], None)).unwrap().len(), 1);
    }

    #[test]
    fn faults_are_named() {
        for (bytes, cause) in [
            (b"text".to_vec(), "not a safetensors file"),
            (file(&["x"], None), "\"x\" is not a name like"),
            (file(&["call0.input1"], None), "call0.input0 is missing"),
            (file(&["call1.input0"], Some("1")), "there is a call1"),
            (file(&[], Some("many")), "not a count"),
            (file(&["call99999999.input0"], None), "over 1000000 calls"),
        ] {
            let message = parse(&bytes).err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn written_outputs_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.safetensors");
        let outputs = vec![Array::from_slice(&[2], &[1.5f32, -2.0]).unwrap()];
        write_outputs(&path, &[Vec::new(), outputs.clone()]).unwrap();
        assert_eq!(read(&path).unwrap()[1].outputs, outputs);
    }
}
