//! Which handler serves which op.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;

use super::{Args, Cx, Value};
use crate::Result;
use crate::base::error::unsupported;
use crate::front::graph::split_overload;

type Handler = Arc<dyn Fn(&Cx, &Args) -> Result<Value> + Send + Sync>;

/// Handlers by `aten.add.Tensor` for one overload, or by `aten.add` for all the others.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    handlers: HashMap<String, Handler>,
}

impl Registry {
    /// The handlers that this crate has.
    pub fn standard() -> Arc<Registry> {
        static STANDARD: LazyLock<Arc<Registry>> = LazyLock::new(|| {
            let mut ops = Registry::default();
            super::aten::register(&mut ops);
            super::complex::register(&mut ops);
            super::control::register(&mut ops);
            super::inplace::register(&mut ops);
            super::mlx::register(&mut ops);
            super::python::register(&mut ops);
            super::quantized::register(&mut ops);
            super::libraries::register(&mut ops);
            Arc::new(ops)
        });
        STANDARD.clone()
    }

    /// Registers a handler under each of the space-separated names, in the `aten` namespace.
    pub fn aten<R: Into<Value>>(
        &mut self,
        names: &str,
        handler: impl Fn(&Cx, &Args) -> Result<R> + Send + Sync + 'static,
    ) {
        self.add("aten", names, handler);
    }

    pub fn add<R: Into<Value>>(
        &mut self,
        namespace: &str,
        names: &str,
        handler: impl Fn(&Cx, &Args) -> Result<R> + Send + Sync + 'static,
    ) {
        self.insert(namespace, names, Arc::new(move |cx, args| handler(cx, args).map(Into::into)));
    }

    /// Registers a handler in place of those of this name and of its overloads.
    pub fn replace(
        &mut self,
        op: &str,
        handler: impl Fn(&Cx, &Args) -> Result<Value> + Send + Sync + 'static,
    ) {
        self.handlers.retain(|name, _| split_overload(name).0 != op);
        self.handlers.insert(op.into(), Arc::new(handler));
    }

    fn insert(&mut self, namespace: &str, names: &str, handler: Handler) {
        for name in names.split_whitespace() {
            let replaced = self.handlers.insert([namespace, name].join("."), handler.clone());
            debug_assert!(replaced.is_none(), "{namespace}.{name} has two handlers");
        }
    }

    pub fn has(&self, op: &str) -> bool {
        self.find(op).is_ok()
    }

    pub(super) fn find(&self, op: &str) -> Result<&Handler> {
        let found = self.handlers.get(op).or_else(|| self.handlers.get(split_overload(op).0));
        // A builder's caller may leave out `.default`.
        let found = found.or_else(|| self.handlers.get(&format!("{op}.default")));
        let reason = || {
            super::aten::linalg::reason_for_lack(op).unwrap_or(if op.starts_with("aten.") {
                "no handler lowers this op"
            } else {
                FOREIGN
            })
        };
        found.ok_or_else(|| unsupported!("{}", reason()))
    }
}

/// The ops that have a handler, in alphabetical order.
///
/// A name such as `aten.add` stands for every overload, and for the in-place form `aten.add_`.
/// A handler may still refuse some arguments.
pub fn supported_ops() -> Vec<String> {
    let mut names: Vec<String> = Registry::standard().handlers.keys().cloned().collect();
    names.retain(|name| !name.starts_with(super::inplace::NAMESPACE));
    names.sort_unstable();
    names
}

const FOREIGN: &str = "no handler lowers this op; write one with Compiler::handler, declare its CPU \
    kernel with Compiler::kernel, or move it out of the exported model";
