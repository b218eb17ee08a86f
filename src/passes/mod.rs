//! Steps on a finished program, one file each. See `docs/optimization.md`.

mod activations;
mod affine;
mod anchor;
mod attention;
mod caches;
mod cast_model;
mod constants;
mod cse;
mod fold;
mod indices;
mod layout;
mod masks;
mod norms;
mod quantize;
mod quantized;
mod rewrite;
mod rope;
mod scales;
mod schedule;
mod sdpa;
mod siblings;
mod simplify;
mod stored;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::anchor::anchor_states;
pub(crate) use self::quantize::{Twin, quantize_beside};
use self::rewrite::{Rule, rewrite, rewrite_if_any};
use crate::error::Within;
use crate::ir::Program;
use crate::ops::Cx;
use crate::quantization::Policy;
use crate::wire::OpNode;
use crate::{DType, Result};

/// Is shown the program after each pass, with that pass's name.
pub(crate) type Dump = Arc<dyn Fn(&str, &Program) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Options {
    pub optimize: bool,
    pub dtype: Option<DType>,
    pub quantization: Policy,
    pub dump: Option<Dump>,
}

enum Pass {
    /// Keeps the results, and can be turned off.
    Optional(fn(&Cx) -> Result<()>),
    Always(fn(&Cx, &Options) -> Result<()>),
}
use Pass::{Always, Optional};

const QUANTIZE: &str = "quantize";

/// Folding comes after the fusions, which could no longer recognise ranges and rotary tables.
const PASSES: &[(&str, Pass)] = &[
    ("simplify", Optional(clean_up)),
    ("caches", Optional(caches::write_slices)),
    ("indices", Optional(|cx| with_clean_up(cx, has(cx, indices::is_sign), &mut indices::rule))),
    ("norms", Optional(|cx| rewrite_if_any(cx, norms::is_sign, &mut norms::rule))),
    ("activations", Optional(activations::fuse)),
    ("rope", Optional(|cx| rewrite_if_any(cx, rope::is_sign, &mut rope::rule))),
    (
        "attention",
        Optional(|cx| with_clean_up(cx, has(cx, attention::is_sign), &mut attention::rule)),
    ),
    ("sdpa", Optional(sdpa::trim_operands)),
    ("fold", Optional(fold::fold_constants)),
    ("layout", Optional(|cx| layout::carry_channels_last(cx).and_then(|()| clean_up(cx)))),
    ("scales", Optional(scales::fold_scales)),
    (
        "cast",
        Always(|cx, options| {
            options.dtype.map_or(Ok(()), |dtype| cast_model::cast_model(cx, dtype))
        }),
    ),
    (QUANTIZE, Always(|cx, options| quantize::quantize(cx, &options.quantization))),
    ("quantized", Always(|cx, _| quantized::use_packed_weights(cx))),
    ("siblings", Optional(siblings::join_siblings)),
    ("clean-up", Optional(clean_up)),
    (
        "schedule",
        Optional(|cx| {
            schedule::schedule(&mut cx.program_mut());
            Ok(())
        }),
    ),
    ("anchor", Always(|cx, _| anchor::anchor_states(&mut cx.program_mut()))),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|&(name, _)| name)
}

pub(crate) fn run(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter())
}

pub(crate) fn run_until_quantizing(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter().take_while(|(name, _)| *name != QUANTIZE))
}

fn run_each(
    cx: &Cx,
    options: &Options,
    passes: impl Iterator<Item = &'static (&'static str, Pass)>,
) -> Result<()> {
    for (name, pass) in passes {
        let done = match pass {
            Optional(_) if !options.optimize => continue,
            Optional(pass) => pass(cx),
            Always(pass) => pass(cx, options),
        };
        let verify =
            |()| if cfg!(debug_assertions) { cx.program().verify(cx.target()) } else { Ok(()) };
        done.and_then(verify).within(|| format!("the {name} pass"))?;
        if let Some(dump) = &options.dump {
            cx.program_mut().remove_dead_code();
            dump(name, &cx.program());
        }
    }
    Ok(())
}

fn clean_up(cx: &Cx) -> Result<()> {
    with_clean_up(cx, false, &mut |_, _, _| Ok(None))
}

fn has(cx: &Cx, is_kind: fn(&OpNode) -> bool) -> bool {
    cx.program().may_have(is_kind)
}

/// Rewrites by a rule, and in the same walk simplifies and merges equal nodes.
///
/// There is no walk if the rule cannot match and nothing has changed since the last one.
fn with_clean_up(cx: &Cx, may_match: bool, rule: &mut Rule) -> Result<()> {
    let revision = || Some(cx.program().revision());
    if cx.program().history.cleaned == revision() && !may_match {
        return Ok(());
    }
    let mut seen = cse::Seen::default();
    rewrite(cx, &mut |cx, node, out| {
        for rule in [&mut simplify::rule as &mut Rule, &mut masks::rule, &mut *rule] {
            if let Some(better) = rule(cx, node, out)? {
                return Ok(Some(better));
            }
        }
        Ok(seen.twin(cx, node, out))
    })?;
    let cleaned = revision();
    cx.program_mut().history.cleaned = cleaned;
    Ok(())
}

impl Options {
    /// Whether they trade precision for size.
    pub fn rounds(&self) -> bool {
        self.dtype.is_some() || !self.quantization.is_off()
    }

    pub fn without_rounding(&self) -> Self {
        Self { optimize: self.optimize, ..Self::default() }
    }

    /// Only the passes that every program needs.
    pub fn plain() -> Self {
        Self { optimize: false, ..Self::default() }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { optimize: true, dtype: None, quantization: Policy::default(), dump: None }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Options");
        fields.field("optimize", &self.optimize).field("dtype", &self.dtype);
        fields.field("quantization", &self.quantization).finish_non_exhaustive()
    }
}
