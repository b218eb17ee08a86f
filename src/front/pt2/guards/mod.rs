//! Reads `guards_code`: what export assumed of the inputs' sizes in order to follow one path
//! through the model. The graph is right only for the calls on which these hold.

mod inputs;
mod numeric;
mod size_one;
mod symbolic;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::RangeInclusive;

use indexmap::IndexSet;

use self::inputs::Inputs;
use self::size_one::Axes;
use self::syntax::{Expr, Function};
use self::tree::Arguments;
use super::schema::Program;
use crate::base::error::{Result, over_limit, unsupported};
use crate::base::size::{Size, Symbol};
use crate::front::graph::{Graph, Guard};

/// These bound the time that all of a program's guards take: their text, and the parts of them
/// that are evaluated size by size.
const MAX_TOTAL_BYTES: usize = 1 << 20;
const MAX_EVALUATIONS: usize = 1 << 22;
/// A guard that is tried size by size may hold on this many separate ranges.
const MAX_RANGES: usize = 64;
const MAX_COMPLEXITY: usize = 1000;
const MAX_QUOTED_CHARACTERS: usize = 300;

/// Adds the guards to the graph. One that no call could check is refused.
pub(super) fn read(program: &Program, graph: &mut Graph) -> Result<()> {
    if !program.guards_code.is_empty() {
        let texts = program.guards_code.iter().map(|text| &**text);
        graph.guards = translate(texts, graph, Arguments::of(&program.graph_module))?;
    }
    Ok(())
}

fn translate<'t>(
    texts: impl Iterator<Item = &'t str>,
    graph: &Graph,
    arguments: Option<Arguments>,
) -> Result<Vec<Guard>> {
    let mut reader = Reader {
        inputs: Inputs::new(graph, arguments),
        axes: Axes::of(graph),
        bytes_left: MAX_TOTAL_BYTES,
        evaluations_left: MAX_EVALUATIONS,
    };
    let mut guards = Vec::new();
    for text in texts.collect::<IndexSet<_>>() {
        let guard = reader.guard(text).map_err(|cause| {
            let quoted: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
            let cut = if quoted.len() < text.len() { "..." } else { "" };
            unsupported!(
                "export's guard {quoted:?}{cut} cannot be checked, because {cause}; export with \
                 those sizes fixed or with a lower Dim(max=...), or take the branch out of the model"
            )
        })?;
        guards.extend(Some(guard).filter(|guard| guard.truth != 1));
    }
    Ok(guards)
}

struct Reader<'g> {
    inputs: Inputs<'g>,
    axes: Axes,
    bytes_left: usize,
    evaluations_left: usize,
}

impl Reader<'_> {
    fn guard(&mut self, text: &str) -> Result<Guard> {
        let left = self.bytes_left.checked_sub(text.len());
        self.bytes_left = left.ok_or_else(|| over_limit!("the guards are over 1 MiB long"))?;
        let (mut guard, text) = syntax::parse(text, &self.inputs)?;
        let compares_stride =
            matches!(guard, Expr::Apply(Function::Unequal, _)) && text.contains(".stride(");
        self.axes.allow_one(&mut guard);
        let truth = symbolic::truth(&guard)
            .filter(|truth| truth.complexity() <= MAX_COMPLEXITY && truth.fits_32_bits());
        let truth = match truth {
            // This only notes that the example had gaps in memory, which no call's tensor has.
            Some(truth) if truth == 0 && compares_stride => Some(Size::ONE),
            Some(truth) if truth.fixed().is_some() => Some(truth),
            _ if self.only_excludes_one(&guard) => Some(Size::ONE),
            _ => truth.or_else(|| self.by_trying(&guard)),
        };
        let truth =
            truth.ok_or_else(|| unsupported!("the runtime's integers cannot compute it"))?;
        Ok(Guard { truth, text })
    }

    /// Whether this is another way to say that an axis is not 1.
    fn only_excludes_one(&mut self, guard: &Expr) -> bool {
        only_symbol(guard).is_some_and(|symbol| {
            symbol.min == 1
                && numeric::holds(guard, 1) == Some(false)
                && self.axes.contains(symbol)
                && self.ranges(guard, symbol, 1).is_some_and(|found| found == [2..=symbol.max])
        })
    }

    /// The truth of a guard on one size, from its value at each.
    fn by_trying(&mut self, guard: &Expr) -> Option<Size> {
        let symbol = only_symbol(guard)?;
        let (size, ranges) = (Size::from(symbol), self.ranges(guard, symbol, MAX_RANGES)?);
        let within =
            |range: &RangeInclusive<i64>| size.is_ge(*range.start()) * size.is_le(*range.end());
        Some(ranges.iter().map(within).fold(Size::ZERO, |sum, each| sum + each))
            .filter(Size::fits_32_bits)
    }

    /// Where the guard holds, if that is found in time and is at most `most` ranges.
    fn ranges(
        &mut self,
        guard: &Expr,
        symbol: Symbol,
        most: usize,
    ) -> Option<Vec<RangeInclusive<i64>>> {
        let mut parts = 0;
        guard.visit(&mut |part| {
            parts += 1 + if let Expr::Int(size) = part { size.complexity() } else { 0 }
        });
        let count = usize::try_from(symbol.max - symbol.min + 1).ok()?;
        (count.checked_mul(parts)? <= self.evaluations_left).then_some(())?;
        let mut ranges: Vec<RangeInclusive<i64>> = Vec::new();
        for size in symbol.min..=symbol.max {
            self.evaluations_left -= parts;
            match (numeric::holds(guard, size)?, ranges.last_mut()) {
                (false, _) => {}
                (true, Some(last)) if *last.end() == size - 1 => *last = *last.start()..=size,
                (true, _) => ranges.push(size..=size),
            }
            (ranges.len() <= most).then_some(())?;
        }
        Some(ranges)
    }
}

/// The one symbol that a guard depends on. Any will do for a guard that depends on none.
fn only_symbol(guard: &Expr) -> Option<Symbol> {
    let mut symbols = IndexSet::new();
    guard.visit(&mut |part| {
        if let Expr::Int(size) = part {
            size.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol));
        }
    });
    let any = Symbol { id: 0, min: 0, max: 0 };
    (symbols.len() <= 1).then(|| symbols.first().copied().unwrap_or(any))
}
