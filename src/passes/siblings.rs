//! Runs the linear layers that read one value, such as query, key and value, as one product.

use foldhash::HashMap;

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
    let groups = if options.optimize { groups(linears(cx)?) } else { Vec::new() };
    let members = |group: Vec<Linear>| group.into_iter().map(|linear| linear.member).collect();
    let uses = cx.program_mut().remove_dead_code();
    let used = (0..).zip(uses).filter(|&(_, uses)| uses > 0);
    Ok(Joins {
        groups: groups.into_iter().map(members).collect(),
        constants: used.filter_map(|(id, _)| cx.weight(Tid(id))).collect(),
    })
}

pub(super) fn run(cx: &Cx, Options { sharing, .. }: &Options) -> Result<()> {
    let families = groups(linears(cx)?);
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
    let mut products = vec![None; groups.len()];
    rewrite(cx, &mut |cx, _, out| {
        let Some(&Some((index, ref rows))) = places.get(out.0 as usize) else { return Ok(None) };
        let product = products[index].map_or_else(|| joined(cx, &groups[index]), Ok)?;
        products[index] = Some(product);
        cx.slice(product, cx.rank(product) - 1, rows.start, rows.end).map(Some)
    })
}

/// What siblings have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Family {
    x: Tensor,
    block: usize,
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
        let layout = |table: &Stored| match *table.data.shape() {
            [_, width] if table.has_one_use => Some((table.data.dtype(), width)),
            _ => None,
        };
        let layouts = tables.iter().map(layout).collect::<Option<_>>()?;
        let family = Family { x, block: cx.block_of(out), packing, tables: layouts };
        let mut linear = Self { family, member, tables, bias: None, out };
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
fn linears(cx: &Cx) -> Result<Vec<Linear>> {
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
        if let Some(linear) = Linear::of(cx, node, out) {
            positions[out.0 as usize] = Some(found.len() as u32);
            found.push(linear);
        }
    })?;
    Ok(found)
}

/// The sets of two or more siblings.
fn groups(linears: Vec<Linear>) -> Vec<Vec<Linear>> {
    let (mut groups, mut open) = (Vec::<Vec<Linear>>::new(), HashMap::default());
    for linear in linears {
        let bytes = linear.tables[0].data.byte_len();
        let (index, total) = open.entry(linear.family.clone()).or_insert((0, usize::MAX));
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

/// The results of all the siblings, side by side.
fn joined(cx: &Rewriter, group: &[&Linear]) -> Result<Tensor> {
    let (first, x) = (&group[0], cx.current(group[0].family.x));
    let join = |named: &Stored, parts: Vec<Weight>| -> Result<Tensor> {
        let name = format!("{}+{}", named.name, group.len() - 1);
        Ok(cx.program_mut().add_constant(name.into(), Weight::concat(parts)?))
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
