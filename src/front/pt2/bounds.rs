//! Gives each of a program's symbols its bounds.

use foldhash::{HashMap, HashMapExt};
use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use super::schema::{self, Program, SymInt, TensorMeta};
use super::{ReadOptions, expression};
use crate::base::error::{Result, Within, ensure, invalid, try_map};
use crate::base::size::{Shape, Size, Symbol};
use crate::front::graph::{DEFAULT_BOUND, Layout, TensorRecord};

/// ExecuTorch plans memory for inputs and outputs at their bounds. The default bound of a batch
/// axis is halved, down to [`LEAST_BATCH_BOUND`], while they would take more than this.
const PLANNED_BYTES: i64 = 1 << 30;
const LEAST_BATCH_BOUND: i64 = 8;

/// The runtime's integers have 32 bits, so these stand for "no bound".
const LEAST: i64 = i32::MIN as i64;
const GREATEST: i64 = i32::MAX as i64;

/// Evaluates the sizes of one program.
pub(super) struct Sizes {
    symbols: HashMap<String, Symbol>,
    parsed: HashMap<String, Option<Size>>,
}

/// What the archive says of a symbol.
#[derive(Clone, Copy)]
struct Bounds {
    min: i64,
    max: i64,
}

/// How the caller's arguments use a symbol.
#[derive(Default)]
struct Usage {
    /// The first place that has it, for messages.
    place: String,
    /// The least value at which every axis that has it is at least 1; `None` if no axis does.
    least: Option<i64>,
    example: i64,
    /// Whether it is anything but a first axis.
    beyond_batch: bool,
}

impl Sizes {
    /// Also returns the warning about the symbols that got a default bound.
    pub fn new(program: &Program, options: &ReadOptions) -> Result<(Self, Option<String>)> {
        if let Some(bound) = options.default_bound {
            ensure!(
                (1..=GREATEST).contains(&bound),
                invalid!("the default bound must be from 1 to {GREATEST}, not {bound}")
            );
        }
        let recorded = recorded_bounds(program)?;
        let usages = usages(program)?;
        let mut batch_bound = DEFAULT_BOUND;
        loop {
            let (mut bounds, mut defaults) = (recorded.clone(), Vec::new());
            for (name, usage) in &usages {
                let Bounds { min, max } =
                    bounds.entry(name).or_insert(Bounds { min: 0, max: GREATEST });
                // Export records 2 for a size that it merely assumed not to be 0 or 1.
                let lowest = if *min == 2 && *max > 2 { 1 } else { *min };
                *min = lowest.max(usage.least.unwrap_or(LEAST)).min(*max);
                if *max == GREATEST {
                    let default = if usage.beyond_batch { DEFAULT_BOUND } else { batch_bound };
                    let chosen = options.default_bound.unwrap_or(default.max(usage.example));
                    *max = chosen.clamp(*min, GREATEST);
                    defaults.push(format!("{} is limited to {max}", usage.place));
                }
            }
            let symbols = bounds.into_iter().zip(0..).map(|((name, Bounds { min, max }), id)| {
                (name.to_owned(), Symbol { id, min, max })
            });
            let mut sizes = Self { symbols: symbols.collect(), parsed: HashMap::new() };
            if defaults.is_empty() {
                return Ok((sizes, None));
            }
            if batch_bound <= LEAST_BATCH_BOUND || sizes.planned_bytes(program) <= PLANNED_BYTES {
                let warning = format!(
                    "the export gives no upper bound, so {}; set another with \
                     Compiler::default_bound, or export with Dim(max=...)",
                    defaults.join(", ")
                );
                return Ok((sizes, Some(warning)));
            }
            batch_bound /= 2;
        }
    }

    /// `None` if no integer expression describes the size.
    pub fn get(&mut self, size: &SymInt) -> Result<Option<Size>> {
        let text: &str = match size {
            SymInt::Int(value) => return Ok(Some((*value).into())),
            SymInt::Expression { expr_str, .. } => expr_str,
        };
        if let Some(size) = self.parsed.get(text) {
            return Ok(size.clone());
        }
        let size = expression::parse(text, &mut |name| {
            if is_float_symbol(name) {
                return None;
            }
            let unbounded = Symbol { id: self.symbols.len() as u32, min: LEAST, max: GREATEST };
            Some((*self.symbols.entry(name.into()).or_insert(unbounded)).into())
        })?;
        self.parsed.insert(text.into(), size.clone());
        Ok(size)
    }

    pub fn record(&mut self, json: &RawValue) -> Result<TensorRecord> {
        let meta = TensorMeta::parse(json.get())?;
        let dtype = meta.checked_dtype()?;
        let shape = try_map(&meta.sizes, |size| self.get(size))?;
        let is_negative = shape.iter().flatten().any(|size| size.upper_bound() < 0);
        ensure!(!is_negative, invalid!("a size is negative"));
        let strides: Option<Shape> =
            meta.strides.iter().map(|x| self.get(x)).collect::<Result<_>>()?;
        let layout = strides
            .filter(|strides| strides.len() == shape.len())
            .zip(self.get(&meta.storage_offset)?)
            .map(|(strides, offset)| Layout { strides, offset });
        Ok(TensorRecord { dtype, shape, layout })
    }

    /// The room that the caller's tensors take, leaving out axes that have no bound yet.
    fn planned_bytes(&mut self, program: &Program) -> i64 {
        let graph = &program.graph_module.graph;
        let names =
            user_inputs(program).chain(graph.outputs.iter().filter_map(|output| output.name()));
        let mut total = 0i64;
        for tensor in names
            .collect::<IndexSet<_>>()
            .into_iter()
            .filter_map(|name| graph.tensor_values.get(name))
        {
            let Ok(tensor) = self.record(tensor) else { continue };
            let bounds = tensor.shape.iter().flatten().map(Size::upper_bound);
            let bounds = bounds.filter(|&bound| bound < GREATEST);
            total =
                total.saturating_add(bounds.fold(tensor.dtype.size() as i64, i64::saturating_mul));
        }
        total
    }
}

fn is_float_symbol(name: &str) -> bool {
    name.starts_with('z')
}

fn user_inputs<'p>(program: &'p Program) -> impl Iterator<Item = &'p str> {
    program.graph_module.signature.input_specs.iter().filter_map(|spec| match spec {
        schema::InputSpec::UserInput { arg } => arg.name(),
        _ => None,
    })
}

fn recorded_bounds<'p>(program: &'p Program) -> Result<IndexMap<&'p str, Bounds>> {
    let mut found = IndexMap::<&str, Bounds>::new();
    for (key, range) in &program.range_constraints {
        let Some((scale, name, offset)) = linear_key(key) else { continue };
        let narrow = |bound: i128| bound.clamp(LEAST.into(), GREATEST.into()) as i64;
        let within = |bound: &i64| (LEAST + 1..GREATEST).contains(bound);
        let min = range
            .min_val
            .map(narrow)
            .filter(within)
            .map_or(LEAST, |min| ceil_div(min - offset, scale));
        let max = range
            .max_val
            .map(narrow)
            .filter(within)
            .map_or(GREATEST, |max| (max - offset).div_euclid(scale));
        let bounds = found.entry(name).or_insert(Bounds { min, max });
        if name == &**key {
            bounds.min = min;
        }
        bounds.max = bounds.max.min(max).min(GREATEST);
        ensure!(bounds.min <= bounds.max, invalid!("the range of {:?} is empty", &**key));
    }
    Ok(found)
}

/// Splits a key such as `s0`, `s0 - 1` or `2*s0 + 1` into scale, symbol and offset.
fn linear_key(key: &str) -> Option<(i64, &str, i64)> {
    let number = |digits: &str| digits.parse::<i32>().ok().map(i64::from);
    let (term, offset) = match (key.split_once(" + "), key.split_once(" - ")) {
        (Some((term, offset)), _) => (term, number(offset)?),
        (_, Some((term, offset))) => (term, -number(offset)?),
        _ => (key, 0),
    };
    let (scale, name) = term.split_once('*').unwrap_or(("1", term));
    let is_symbol = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    Some((number(scale).filter(|&scale| scale > 0 && is_symbol)?, name, offset))
}

fn ceil_div(dividend: i64, positive: i64) -> i64 {
    dividend.div_euclid(positive) + i64::from(dividend.rem_euclid(positive) != 0)
}

fn usages(program: &Program) -> Result<IndexMap<String, Usage>> {
    let graph = &program.graph_module.graph;
    let mut usages = IndexMap::new();
    for input in user_inputs(program).collect::<IndexSet<_>>() {
        let tensor = graph.tensor_values.get(input).map(|json| TensorMeta::parse(json.get()));
        let tensor = tensor.transpose().within(|| format!("input {input:?}"))?;
        let axes = tensor.iter().flat_map(|tensor| &tensor.sizes);
        let axes = axes.enumerate().map(|(axis, size)| (Some(axis), size));
        for (axis, size) in axes.chain(graph.sym_int_values.get(input).map(|size| (None, size))) {
            note_usage(&mut usages, input, axis, size).within(|| format!("input {input:?}"))?;
        }
    }
    Ok(usages)
}

/// Notes the symbols of one axis of an input, or of an integer input.
fn note_usage(
    usages: &mut IndexMap<String, Usage>,
    input: &str,
    axis: Option<usize>,
    size: &SymInt,
) -> Result<()> {
    let SymInt::Expression { expr_str, hint } = size else { return Ok(()) };
    let size = expression::parse(expr_str, &mut |name| {
        let entry = usages.entry(name.to_owned());
        let id = entry.index() as u32;
        let usage = entry.or_insert_with(|| Usage {
            place: match axis {
                Some(axis) => format!("axis {axis} of {input:?}"),
                None => format!("the integer {input:?}"),
            },
            ..Usage::default()
        });
        usage.beyond_batch |= axis != Some(0);
        usage.least = usage.least.max(axis.map(|_| 1));
        Some(Symbol { id, min: LEAST, max: GREATEST }.into())
    })?;
    let Some((scale @ 1.., symbol, offset)) = size.and_then(|size| size.as_linear()) else {
        return Ok(());
    };
    let solve = |value: i64| ceil_div(value.saturating_sub(offset), scale);
    let usage = &mut usages[symbol.id as usize];
    usage.least = usage.least.max(axis.map(|_| solve(1)));
    usage.example = hint.as_ref().and_then(|hint| hint.as_int).map_or(usage.example, solve);
    Ok(())
}
