//! Which ExecuTorch release added each node and field.

use super::OpNode;
use crate::Target;

impl OpNode {
    /// The oldest release that knows this node and would drop none of its fields.
    pub(crate) fn oldest_release(&self) -> Target {
        match self {
            Self::GatherMm(n) if n.sorted_indices_flag.is_some() => Target::V1_5,
            Self::GatherQmm(n) if n.sorted_indices_flag.is_some() => Target::V1_5,
            _ => {
                let tag = self.tag();
                Target::ALL
                    .iter()
                    .copied()
                    .find(|target| tag <= target.last_tag())
                    .unwrap_or_default()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::*;

    #[test]
    fn nodes_and_fields_need_the_release_that_added_them() {
        let sorted_indices_flag = Some(IntOrVid::Literal(1));
        let cases: [(OpNode, Target); 10] = [
            (BitwiseAndNode::default().into(), Target::V1_3),
            (BitwiseOrNode::default().into(), Target::V1_4),
            (RandomBitsNode::default().into(), Target::V1_4),
            (UpdateAndAttendNode::default().into(), Target::V1_5),
            (FlipNode::default().into(), Target::V1_5),
            (CummaxNode::default().into(), Target::V1_6),
            (GatherMmNode::default().into(), Target::V1_3),
            (GatherQmmNode::default().into(), Target::V1_3),
            (GatherMmNode { sorted_indices_flag, ..Default::default() }.into(), Target::V1_5),
            (GatherQmmNode { sorted_indices_flag, ..Default::default() }.into(), Target::V1_5),
        ];
        for (node, release) in cases {
            assert_eq!(node.oldest_release(), release, "{node}");
        }
    }
}
