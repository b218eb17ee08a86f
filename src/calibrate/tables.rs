//! The values of a program's constants, some of them as they are once quantised.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Arc;

use crate::base::error::{Within, ensure, internal, invalid};
use crate::interpret::nodes::{Format, Packed, Value};
use crate::ir::{Program, Tensor};
use crate::weights::{Quantized, Storage, Weight};
use crate::{Array, Quantization, Result};

#[derive(Default)]
pub(super) struct Tables(pub HashMap<Tensor, (Quantization, Quantized)>);

impl Tables {
    pub fn whole(&self, program: &Program, x: Tensor) -> Result<Value> {
        self.read(program, x, &Weight::read)
    }

    /// Reads only these rows of a matrix, which may be a large part of the model.
    pub fn rows(&self, program: &Program, x: Tensor, ids: &Value) -> Result<Value> {
        let picked = |table: &Weight| {
            let (count, width) = (table.shape()[0] as i64, table.shape()[1]);
            let len = width * table.dtype().size();
            let mut bytes = vec![0; ids.len() * len];
            for (&id, row) in ids.ints().iter().zip(bytes.chunks_mut(len.max(1))) {
                ensure!((-count..count).contains(&id), invalid!("there is no row {id} of {count}"));
                table.read_block(id.rem_euclid(count) as usize * len, row)?;
            }
            Array::new(table.dtype(), &[ids.len(), width], bytes)
        };
        let rows = self.read(program, x, &picked)?;
        rows.reshape(&[ids.shape(), &rows.shape()[1..]].concat())
    }

    fn read(
        &self,
        program: &Program,
        x: Tensor,
        part: &dyn Fn(&Weight) -> Result<Array>,
    ) -> Result<Value> {
        let value = |weight: &Weight| Value::from_array(&part(weight)?);
        let data = &program.constant(x).ok_or_else(|| internal!("{x} is no constant"))?.data;
        let Some((format, parts)) = self.0.get(&x) else { return value(data) };
        let format =
            Format::new(format.mode(), format.codes.bits() as i32, format.group_size() as i32)?;
        let (codes, scales) = (value(&parts.codes)?, value(&parts.scales)?);
        let biases = parts.biases.as_ref().map(value).transpose()?;
        Packed::new(format, &codes, &scales, biases.as_ref())?.dequantize(None, Some(data.dtype()))
    }
}

/// A nameless temporary file, which holds the finished layers until the program is written.
pub(super) struct Spool(Arc<File>);

const SPOOL: &str = "the temporary file of calibrated weights";

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempfile().within(|| SPOOL)?.into()))
    }

    pub fn keep(&self, bytes: &[u8]) -> Result<Storage> {
        let mut file = &*self.0;
        let offset = file.seek(std::io::SeekFrom::End(0)).within(|| SPOOL)?;
        file.write_all(bytes).within(|| SPOOL)?;
        let checksum = Some(crc32fast::hash(bytes));
        Ok(Storage::in_file(self.0.clone(), offset, bytes.len() as u64, checksum, SPOOL))
    }
}
