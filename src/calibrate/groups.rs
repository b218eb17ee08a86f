//! Sorts the weights into groups that read one input, and so run as one product.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::ir::{Def, Inst, Program, Tensor};
use crate::passes::Candidate;
use crate::wire::OpNode;

/// A weight, and the constant that stands for it.
pub(super) type Member = (Tensor, Candidate);

/// What a product multiplies by a weight.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Operand {
    pub x: Tensor,
    /// For a stack of experts, the indices into `x` and into the stack.
    pub routes: Option<[Option<Tensor>; 2]>,
}

pub(super) struct Group {
    pub members: Vec<Member>,
    /// Each input that can be watched, and the instruction before which it is ready.
    pub sites: Vec<(usize, Operand)>,
    /// Whether one product is all that reads the weights.
    pub has_one_use: bool,
}

impl Group {
    pub fn weight_count(&self) -> usize {
        self.members.iter().map(|(_, own)| own.layer.shape.iter().product::<usize>()).sum()
    }

    pub fn width(&self) -> usize {
        self.members[0].1.width()
    }

    pub fn name(&self) -> &str {
        &self.members[0].1.layer.names[0]
    }
}

/// Those with one use come first, in the program's order.
pub(super) fn groups(program: &Program, members: Vec<Member>) -> Vec<Group> {
    let mut reads = HashMap::<Tensor, Vec<usize>>::new();
    let mut products = HashMap::<Tensor, Vec<Operand>>::new();
    for (index, inst) in program.body.iter().enumerate() {
        inst.for_each_read(&mut |x| reads.entry(x).or_default().push(index));
        if let Some((table, operand)) = product(program, inst) {
            products.entry(table).or_default().push(operand);
        }
    }
    let mut groups = IndexMap::new();
    for member in members {
        let reads = reads.remove(&member.0).unwrap_or_default();
        let mut operands = products.remove(&member.0).unwrap_or_default();
        let has_one_use = reads.len() == 1 && operands.len() == 1;
        operands.retain(|operand| has_one_use || operand.routes.is_none());
        // Each product comes right after the transposition that reads its weight.
        let is_product =
            |&at: &usize| program.body.get(at + 1).and_then(|next| product(program, next));
        let places =
            reads.iter().filter(|at| is_product(at).is_some_and(|found| found.0 == member.0));
        let sites = places.copied().zip(operands.clone()).collect();
        let alone = (!has_one_use).then_some(member.0);
        let new = Group { members: Vec::new(), sites, has_one_use };
        groups.entry((operands, alone)).or_insert(new).members.push(member);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| (!group.has_one_use, group.sites.first().map(|site| site.0)));
    groups
}

fn product(program: &Program, inst: &Inst) -> Option<(Tensor, Operand)> {
    let Inst::Node(node) = inst else { return None };
    let (x, weight, routes) = match &**node {
        OpNode::Addmm(n) => (n.mat1, n.mat2, None),
        OpNode::GatherMm(n) => (n.a, n.b, Some([n.lhs_indices, n.rhs_indices])),
        _ => return None,
    };
    let Def::Node(view) = program.def(weight) else { return None };
    let is_plain = routes.is_some() || program.ty(weight).shape.len() == 2;
    view.inputs().first().filter(|_| is_plain).map(|&table| (table, Operand { x, routes }))
}
