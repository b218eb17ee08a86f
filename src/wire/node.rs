//! What can be done with any node: its name, its slots and its text.
//!
//! Slots are visited in the order of the schema's fields. Results are the fields `out`, `outs` and
//! `outputs`, except in Scan, whose tensors all count as inputs.

use std::fmt::{self, Display, Formatter};

use super::table::{Presence, Role, Union};
use super::value::{Slot, SlotMut};
use super::{OpNode, Tid, Vid};
use crate::Result;

impl OpNode {
    /// The name of the node's table, less `Node`.
    pub(crate) fn name(&self) -> &'static str {
        let name = self.member().1.layout().name;
        name.strip_suffix("Node").unwrap_or(name)
    }

    /// The node's position in the schema's union, counted from 1.
    pub(crate) fn tag(&self) -> u8 {
        self.member().0
    }

    pub(crate) fn for_each_input(&self, visit: &mut (impl FnMut(Tid) + ?Sized)) {
        self.tensors(Role::Plain, visit);
    }

    pub(crate) fn inputs(&self) -> smallvec::SmallVec<[Tid; 4]> {
        let mut inputs = smallvec::SmallVec::new();
        self.for_each_input(&mut |input| inputs.push(input));
        inputs
    }

    /// The destination of an update, which the runtime refuses to take from a constant's slot.
    pub(crate) fn updated(&self) -> Option<Tid> {
        match self {
            Self::SliceUpdate(update) => Some(update.dst),
            Self::IndexCopy(update) => Some(update.dst),
            _ => None,
        }
    }

    /// Whether the same operands always give the same results, and nothing else happens.
    pub(crate) fn is_repeatable(&self) -> bool {
        !matches!(self, Self::RandomBits(_) | Self::UpdateAndAttend(_) | Self::MetalKernel(_))
    }

    pub(crate) fn for_each_input_mut(&mut self, visit: &mut (impl FnMut(&mut Tid) + ?Sized)) {
        self.tensors_mut(Role::Plain, visit);
    }

    /// A copy that reads other values.
    pub(crate) fn with_inputs(&self, mut replace: impl FnMut(Tid) -> Tid) -> Self {
        let mut node = self.clone();
        node.for_each_input_mut(&mut |x| *x = replace(*x));
        node
    }

    pub(crate) fn try_with_inputs(&self, replace: impl FnMut(Tid) -> Result<Tid>) -> Result<Self> {
        let mut new =
            self.inputs().into_iter().map(replace).collect::<Result<Vec<_>>>()?.into_iter();
        Ok(self.with_inputs(|old| new.next().unwrap_or(old)))
    }

    pub(crate) fn for_each_output(&self, visit: &mut (impl FnMut(Tid) + ?Sized)) {
        self.tensors(Role::Result, visit);
    }

    pub(crate) fn output_count(&self) -> usize {
        let mut count = 0;
        self.for_each_output(&mut |_| count += 1);
        count
    }

    pub(crate) fn for_each_output_mut(&mut self, visit: &mut (impl FnMut(&mut Tid) + ?Sized)) {
        self.tensors_mut(Role::Result, visit);
    }

    pub(crate) fn for_each_vid_input(&self, visit: &mut (impl FnMut(Vid) + ?Sized)) {
        self.scalars(Role::Plain, visit);
    }

    pub(crate) fn for_each_vid_input_mut(&mut self, visit: &mut dyn FnMut(&mut Vid)) {
        self.member_mut().slots_mut(Role::Plain, &mut |slot| {
            if let SlotMut::Scalar(vid) = slot {
                visit(vid);
            }
        });
    }

    pub(crate) fn vid_output(&self) -> Option<Vid> {
        let mut output = None;
        self.scalars(Role::Result, &mut |vid| output = Some(vid));
        output
    }

    pub(crate) fn vid_output_mut(&mut self) -> Option<&mut Vid> {
        let mut output = None;
        self.member_mut().slots_mut(Role::Result, &mut |slot| {
            if let SlotMut::Scalar(vid) = slot {
                output = Some(vid);
            }
        });
        output
    }

    fn tensors(&self, role: Role, visit: &mut (impl FnMut(Tid) + ?Sized)) {
        self.member().1.slots(role, &mut |slot| {
            if let Slot::Tensor(tid) = slot {
                visit(tid);
            }
        });
    }

    fn tensors_mut(&mut self, role: Role, visit: &mut (impl FnMut(&mut Tid) + ?Sized)) {
        self.member_mut().slots_mut(role, &mut |slot| {
            if let SlotMut::Tensor(tid) = slot {
                visit(tid);
            }
        });
    }

    fn scalars(&self, role: Role, visit: &mut (impl FnMut(Vid) + ?Sized)) {
        self.member().1.slots(role, &mut |slot| {
            if let Slot::Scalar(vid) = slot {
                visit(vid);
            }
        });
    }
}

/// `t5 = Add a=t1 b=t2`. Optional fields are left out when they are absent or empty.
impl Display for OpNode {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut results = Vec::new();
        self.for_each_output(&mut |tid| results.push(tid.to_string()));
        results.extend(self.vid_output().map(|vid| vid.to_string()));
        if !results.is_empty() {
            write!(f, "{} = ", results.join(", "))?;
        }
        f.write_str(self.name())?;
        for (field, value) in self.member().1.fields() {
            let is_absent = field.presence == Presence::Optional && value.is_empty();
            if field.role != Role::Result && !is_absent {
                write!(f, " {}=", field.name)?;
                value.show(f)?;
            }
        }
        Ok(())
    }
}
