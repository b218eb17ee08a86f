//! Programs that a user's Rust code describes op by op.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;

use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::base::size::Symbol;
use crate::builder::{Ops, Tensor, TensorData, checked_shape};
use crate::ir::{self, Type};
use crate::models::FORWARD;
use crate::ops::{Cx, MAX_INT};
use crate::{Compiled, Compiler, DType, Result, Size};

/// Builds a program from ATen ops: declares inputs, state and outputs, and derefs to [`Ops`] for
/// all that lies between. It comes from [`Compiler::builder`].
///
/// ```
/// use aten_mlx::{Compiler, DType};
///
/// // A running total of every row that was ever passed.
/// let mut builder = Compiler::new().builder();
/// let rows = builder.dynamic_size("rows", 1, 64)?;
/// let x = builder.input("x", DType::F32, [rows, 3.into()])?;
/// let before = builder.state("total", DType::F32, [3])?;
/// let total = builder.add(before, builder.sum(x, &[0], false)?)?;
/// builder.update(before, total)?;
/// builder.output(total)?;
/// builder.finish()?.write(Vec::new())?;
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Debug)]
pub struct Builder {
    compiler: Compiler,
    ops: Ops,
    /// The dynamic sizes that inputs may have.
    declared: Vec<Symbol>,
    /// The position of each state, by the tensor that the user has for it.
    states: HashMap<Tensor, usize>,
    /// Whether an earlier call has run, once a state needs to know.
    started: Option<ir::Tensor>,
}

impl Builder {
    pub(crate) fn new(compiler: Compiler) -> Self {
        let ops = Ops::new(compiler.method_context());
        Self { compiler, ops, declared: Vec::new(), states: HashMap::new(), started: None }
    }

    /// A size from `min` to `max`, which the first input that has it sets on each call.
    pub fn dynamic_size(&mut self, name: &str, min: i64, max: i64) -> Result<Size> {
        ensure!(
            1 <= min && min <= max,
            invalid!("the size {name:?} cannot run from {min} to {max}")
        );
        ensure!(max <= MAX_INT, over_limit!("the size {name:?} may be {MAX_INT} at most"));
        let symbol = self.ops.lock().cx.input_symbol(min, max);
        self.declared.push(symbol);
        Ok(symbol.into())
    }

    /// Adds the method's next input.
    pub fn input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Result<Tensor> {
        let place = || format!("input {name:?}");
        let shape = checked_shape(shape).within(place)?;
        let mut inner = self.ops.lock();
        // All is checked first, so that a failure leaves no input behind.
        let mut defined = inner.symbols.clone();
        for size in &shape {
            let symbol = size.as_linear().map(|(_, symbol, _)| symbol);
            defined.extend(symbol.filter(|symbol| self.declared.contains(symbol)));
            let mut is_known = true;
            size.for_each_symbol(&mut |symbol| is_known &= defined.contains(&symbol));
            ensure!(
                is_known,
                invalid!(
                    "input {name:?}: the size {size} comes from another builder, \
                     or follows from no earlier axis"
                )
            );
        }
        let mut earlier = inner.symbols.clone();
        let id = inner.cx.add_input(name, Type::new(dtype, shape), &mut earlier).within(place)?;
        let id = inner.cx.as_language_input(id, true).within(place)?;
        inner.symbols = defined;
        Ok(inner.tensor(id))
    }

    /// Adds a tensor that starts as zeros and lasts from call to call, and gives what it holds
    /// when a call begins. Its shape is fixed.
    pub fn state(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Result<Tensor> {
        let ty = checked_shape(shape).and_then(|shape| state_type(Type::new(dtype, shape)));
        let (state, x) =
            self.ops.add_state(name, dtype, ty.within(|| format!("state {name:?}"))?.shape);
        self.states.insert(x, state);
        Ok(x)
    }

    /// As [`Builder::state`], but the first call finds `start` in it.
    pub fn state_from(&mut self, name: &str, start: impl Into<TensorData>) -> Result<Tensor> {
        let TensorData { weight: start, file } = start.into();
        self.ops.lock().cx.notes_mut().files.extend(file);
        let place = || format!("state {name:?}");
        let shape = checked_shape(start.shape().iter().copied()).within(place)?;
        state_type(Type::new(start.dtype(), shape)).within(place)?;
        let inner = self.ops.lock();
        let start = inner.cx.program_mut().add_constant(name.into(), start);
        let (state, id) = inner.cx.add_state_from(name, start, &mut self.started).within(place)?;
        inner.cx.update_state(state, id.into())?;
        self.states.insert(inner.tensor(id), state);
        Ok(inner.tensor(id))
    }

    /// Sets what the next call finds in a state, cast and broadcast as by `copy_`.
    /// `state` itself keeps its value within this call. The last update counts.
    pub fn update(&mut self, state: Tensor, value: Tensor) -> Result<()> {
        let position = self.states.get(&state);
        let position = position.ok_or_else(|| invalid!("{state} is no state of this builder"))?;
        self.ops.set_state(*position, value)
    }

    /// Adds the method's next output.
    pub fn output(&mut self, tensor: Tensor) -> Result<()> {
        self.ops.add_output(tensor)
    }

    /// Compiles the program, as the method `forward`.
    pub fn finish(self) -> Result<Compiled> {
        self.compiler.methods().builder(FORWARD, self)?.finish()
    }

    pub(crate) fn into_parts(self) -> (Compiler, Cx, BTreeMap<String, usize>) {
        let calls = std::mem::take(&mut self.ops.lock().calls);
        (self.compiler, self.ops.into_context(), calls)
    }
}

impl Deref for Builder {
    type Target = Ops;

    fn deref(&self) -> &Ops {
        &self.ops
    }
}

fn state_type(ty: Type) -> Result<Type> {
    ty.dtype.code()?;
    let is_fixed = ty.shape.iter().all(|size| size.fixed().is_some());
    ensure!(is_fixed && !ty.is_empty(), invalid!("{ty} is empty or has a dynamic size"));
    Ok(ty)
}
