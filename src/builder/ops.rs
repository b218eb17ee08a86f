//! What a builder and a custom handler share: calls of ops, with every operand checked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Arg, Tensor, TensorData};
use crate::base::error::{Setting, Within, ensure, invalid, over_limit};
use crate::base::size::{Shape, Symbol};
use crate::ops::{Cx, Value};
use crate::weights::Weight;
use crate::{DType, Result, Size, Target, ir};

/// Tells one builder, or one call of a handler, from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scope(u64);

/// Adds ops to a program. A [`Builder`](crate::Builder) derefs to it, and a
/// [handler](crate::Compiler::handler) is given one.
///
/// Each op is lowered as it is called, so a wrong call fails at once. The program stays usable.
/// The typed methods follow PyTorch's rules for broadcasting, promotion and negative axes.
///
/// ```
/// use aten_mlx::{Compiler, DType};
///
/// let mut builder = Compiler::new().builder();
/// let x = builder.input("x", DType::I32, [2, 3])?;
/// let y = builder.sum(builder.mul(x, 0.5)?, &[-1], false)?;
/// assert_eq!(builder.dtype(y)?, DType::F32);
/// assert_eq!(builder.shape(y)?, [2]);
/// assert!(builder.matmul(x, x).is_err());
/// # Ok::<(), aten_mlx::Error>(())
/// ```
pub struct Ops(Mutex<Guarded>);

/// A program, with what is needed to tell its tensors and sizes from those of others.
pub(crate) struct Guarded {
    pub cx: Cx,
    scope: Scope,
    /// The symbols that have a value and that the user has seen.
    pub symbols: HashSet<Symbol>,
    /// How often each op has been called.
    pub calls: BTreeMap<String, usize>,
    /// What was made in a branch or a loop that has ended.
    pub out_of_reach: HashSet<ir::Tensor>,
    /// The tensors of a checkpoint that have been added.
    pub weights: HashMap<Weight, ir::Tensor>,
}

impl Ops {
    pub(crate) fn new(cx: Cx) -> Self {
        static SCOPES: AtomicU64 = AtomicU64::new(0);
        let scope = Scope(SCOPES.fetch_add(1, Ordering::Relaxed));
        let (symbols, calls, out_of_reach, weights) = Default::default();
        Self(Mutex::new(Guarded { cx, scope, symbols, calls, out_of_reach, weights }))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Guarded> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn into_context(self) -> Cx {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner).cx
    }

    /// Calls an op that gives one tensor, with arguments by their names in its schema.
    /// [`supported_ops`](crate::supported_ops) lists the ops. Leave out what has its default.
    pub fn call<'a>(
        &self,
        op: &str,
        args: impl IntoIterator<Item = (&'a str, Arg)>,
    ) -> Result<Tensor> {
        match *self.call_all(op, args)? {
            [only] => Ok(only),
            ref all => Err(invalid!("{op} gives {} tensors; use call_all", all.len())),
        }
    }

    /// Calls an op that gives any number of tensors.
    pub fn call_all<'a>(
        &self,
        op: &str,
        args: impl IntoIterator<Item = (&'a str, Arg)>,
    ) -> Result<Vec<Tensor>> {
        // The iterator may call other ops, so it runs before the lock is taken.
        let args: Vec<_> = args.into_iter().collect();
        let mut inner = self.lock();
        let mut values: Vec<(&str, Value)> = Vec::new();
        for (name, arg) in args {
            let is_new = values.iter().all(|(earlier, _)| *earlier != name);
            ensure!(is_new, invalid!("{op}: the argument {name:?} is given twice"));
            values.push((name, inner.value(arg).within(|| format!("{op}: argument {name:?}"))?));
        }
        let results = inner.cx.call(&dotted(op), values)?.flatten();
        let is_complex = results.iter().any(|value| matches!(value, Value::Complex(_)));
        ensure!(!is_complex, invalid!("{op} gives complex values, which a Tensor cannot hold"));
        *inner.calls.entry(dotted(op).to_string()).or_default() += 1;
        Ok(results.iter().filter_map(Value::as_tensor).map(|id| inner.tensor(id)).collect())
    }

    /// Adds a weight, which [`Compiler::quantize`](crate::Compiler::quantize) may quantise.
    pub fn constant(&self, name: &str, data: impl Into<TensorData>) -> Result<Tensor> {
        let TensorData { weight: data, file } = data.into();
        data.dtype().code().within(|| format!("constant {name:?}"))?;
        let inner = self.lock();
        inner.cx.notes_mut().files.extend(file);
        let mut program = inner.cx.program_mut();
        Ok(inner.tensor(program.add_constant_as(name.into(), data, ir::Role::Parameter)))
    }

    /// A tensor's element type.
    pub fn dtype(&self, x: Tensor) -> Result<DType> {
        let inner = self.lock();
        Ok(inner.cx.dtype(inner.id(x)?))
    }

    /// The sizes of a tensor's axes.
    pub fn shape(&self, x: Tensor) -> Result<Vec<Size>> {
        let mut inner = self.lock();
        let shape = inner.cx.shape(inner.id(x)?);
        shape.iter().for_each(|size| inner.reveal(size));
        Ok(shape.into_vec())
    }

    /// Reads the one element of an integer tensor as a size, which makes the host wait for the GPU.
    /// A call in which it is not from `min` to `max` fails.
    pub fn item(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        let mut inner = self.lock();
        let x = inner.id(x)?;
        let ty = inner.cx.program().ty(x).clone();
        ensure!(
            ty.dtype.is_integer() && inner.cx.numel(x) == 1,
            invalid!("item needs one integer, not {ty}")
        );
        ensure!(min <= max, invalid!("an item cannot run from {min} to {max}"));
        let size = inner.cx.item(x, min, max)?;
        inner.reveal(&size);
        Ok(size)
    }

    /// The oldest ExecuTorch release that the program must run on.
    pub fn target(&self) -> Target {
        self.lock().cx.target()
    }

    /// Adds a warning to the compile's, once however often it is said.
    pub fn warn(&self, message: &str) {
        self.lock().cx.warn(message);
    }

    pub(crate) fn warn_of(&self, setting: Setting, message: &str) {
        self.lock().cx.warn(setting.warning(message));
    }
}

impl fmt::Debug for Ops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ops").finish_non_exhaustive()
    }
}

impl Guarded {
    pub fn tensor(&self, id: ir::Tensor) -> Tensor {
        Tensor { scope: self.scope, id }
    }

    pub fn id(&self, x: Tensor) -> Result<ir::Tensor> {
        self.check_scope(x.scope).and_then(|()| self.check_reach(x.id)).map(|()| x.id)
    }

    /// Hands a value to the user.
    pub fn arg(&mut self, value: Value) -> Arg {
        sizes_in(&value).iter().for_each(|size| self.reveal(size));
        Arg { value, scopes: vec![self.scope] }
    }

    /// Takes a value from the user.
    pub fn value(&self, arg: Arg) -> Result<Value> {
        arg.scopes.iter().try_for_each(|&scope| self.check_scope(scope))?;
        sizes_in(&arg.value).iter().try_for_each(|size| self.check_size(size))?;
        if !self.out_of_reach.is_empty() {
            arg.value
                .clone()
                .flatten()
                .iter()
                .filter_map(Value::as_tensor)
                .try_for_each(|x| self.check_reach(x))?;
        }
        // Handlers would take it for the narrower type.
        if let Value::DType(dtype @ (DType::F64 | DType::Complex128)) = arg.value {
            dtype.code()?;
        }
        Ok(arg.value)
    }

    pub fn check_size(&self, size: &Size) -> Result<()> {
        let mut is_known = true;
        size.for_each_symbol(&mut |symbol| is_known &= self.symbols.contains(&symbol));
        ensure!(
            is_known,
            invalid!("the size {size} comes from another builder, or no input has it yet")
        );
        Ok(())
    }

    fn check_scope(&self, scope: Scope) -> Result<()> {
        ensure!(
            scope == self.scope,
            invalid!("the tensor comes from another builder, or another call of a handler")
        );
        Ok(())
    }

    fn check_reach(&self, x: ir::Tensor) -> Result<()> {
        ensure!(
            !self.out_of_reach.contains(&x),
            invalid!("{x} was made in a branch or a loop, which it can leave only as a result")
        );
        Ok(())
    }

    pub fn reveal(&mut self, size: &Size) {
        size.for_each_symbol(&mut |symbol| _ = self.symbols.insert(symbol));
    }
}

fn sizes_in(value: &Value) -> Vec<&Size> {
    match value {
        Value::Int(size) | Value::Bool(size) => vec![size],
        Value::List(items) => items.iter().flat_map(sizes_in).collect(),
        _ => Vec::new(),
    }
}

/// A shape that the user states.
pub(crate) fn checked_shape(sizes: impl IntoIterator<Item = impl Into<Size>>) -> Result<Shape> {
    let shape: Shape = sizes.into_iter().map(Into::into).collect();
    ensure!(shape.iter().all(|size| size.known_ge(0)), invalid!("{shape:?} is not a shape"));
    ensure!(
        shape.iter().all(|size| size.known_le(i32::MAX)),
        over_limit!("the shape {shape:?} does not fit the runtime's 32-bit integers")
    );
    Ok(shape)
}

/// PyTorch writes both `aten::add` and `aten.add`.
pub(crate) fn dotted(op: &str) -> String {
    op.replacen("::", ".", 1)
}
