//! ExecuTorch's CPU kernels, which run what the delegate cannot.

mod adapters;
mod signature;

use wildmatch::WildMatch;

pub(crate) use self::adapters::{adapt, kernel_op};
pub(crate) use self::signature::Signature;
use crate::Result;
use crate::base::error::Within;
use crate::front::graph::split_overload;

/// What the user chose.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Whether an op that cannot be lowered is an error, even if it has a kernel.
    pub is_off: bool,
    pub keep_on_cpu: Vec<WildMatch>,
    pub schemas: Vec<String>,
    /// Whether float64 is computed in float32 with no proof that it comes out the same.
    pub narrows_float64: bool,
}

impl Options {
    /// The kernels that the user declared.
    pub fn kernels(&self) -> Result<Vec<Signature>> {
        let parse = |schema: &String| {
            Signature::parse(schema).within(|| format!("the kernel schema {schema:?}"))
        };
        self.schemas.iter().map(parse).collect()
    }

    /// The first pattern that names the op.
    pub fn pattern_for(&self, op: &str) -> Option<&WildMatch> {
        self.keep_on_cpu.iter().find(|pattern| names(pattern, op))
    }
}

/// Whether a pattern names the op, or the op whose kernel would run it.
pub(crate) fn names(pattern: &WildMatch, op: &str) -> bool {
    let forms = [op, kernel_op(op)].into_iter().flat_map(|op| [op, split_overload(op).0]);
    let mut forms = forms.flat_map(|form| [form, form.trim_start_matches("aten.")]);
    forms.any(|form| pattern.matches(form))
}
