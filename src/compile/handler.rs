//! Handlers that a user's crate adds.

use std::fmt;
use std::sync::Arc;

use crate::base::error::{Within, invalid};
use crate::builder::{Arg, Ops, dotted};
use crate::ops::{Args, Cx, Registry, Value};
use crate::{Compiler, Error, Result};

/// A compiler's handlers: the crate's, then the user's.
#[derive(Clone)]
pub(crate) struct Handlers(pub Arc<Registry>);

impl Default for Handlers {
    fn default() -> Self {
        Self(Registry::standard())
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handlers").finish_non_exhaustive()
    }
}

impl Compiler {
    /// Has `handler` lower an op, in `.pt2` files and in builders, in place of any earlier handler.
    ///
    /// `op` is `namespace.name` or `namespace::name` for every overload, or has `.overload` after
    /// it for one. The handler gives a tensor, or a list of them, with the types that PyTorch
    /// recorded; any other type fails the compile. It refuses a call by returning an [`Error`].
    ///
    /// The ops that it calls go to the handlers that there were before it. So an override can call
    /// the op that it replaces, and a handler must be added after those that it needs.
    ///
    /// ```
    /// use aten_mlx::{Compiler, DType, Tensor};
    ///
    /// let compiler = Compiler::new().handler("mylib::swish", |ops, call| {
    ///     let x: Tensor = call.get("x")?;
    ///     let beta: f64 = call.opt("beta")?.unwrap_or(1.0);
    ///     ops.mul(x, ops.sigmoid(ops.mul(x, beta)?)?)
    /// });
    /// let mut builder = compiler.builder();
    /// let x = builder.input("x", DType::F32, [4])?;
    /// builder.call("mylib::swish", [("x", x.into()), ("beta", 1.5.into())])?;
    /// # Ok::<(), aten_mlx::Error>(())
    /// ```
    pub fn handler<R: Into<Arg>>(
        mut self,
        op: &str,
        handler: impl Fn(&Ops, &Call) -> Result<R> + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.handlers.0.clone();
        Arc::make_mut(&mut self.handlers.0).replace(&dotted(op), move |cx: &Cx, args: &Args| {
            // `Ops` owns its program, so that it needs no lifetime and can be shared by threads.
            let ops = Ops::new(cx.lend(Some(earlier.clone())));
            let result = handler(&ops, &Call { ops: &ops, args }).map(Into::into);
            let result = result.and_then(|arg| ops.lock().value(arg).within(|| "its result"));
            cx.swap(&ops.into_context());
            result
        });
        self
    }
}

/// The arguments with which a [handler](Compiler::handler) is called, by their names in the schema.
///
/// One that was left at its default is absent. One that the handler never reads is refused, so
/// that it cannot be overlooked.
///
/// An argument is read as a [`Tensor`](crate::Tensor), `bool`, `i64`, `f64` or
/// [`Size`](crate::Size), as a `Vec` of one of those, or as a `String` or [`DType`](crate::DType).
/// An integer that differs from call to call is a `Size`, and no `i64`.
pub struct Call<'a> {
    ops: &'a Ops,
    args: &'a Args<'a>,
}

impl Call<'_> {
    /// The op's name, as in `aten.add.Tensor`.
    pub fn op(&self) -> &str {
        self.args.op()
    }

    /// An argument that must be there.
    pub fn get<T: TryFrom<Arg, Error = Error>>(&self, name: &str) -> Result<T> {
        self.opt(name)?.ok_or_else(|| invalid!("the argument {name:?} is missing"))
    }

    /// An argument that may be absent or `None`.
    pub fn opt<T: TryFrom<Arg, Error = Error>>(&self, name: &str) -> Result<Option<T>> {
        self.arg(name).map(T::try_from).transpose().within(|| format!("argument {name:?}"))
    }

    /// An argument of any kind, to pass on to another op.
    pub fn arg(&self, name: &str) -> Option<Arg> {
        let value = self.args.opt::<Value>(name).ok()??;
        Some(self.ops.lock().arg(value))
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("op", &self.op()).finish_non_exhaustive()
    }
}
