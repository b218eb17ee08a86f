//! Compares what handlers build with what PyTorch recorded, and binds the graph's symbols.

use super::Driver;
use super::dtypes::stand_in;
use crate::base::error::internal;
use crate::front::graph::{Node, Recorded, TensorRecord, ValueId};
use crate::ir::{Def, Type};
use crate::ops::args::FromValue;
use crate::ops::prelude::*;

fn is_fixed_as_recorded(ty: &Type, record: &TensorRecord) -> bool {
    let ours = ty.shape.iter().map(|size| size.fixed().map(|_| size));
    ty.dtype == record.dtype.on_device()
        && ours.eq(record.shape.iter().map(Option::as_ref))
        && record.shape.iter().all(Option::is_some)
}

impl Driver<'_> {
    /// A recorded size in the program's terms, if all its symbols are bound.
    pub(super) fn translate(&self, recorded: &Size) -> Option<Size> {
        recorded.substitute(&|symbol| self.symbols.borrow().get(&symbol.id).cloned())
    }

    /// As [`Driver::translate`], with a new symbol of the same bounds for each that is not bound.
    pub(super) fn translate_freely(&self, recorded: &Size) -> Size {
        recorded.for_each_symbol(&mut |symbol| {
            let fresh = || self.cx.input_symbol(symbol.min, symbol.max).into();
            self.symbols.borrow_mut().entry(symbol.id).or_insert_with(fresh);
        });
        self.translate(recorded).unwrap_or_else(|| recorded.clone())
    }

    /// Checks a handler's result. A type that differs would give a wrong answer, so it ends the
    /// compile and never falls back to a kernel.
    pub(super) fn reconcile(&self, id: ValueId, value: Value) -> Result<Value> {
        match (&self.graph.value(id).recorded, &value) {
            (Recorded::Tensor(record), Value::Tensor(_)) if record.dtype.is_complex() => {
                return Err(unsupported!("it does not give complex values"));
            }
            (Recorded::Tensor(record), Value::Tensor(x)) => self.reconcile_tensor(record, *x)?,
            (Recorded::Tensor(record), Value::Complex(parts)) if record.dtype.is_complex() => {
                let record = TensorRecord { dtype: DType::F32, ..TensorRecord::clone(record) };
                for part in parts.iter() {
                    self.reconcile_tensor(&record, Tensor::from_value(part)?)?;
                }
            }
            (Recorded::Int(recorded), Value::Int(size) | Value::Bool(size)) => {
                let agreed = self.reconcile_size(recorded, size);
                ensure!(
                    agreed.is_some(),
                    internal!("it is {size}, but PyTorch recorded {recorded}")
                );
            }
            (Recorded::Unknown, _) => {}
            _ => {
                return Err(internal!(
                    "PyTorch recorded another kind of value than {}",
                    value.kind()
                ));
            }
        }
        Ok(value)
    }

    /// Binds the symbols that a region's parameter is the first to mention.
    pub(super) fn learn_symbols(&self, id: ValueId, value: &Value) {
        match (&self.graph.value(id).recorded, value) {
            (Recorded::Tensor(record), Value::Tensor(x)) => {
                for (recorded, size) in record.shape.iter().zip(self.cx.shape(*x)) {
                    let Some(recorded) = recorded else { continue };
                    self.reconcile_size(recorded, &size);
                }
            }
            (Recorded::Tensor(_), Value::Complex(parts)) => self.learn_symbols(id, &parts[0]),
            (Recorded::Int(recorded), Value::Int(size)) => _ = self.reconcile_size(recorded, size),
            _ => {}
        }
    }

    fn reconcile_tensor(&self, record: &TensorRecord, x: Tensor) -> Result<()> {
        if is_fixed_as_recorded(self.cx.program().ty(x), record) {
            return Ok(());
        }
        let ty = self.cx.ty(x);
        let sizes = ty.shape.iter().zip(&record.shape).map(|(size, recorded)| match recorded {
            Some(recorded) => self.reconcile_size(recorded, size),
            None => Some(size.clone()),
        });
        let agrees = ty.dtype == stand_in(record.dtype) && ty.shape.len() == record.shape.len();
        let shape = sizes.collect::<Option<Shape>>().filter(|_| agrees).ok_or_else(|| {
            let recorded: Vec<_> = record.shape.iter().flatten().collect();
            internal!("it is {ty}, but PyTorch recorded {}{recorded:?}", record.dtype)
        })?;
        self.cx.program_mut().restate_shape(x, shape);
        Ok(())
    }

    /// The better way to write a size, or `None` if the two cannot be equal.
    pub(super) fn reconcile_size(&self, recorded: &Size, ours: &Size) -> Option<Size> {
        let Some(theirs) = self.translate(recorded) else {
            if let Some((scale, symbol, offset)) = recorded.as_linear() {
                self.symbols.borrow_mut().insert(symbol.id, (ours - offset).floor_div(scale));
            }
            return Some(ours.clone());
        };
        if theirs.known_ne(ours) {
            return None;
        }
        // Export knows more than we do, but simplifies as if no size were ever 0 or 1.
        let least = |size: &Size| size.evaluate(|symbol| symbol.min);
        let is_better = theirs.complexity() < ours.complexity() && least(&theirs) == least(ours);
        Some(if is_better { theirs } else { ours.clone() })
    }

    /// The results of an ATen op if none has any element, which spares handlers that case.
    pub(super) fn empty_results(&self, node: &Node) -> Result<Option<Vec<Value>>> {
        let empty_type = |id: &Option<ValueId>| {
            let record = self.graph.record((*id)?)?;
            record.shape.contains(&Some(Size::ZERO)).then_some(())?;
            let shape: Option<Shape> =
                record.shape.iter().map(|size| self.translate(size.as_ref()?)).collect();
            Some(Type::new(record.dtype.on_device(), shape?)).filter(|ty| ty.dtype.is_native())
        };
        let types: Option<Vec<Type>> = node.results.iter().map(empty_type).collect();
        let is_known = || node.op.starts_with("aten.") && self.cx.registry().find(&node.op).is_ok();
        let types = types.filter(|types| !types.is_empty() && is_known());
        let make = |ty: Type| self.cx.full(&ty.shape, 0, ty.dtype).map(Value::from);
        types.map(|types| types.into_iter().map(make).collect()).transpose()
    }

    /// A value of the recorded type that nothing computes.
    pub(super) fn stand_in(&self, id: ValueId) -> Value {
        let unknown = || Size::from(self.cx.new_symbol(0, i64::MAX));
        match &self.graph.value(id).recorded {
            Recorded::Tensor(record) => {
                let size = |size: &Option<Size>| {
                    size.as_ref().map_or_else(unknown, |size| self.translate_freely(size))
                };
                let shape: Shape = record.shape.iter().map(size).collect();
                let dtype = Some(record.dtype.on_device()).filter(|dtype| dtype.is_native());
                let ty = Type::new(dtype.unwrap_or(DType::F32), shape);
                let x = self.cx.program_mut().add_value(ty, Def::Input);
                if record.dtype.is_complex() { Value::complex(x, x) } else { x.into() }
            }
            Recorded::Int(size) => self.translate_freely(size).into(),
            Recorded::Unknown => unknown().into(),
        }
    }
}
