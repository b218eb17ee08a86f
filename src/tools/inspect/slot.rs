//! A delegate's slots of both kinds, as one type.

use std::fmt::{self, Display, Formatter};

use crate::wire::{OpNode, SlotType, SlotVariant, Tid, Vid};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Tensor(Tid),
    Integer(Vid),
}

impl Slot {
    /// `None` for the kinds that the runtime does not implement.
    pub fn of(slot: &SlotVariant) -> Option<Self> {
        match slot.slot_type {
            SlotType::TensorSlot => Some(Self::Tensor(Tid(slot.idx))),
            SlotType::IntValueSlot => Some(Self::Integer(Vid(slot.idx))),
            _ => None,
        }
    }

    /// The operands of any node but Scan.
    pub fn reads(node: &OpNode) -> Vec<Self> {
        let mut slots = Vec::new();
        node.for_each_input(&mut |tid| slots.push(Self::Tensor(tid)));
        node.for_each_vid_input(&mut |vid| slots.push(Self::Integer(vid)));
        slots
    }

    /// The results of any node but Scan.
    pub fn writes(node: &OpNode) -> Vec<Self> {
        let mut slots = Vec::from_iter(node.vid_output().map(Self::Integer));
        node.for_each_output(&mut |tid| slots.push(Self::Tensor(tid)));
        slots
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tid) => tid.fmt(f),
            Self::Integer(vid) => vid.fmt(f),
        }
    }
}
