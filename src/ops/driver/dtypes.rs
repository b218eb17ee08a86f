//! The dtypes that the runtime lacks, and the casts that autocast leaves out of a graph.

use super::Driver;
use super::float64::{FLOAT64_WARNING, is_wide};
use crate::base::error::Setting;
use crate::front::graph::{Arg, Node, ValueId};
use crate::ir::Role;
use crate::ops::prelude::*;
use crate::weights::Weight;

/// The dtype that holds a weight's values.
pub(super) fn stand_in(dtype: DType) -> DType {
    match dtype {
        DType::F8E4M3 | DType::F8E5M2 | DType::F8E8M0 => DType::BF16,
        DType::U16 => DType::I32,
        other => other.on_device(),
    }
}

impl Driver<'_> {
    pub(super) fn recorded_dtype(&self, id: ValueId) -> Option<DType> {
        self.graph.record(id).map(|record| record.dtype)
    }

    /// Refuses a node that needs a dtype for which nothing stands in.
    pub(super) fn admit_dtypes(&self, node: &Node) -> Result<()> {
        // The bits of a stand-in are not those of the original.
        let reads_bits = &*node.op == "aten.view.dtype";
        if let Some(Arg::Value(viewed)) = node.arg("self").filter(|_| reads_bits) {
            self.recorded_dtype(*viewed).map(DType::code).transpose()?;
        }
        let only_moves =
            ["aten.t.default", "aten.transpose.int", "aten.permute.default"].contains(&&*node.op);
        for dtype in node.results.iter().flatten().filter_map(|&id| self.recorded_dtype(id)) {
            match dtype {
                _ if is_wide(dtype) && !reads_bits => self.warn_if_narrowed(),
                DType::Complex64 if !reads_bits => {}
                _ if only_moves && stand_in(dtype).is_native() => {}
                _ => _ = dtype.code()?,
            }
        }
        Ok(())
    }

    fn warn_if_narrowed(&self) {
        if self.fallback.narrows_float64 {
            self.cx.warn(Setting::NarrowFloat64.warning(FLOAT64_WARNING));
        }
    }

    /// A weight as a constant, or a pair of them, of a dtype that the runtime has.
    pub(super) fn constant(&self, name: &str, data: &Weight, role: Role) -> Result<Value> {
        let add = |name: &str, data| self.cx.program_mut().add_constant_as(name.into(), data, role);
        if is_wide(data.dtype()) {
            self.warn_if_narrowed();
        }
        let dtype = stand_in(data.dtype());
        let data = data.cast(dtype)?;
        if dtype != DType::Complex64 {
            dtype.code()?;
            return Ok(add(name, data).into());
        }
        let bytes = data.read()?.bytes().to_vec();
        let pairs = Weight::from_bytes(DType::F32, &[bytes.len() / dtype.size(), 2], bytes)?;
        let part = |index, suffix| -> Result<Tensor> {
            Ok(add(&format!("{name}.{suffix}"), pairs.slice(1, index, 1)?.reshape(data.shape())?))
        };
        Ok(Value::complex(part(0, "real")?, part(1, "imag")?))
    }

    /// Under autocast an op may cast its floating operands first, and the graph shows that only in
    /// the dtype of the result. So an op that does not give that dtype runs again on cast operands.
    pub(super) fn dispatch_autocast(&self, node: &Node, args: &Args) -> Result<Value> {
        let emitted = self.cx.program().body.len();
        let outcome = self.cx.dispatch(args);
        let wanted = node.results.first().and_then(|&id| self.recorded_dtype(id?));
        let Some(wanted) = wanted.map(DType::on_device).filter(|dtype| dtype.is_float()) else {
            return outcome;
        };
        let first = outcome.clone().ok().and_then(|value| value.flatten().first()?.as_tensor());
        if first.is_some_and(|x| self.cx.dtype(x) == wanted) || !node.op.starts_with("aten.") {
            return outcome;
        }
        self.cx.program_mut().body.truncate(emitted);
        let cast = |(name, value)| Ok((name, cast_floats(self.cx, value, wanted)?));
        let values = args.all().into_iter().map(cast).collect::<Result<Vec<_>>>()?;
        self.cx.dispatch(&args.with_values(values))
    }
}

fn cast_floats(cx: &Cx, value: Value, dtype: DType) -> Result<Value> {
    match value {
        Value::Tensor(x) if cx.dtype(x).is_float() => cx.cast(x, dtype).map(Value::from),
        Value::List(items) => {
            let items = items.into_iter().map(|item| cast_floats(cx, item, dtype));
            items.collect::<Result<_>>().map(Value::List)
        }
        other => Ok(other),
    }
}
