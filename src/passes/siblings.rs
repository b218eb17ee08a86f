//! Runs the linear layers that read one value, such as query, key and value, as one product.

use std::borrow::Borrow;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::Options;
use super::rewrite::{Rewriter, rewrite, survey};
use super::sharing::{Joins, Member};
use super::stored::Stored;
use crate::ir::{Tensor, node};
use crate::ops::Cx;
use crate::weights::Weight;
use crate::wire::{OpNode, Tid};
use crate::{DType, Result};

/// The most bytes of weights that are joined, far below what one Metal buffer holds.
const MAX_JOINED_BYTES: usize = 1 << 30;

/// What [`run`] would do to a method that is alone.
pub(crate) fn joins(cx: &Cx, options: &Options) -> Result<Joins> {
    let groups = if options.optimize { groups(linears(cx, options)?) } else { Vec::new() };
    let groups = IndexSet::<_>::from_iter(groups.iter().map(|group| members(group)));
    let uses = cx.program_mut().remove_dead_code();
    let used = (0..).zip(uses).filter(|&(_, uses)| uses > 0);
    Ok(Joins {
        groups: groups.into_iter().collect(),
        constants: used.filter_map(|(id, _)| cx.weight(Tid(id))).collect(),
    })
}

pub(super) fn run(cx: &Cx, options: &Options) -> Result<()> {
    let (families, sharing) = (groups(linears(cx, options)?), &options.sharing);
    let divided = families
        .iter()
        .flat_map(|family| sharing.divide(family.iter().collect(), |linear| &linear.member.0));
    let groups: Vec<Vec<&Linear>> = divided.filter(|group| group.len() > 1).collect();
    if groups.is_empty() {
        return Ok(());
    }
    let mut places = vec![None; cx.program().value_count()];
    for (index, group) in groups.iter().enumerate() {
        let mut start = 0;
        for linear in group {
            places[linear.out.0 as usize] = Some((index, start..start + linear.rows()));
            start += linear.rows();
        }
    }
    let (mut products, mut constants) = (vec![None; groups.len()], HashMap::default());
    rewrite(cx, &mut |cx, _, out| {
        let Some(&Some((index, ref rows))) = places.get(out.0 as usize) else { return Ok(None) };
        let product =
            products[index].map_or_else(|| joined(cx, &groups[index], &mut constants), Ok)?;
        products[index] = Some(product);
        cx.slice(product, cx.rank(product) - 1, rows.start, rows.end).map(Some)
    })
}

/// What siblings have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Family {
    x: Tensor,
    block: usize,
    /// Whether they may be an adapter's, which must not join a base's.
    is_apart: bool,
    /// Mode, bits and group size.
    packing: Option<(String, i32, i32)>,
    /// The dtype and width of each table.
    tables: Vec<(DType, usize)>,
}

struct Linear {
    family: Family,
    member: Member,
    /// Matrices with a row for each output: the weight, or its codes, scales and biases.
    tables: Vec<Stored>,
    /// How many instructions read those.
    readers: usize,
    bias: Option<Stored>,
    out: Tensor,
}

impl Linear {
    fn of(cx: &Rewriter, node: &OpNode, out: Tensor) -> Option<Self> {
        let (x, member, tables, packing, bias) = match node {
            OpNode::Addmm(n) => {
                let (mut weight, axis) = Stored::of_linear(cx, n)?;
                let member = (weight.data.clone(), axis);
                weight.data = weight.data.permute(&[axis, 1 - axis]).ok()?;
                (n.mat1, member, vec![weight], None, n.bias)
            }
            OpNode::QuantizedMatmul(n) if n.transpose => {
                let tables = [n.w, n.scales].into_iter().chain(n.biases);
                let tables = tables.map(|x| Stored::of(cx, x)).collect::<Option<_>>()?;
                (
                    n.x,
                    (cx.weight(n.w)?, 0),
                    tables,
                    Some((n.mode.to_string(), n.bits, n.group_size)),
                    None,
                )
            }
            _ => return None,
        };
        let readers = tables[0].readers?;
        let layout = |table: &Stored| match *table.data.shape() {
            [_, width] if table.readers == Some(readers) => Some((table.data.dtype(), width)),
            _ => None,
        };
        let layouts = tables.iter().map(layout).collect::<Option<_>>()?;
        let family =
            Family { x, block: cx.block_of(out), is_apart: false, packing, tables: layouts };
        let mut linear = Self { family, member, tables, readers, bias: None, out };
        if let Some(bias) = bias {
            linear.bias = Some(linear.as_bias(cx, bias)?);
        }
        Some(linear)
    }

    fn rows(&self) -> usize {
        self.tables[0].data.shape()[0]
    }

    /// A constant with one entry for each output, as a vector.
    fn as_bias(&self, cx: &Rewriter, x: Tensor) -> Option<Stored> {
        let mut bias = Stored::of(cx, x)?;
        let fits =
            bias.data.shape().last() == Some(&self.rows()) && cx.rank(x) <= cx.rank(self.out);
        bias.data = bias.data.reshape(&[self.rows()]).ok().filter(|_| fits)?;
        Some(bias)
    }
}

/// Every linear layer that could join others, in order.
fn linears(cx: &Cx, options: &Options) -> Result<Vec<Linear>> {
    let (mut found, mut positions) = (Vec::<Linear>::new(), vec![None; cx.program().value_count()]);
    survey(cx, |cx, node, out| {
        // A quantised layer's bias is an Add of its own.
        if let OpNode::Add(n) = node
            && let Some(position) = positions[n.a.0 as usize]
            && let linear @ Linear { bias: None, .. } = &mut found[position as usize]
            && (cx.uses(n.a), cx.block_of(out)) == (1, linear.family.block)
            && let Some(bias) = linear.as_bias(cx, n.b)
        {
            (linear.bias, linear.out) = (Some(bias), out);
        }
        if let Some(mut linear) = Linear::of(cx, node, out) {
            linear.family.is_apart =
                options.shared_codes.is_some() && !linear.tables[0].role.is_trained();
            positions[out.0 as usize] = Some(found.len() as u32);
            found.push(linear);
        }
    })?;
    Ok(found)
}

fn members<L: Borrow<Linear>>(group: &[L]) -> Vec<Member> {
    group.iter().map(|linear| linear.borrow().member.clone()).collect()
}

/// The sets that can be joined without growing the file: a weight that has several readers must
/// have the same siblings at each.
fn groups(mut linears: Vec<Linear>) -> Vec<Vec<Linear>> {
    let (all, mut copies) = (siblings(linears.iter()), HashMap::<_, usize>::default());
    all.iter().for_each(|group| *copies.entry(members(group)).or_default() += 1);
    let repeated = all.iter().filter(|group| {
        let copies = copies[&members(group)];
        group.iter().all(|linear| linear.readers == copies)
    });
    let repeated = HashSet::from_iter(repeated.flatten().map(|linear| linear.out));
    linears.retain(|linear| linear.readers == 1 || repeated.contains(&linear.out));
    siblings(linears.into_iter())
}

/// The sets of two or more siblings.
fn siblings<L: Borrow<Linear>>(linears: impl Iterator<Item = L>) -> Vec<Vec<L>> {
    let (mut groups, mut open) = (Vec::<Vec<L>>::new(), HashMap::default());
    for linear in linears {
        let Linear { tables, family, .. } = linear.borrow();
        let bytes = tables[0].data.byte_len();
        let (index, total) = open.entry(family.clone()).or_insert((0, usize::MAX));
        *total = bytes.saturating_add(*total);
        if *total > MAX_JOINED_BYTES {
            (*index, *total) = (groups.len(), bytes);
            groups.push(Vec::new());
        }
        groups[*index].push(linear);
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// The results of all the siblings, side by side. `constants` are those so far, by their parts.
fn joined(
    cx: &Rewriter,
    group: &[&Linear],
    constants: &mut HashMap<Vec<Weight>, Tensor>,
) -> Result<Tensor> {
    let (first, x) = (&group[0], cx.current(group[0].family.x));
    let mut join = |named: &Stored, parts: Vec<Weight>| -> Result<Tensor> {
        let name = format!("{}+{}", named.name, group.len() - 1);
        let whole = Weight::concat(parts.clone())?;
        Ok(*constants
            .entry(parts)
            .or_insert_with(|| cx.program_mut().add_constant(name.into(), whole)))
    };
    // Codes come before their scales and biases, which are computed along with them.
    let table = |index: usize| {
        let parts = group.iter().map(|linear| linear.tables[index].data.clone());
        join(&first.tables[index], parts.collect())
    };
    let tables = (0..first.tables.len()).map(table).collect::<Result<Vec<_>>>()?;
    let dtype = cx.dtype(x);
    let bias_of = |linear: &&Linear| match &linear.bias {
        Some(bias) => Ok(bias.data.clone()),
        None => Weight::zeros(dtype, linear.rows()),
    };
    let named = group.iter().find_map(|linear| linear.bias.as_ref());
    let bias = named.map(|named| join(named, group.iter().map(bias_of).collect::<Result<_>>()?));
    let bias = bias.transpose()?;
    let Some((mode, bits, group_size)) = first.family.packing.clone() else {
        return cx.matmul_add(x, cx.transposed(tables[0])?, bias);
    };
    let (w, scales, biases) = (tables[0], tables[1], tables.get(2).copied());
    let product =
        cx.emit(node!(QuantizedMatmulNode { x, w, scales, biases, group_size, bits, mode }))?;
    bias.map_or(Ok(product), |bias| cx.add(product, bias))
}
