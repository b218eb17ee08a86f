//! Branches and loops.

use super::{Arg, Ops, Tensor};
use crate::base::error::{ensure, invalid};
use crate::ops::{Cx, Value};
use crate::{Result, Size, ir};

/// The carried values and the outputs, of one step or of a whole loop.
type Scanned = (Vec<Tensor>, Vec<Tensor>);

impl Ops {
    /// The results of `yes` if the condition holds, and else those of `no`, which must agree with
    /// them in dtypes and ranks. What a side makes can leave it only as a result.
    ///
    /// The condition is a size, which holds unless it is 0, or a tensor of one element, for which the
    /// host waits.
    ///
    /// ```
    /// let mut b = aten_mlx::Compiler::new().builder();
    /// let x = b.input("x", aten_mlx::DType::F32, [1])?;
    /// let y = b.branch(b.gt(x, 0)?, || Ok(vec![b.log(x)?]), || Ok(vec![x]))?;
    /// b.output(y[0])?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn branch(
        &self,
        condition: impl Into<Arg>,
        yes: impl FnOnce() -> Result<Vec<Tensor>>,
        no: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let condition = self.lock().value(condition.into())?;
        let results = self.around(|cx| {
            let is_one = match &condition {
                Value::Tensor(x) => cx.numel(*x) == 1,
                other => matches!(other, Value::Bool(_) | Value::Int(_)),
            };
            ensure!(is_one, invalid!("a condition is a size, or a tensor of one element"));
            cx.branch(condition, || self.inside(cx, yes), || self.inside(cx, no))
        })?;
        Ok(self.tensors(&results))
    }

    /// Runs `step` for each position on the first axis of the `sequences`, of which a call needs at
    /// least one. It gets the carried values, `initial` at first, and that position of each sequence.
    /// It gives the next carried values, and its outputs.
    ///
    /// The result is the last carried values, and the outputs stacked along a first axis.
    ///
    /// ```
    /// let mut b = aten_mlx::Compiler::new().builder();
    /// let rows = b.input("rows", aten_mlx::DType::F32, [5, 3])?;
    /// let zeros = b.mul(b.select(rows, 0, 0.into())?, 0)?;
    /// let (_, running) = b.scan(&[zeros], &[rows], |total, row| {
    ///     let total = b.add(total[0], row[0])?;
    ///     Ok((vec![total], vec![total]))
    /// })?;
    /// b.output(running[0])?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn scan(
        &self,
        initial: &[Tensor],
        sequences: &[Tensor],
        step: impl FnOnce(&[Tensor], &[Tensor]) -> Result<Scanned>,
    ) -> Result<Scanned> {
        let (initial, sequences) = (self.ids(initial)?, self.ids(sequences)?);
        let (carried, outputs) = self.around(|cx| {
            cx.scan(0, &initial, &sequences, |carried, items| {
                let mut count = 0;
                let mut results = self.inside(cx, || {
                    let (next, outputs) = step(&self.tensors(carried), &self.tensors(items))?;
                    count = next.len();
                    Ok([next, outputs].concat())
                });
                self.lock().out_of_reach.extend(carried.iter().chain(items));
                let outputs = results.as_mut().map_or(Vec::new(), |all| all.split_off(count));
                Ok((results?, outputs))
            })
        })?;
        Ok((self.tensors(&carried), self.tensors(&outputs)))
    }

    /// See [`Cx::repeat`].
    pub(crate) fn repeat(
        &self,
        count: &Size,
        initial: &[Tensor],
        step: impl FnOnce(Size, &[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let initial = self.ids(initial)?;
        let last = self.around(|cx| {
            cx.repeat(count, &initial, |number, carried| {
                self.inside(cx, || {
                    self.lock().reveal(&number);
                    step(number, &self.tensors(carried))
                })
            })
        })?;
        Ok(self.tensors(&last))
    }

    /// Builds to learn something, and adds nothing to the program.
    pub(crate) fn trial(&self, build: impl FnOnce() -> Result<()>) -> Result<()> {
        self.around(|cx| cx.block(|| self.inside(cx, || build().map(|()| Vec::new()))).map(drop))
    }

    /// Takes the program out of the lock, for the caller's closures to have it [`Self::inside`].
    fn around<T>(&self, build: impl FnOnce(&Cx) -> Result<T>) -> Result<T> {
        let cx = self.lock().cx.lend(None);
        let result = build(&cx);
        self.lock().cx.swap(&cx);
        result
    }

    fn inside(
        &self,
        cx: &Cx,
        build: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Vec<ir::Tensor>> {
        let (symbols, first) = (self.lock().symbols.clone(), cx.program().body.len());
        self.lock().cx.swap(cx);
        let results = build().and_then(|results| self.ids(&results));
        let mut inner = self.lock();
        inner.cx.swap(cx);
        inner.symbols = symbols;
        inner.out_of_reach.extend(cx.program().body[first..].iter().flat_map(ir::Inst::results));
        results
    }

    fn ids(&self, tensors: &[Tensor]) -> Result<Vec<ir::Tensor>> {
        let inner = self.lock();
        tensors.iter().map(|&x| inner.id(x)).collect()
    }

    /// A branch that is settled at once gives its side's own tensors.
    fn tensors(&self, ids: &[ir::Tensor]) -> Vec<Tensor> {
        let mut inner = self.lock();
        ids.iter().for_each(|id| _ = inner.out_of_reach.remove(id));
        ids.iter().map(|&id| inner.tensor(id)).collect()
    }
}
