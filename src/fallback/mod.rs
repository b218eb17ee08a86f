//! Runs ops on the CPU, between delegates. See `docs/fallback.md`.

mod adapters;
mod cut;
mod signature;
mod stages;

pub(crate) use self::adapters::{adapt, kernel_op};
pub(crate) use self::cut::plan_method;
pub(crate) use self::signature::Signature;
use crate::Result;
use crate::error::Within;
use crate::graph::split_overload;

/// What the user chose.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Whether an op that cannot be lowered is an error, even if it has a kernel.
    pub is_off: bool,
    pub keep_on_cpu: Vec<String>,
    pub schemas: Vec<String>,
}

impl Options {
    /// The kernels that the user declared.
    pub fn kernels(&self) -> Result<Vec<Signature>> {
        let parse = |schema: &String| {
            Signature::parse(schema).within(|| format!("the kernel schema {schema:?}"))
        };
        self.schemas.iter().map(parse).collect()
    }

    /// The first pattern that names the op, or the op whose kernel would run it.
    pub fn pattern_for(&self, op: &str) -> Option<&str> {
        let is_named = |pattern: &str, op: &str| {
            let (base, _) = split_overload(op);
            let forms = [op, base].into_iter();
            let mut forms = forms.flat_map(|form| [form, form.trim_start_matches("aten.")]);
            forms.any(|form| matches_glob(pattern, form))
        };
        let mut patterns = self.keep_on_cpu.iter().map(String::as_str);
        patterns.find(|pattern| is_named(pattern, op) || is_named(pattern, kernel_op(op)))
    }
}

/// `*` stands for any text.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let rest = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(end));
    let find_all = |rest| {
        middle
            .split('*')
            .try_fold(rest, |rest: &str, part| rest.split_once(part).map(|(_, after)| after))
    };
    rest.and_then(find_all).is_some()
}
