//! Flattens the pickled arguments with which a model was exported.

use super::{Id, Object, Saved, Stored};
use crate::base::array::Array;
use crate::base::error::{Result, ensure, over_limit, unsupported};
use crate::weights::Weight;

/// Samples are read into memory, and a short pickle can name one storage many times.
const MAX_SAMPLE_BYTES: usize = 1 << 30;

impl Saved {
    /// The values inside tuples, lists, dictionaries and dataclasses, in order.
    pub fn leaves(&self) -> Result<Vec<Option<Array>>> {
        let mut leaves = Vec::new();
        self.add_leaves(self.pickle.root, 0, &mut leaves)?;
        let total = leaves.iter().flatten().map(Weight::byte_len).fold(0, usize::saturating_add);
        ensure!(
            total <= MAX_SAMPLE_BYTES,
            over_limit!("the inputs take {total} bytes; the limit is {MAX_SAMPLE_BYTES}")
        );
        leaves.iter().map(|leaf| leaf.as_ref().map(Weight::read).transpose()).collect()
    }

    fn add_leaves(&self, id: Id, depth: u32, leaves: &mut Vec<Option<Weight>>) -> Result<()> {
        self.step(depth, 16)?;
        let mut add = |&item: &Id| self.add_leaves(item, depth + 1, leaves);
        let leaf = match &self.pickle[id] {
            Object::Sequence(items) => return items.iter().try_for_each(add),
            Object::Dict(items) => return items.iter().skip(1).step_by(2).try_for_each(add),
            Object::Call { .. } if self.is_tensor(id) => match self.tensor(id, depth)? {
                Stored::Plain(tensor) => Some(tensor),
                Stored::Subclass(class) => {
                    return Err(unsupported!("an input is a {:?}", class.class));
                }
            },
            // Export leaves out the fields of a dataclass that are None.
            Object::Call { state: Some(fields), .. } => {
                let fields = self.entries(*fields)?;
                let values = fields.iter().map(|(_, value)| value);
                return values
                    .filter(|&&value| !matches!(self.pickle[value], Object::None))
                    .try_for_each(add);
            }
            // A named tuple.
            Object::Call { args, .. } => return add(args),
            Object::Bool(value) => Some(Weight::from_array(Array::from_slice(&[], &[*value])?)),
            Object::Int(value) => Some(Weight::from_array(Array::from_slice(&[], &[*value])?)),
            Object::Float(value) => Some(Weight::from_array(Array::from_slice(&[], &[*value])?)),
            _ => None,
        };
        leaves.push(leaf);
        Ok(())
    }
}
