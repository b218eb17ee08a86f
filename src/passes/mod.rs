//! Steps on a finished program, one file each. See `docs/reference/performance.md`.

mod activations;
mod affine;
mod anchor;
mod attention;
mod bytes;
mod caches;
mod cast;
mod checks;
mod constants;
mod conversation;
mod cse;
mod experts;
mod fold;
mod forward_writes;
mod heads;
mod indices;
mod kernels;
mod last_token;
mod layout;
mod masks;
mod matching;
mod norms;
mod peaks;
mod quantize;
mod quantized;
mod rewrite;
mod roles;
mod rope;
mod rowwise;
mod scales;
mod schedule;
mod scores;
mod sdpa;
mod sharing;
mod siblings;
mod simplify;
mod sorted;
mod stored;
mod verdicts;
mod workarounds;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

pub(crate) use self::anchor::anchor_states;
pub(crate) use self::caches::cache_capacities;
pub(crate) use self::last_token::computed_type;
pub(crate) use self::quantize::{Candidate, QuantizedUse, Tuned, isolate, quantize_beside};
pub(crate) use self::sharing::Sharing;
pub(crate) use self::siblings::joins;
use crate::base::error::Within;
use crate::base::quantization::Policy;
use crate::ir::Program;
use crate::ops::Cx;
use crate::weights::{Quantized, Weight};
use crate::{DType, Quantization, Result};

/// Is shown the program after each pass, with that pass's name.
pub(crate) type Dump = Arc<dyn Fn(&str, &Program) + Send + Sync>;

type Codes = HashMap<(Weight, Quantization), Quantized>;

#[derive(Clone)]
pub(crate) struct Options {
    pub optimize: bool,
    pub dtype: Option<DType>,
    /// Each weight's codes, where it must come out the same with and without an adapter beside it.
    pub shared_codes: Option<Arc<Mutex<Codes>>>,
    pub quantization: Policy,
    pub tuned: Arc<Tuned>,
    pub sharing: Arc<Sharing>,
    pub dump: Option<Dump>,
}

type Run = fn(&Cx, &Options) -> Result<()>;

struct Pass {
    name: &'static str,
    /// Whether it only optimises, and can be turned off.
    is_optional: bool,
    run: Run,
}

const fn optional(name: &'static str, run: Run) -> Pass {
    Pass { name, is_optional: true, run }
}

const fn always(name: &'static str, run: Run) -> Pass {
    Pass { name, is_optional: false, run }
}

const QUANTIZE: &str = "quantize";
const SIBLINGS: &str = "siblings";

/// The first shows a dump the program as it came. Folding follows the fusions, which could no
/// longer recognise ranges and rotary tables.
const PASSES: &[Pass] = &[
    always("lower", |_, _| Ok(())),
    optional("bytes", bytes::run),
    optional("experts", experts::run),
    optional("simplify", simplify::run),
    optional("caches", caches::run),
    always("forward-writes", forward_writes::run),
    optional("indices", indices::run),
    optional("norms", norms::run),
    optional("activations", activations::run),
    optional("rope", rope::run),
    optional("attention", attention::run),
    optional("sdpa", sdpa::run),
    always("last-token", last_token::run),
    optional("heads", heads::run),
    always("scores", scores::run),
    optional("fold", fold::run),
    optional("layout", layout::run),
    optional("scales", scales::run),
    always("cast", cast::run),
    always(QUANTIZE, quantize::run),
    always("quantized", quantized::run),
    optional(SIBLINGS, siblings::run),
    optional("clean-up", simplify::run),
    optional("sorted", sorted::run),
    always("verdicts", verdicts::run),
    always("workarounds", workarounds::run),
    always("kernels", kernels::run),
    optional("schedule", schedule::run),
    optional("checks", checks::run),
    optional("peaks", peaks::run),
    always("anchor", anchor::run),
    optional("conversation", conversation::run),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|pass| pass.name)
}

pub(crate) fn run(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter())
}

pub(crate) fn run_until_quantizing(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter().take_while(|pass| pass.name != QUANTIZE))
}

/// The first half of [`run`]. What the second joins depends on the program's other methods.
pub(crate) fn run_until_joining(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter().take_while(|pass| pass.name != SIBLINGS))
}

pub(crate) fn run_from_joining(cx: &Cx, options: &Options) -> Result<()> {
    run_each(cx, options, PASSES.iter().skip_while(|pass| pass.name != SIBLINGS))
}

fn run_each(cx: &Cx, options: &Options, passes: impl Iterator<Item = &'static Pass>) -> Result<()> {
    for Pass { name, run, .. } in passes.filter(|pass| options.optimize || !pass.is_optional) {
        let verify =
            |()| if cfg!(debug_assertions) { cx.program().verify(cx.target()) } else { Ok(()) };
        run(cx, options).and_then(verify).within(|| format!("the {name} pass"))?;
        if let Some(dump) = &options.dump {
            cx.program_mut().remove_dead_code();
            dump(name, &cx.program());
        }
    }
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
        let (quantization, tuned, sharing) = Default::default();
        Self {
            optimize: true,
            dtype: None,
            shared_codes: None,
            quantization,
            tuned,
            sharing,
            dump: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Options");
        fields.field("optimize", &self.optimize).field("dtype", &self.dtype);
        fields.field("quantization", &self.quantization).finish_non_exhaustive()
    }
}
