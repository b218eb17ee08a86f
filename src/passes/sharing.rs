//! Decides which siblings may be joined when several methods store a weight once.
//!
//! A joined weight is shared only if every method joins the same parts in the same order.

use foldhash::HashMap;

use crate::weights::Weight;

/// A layer's weight as it is stored, and its axis of outputs.
pub(super) type Member = (Weight, usize);

/// What a method would join if it were alone.
pub(crate) struct Joins {
    pub(super) groups: Vec<Vec<Member>>,
    /// Every constant that it reads, joined or not.
    pub(super) constants: Vec<Weight>,
}

/// How the methods use each weight, by the fingerprint under which the file stores it once.
#[derive(Default)]
pub(crate) struct Sharing(HashMap<u64, Uses>);

#[derive(Default)]
struct Uses {
    /// The method of each constant that holds the weight.
    methods: Vec<usize>,
    /// The method, group and axis of each layer that would join it.
    groups: Vec<[usize; 3]>,
    /// Its position in the first of those groups.
    position: Option<usize>,
}

impl Sharing {
    pub fn between(methods: &[Joins]) -> Self {
        let mut weights = HashMap::<u64, Uses>::default();
        for (method, joins) in methods.iter().enumerate() {
            for weight in &joins.constants {
                weights.entry(weight.fingerprint()).or_default().methods.push(method);
            }
            for (group, members) in joins.groups.iter().enumerate() {
                for (position, (weight, axis)) in members.iter().enumerate() {
                    let uses = weights.entry(weight.fingerprint()).or_default();
                    uses.groups.push([method, group, *axis]);
                    uses.position.get_or_insert(position);
                }
            }
        }
        weights.retain(|_, uses| uses.methods.first() != uses.methods.last());
        Self(weights)
    }

    /// Divides siblings into the sets that every method which has them can join alike.
    pub(super) fn divide<'a, T>(
        &self,
        siblings: Vec<T>,
        weight: impl Fn(&T) -> &'a Weight,
    ) -> Vec<Vec<T>> {
        if self.0.is_empty() {
            return vec![siblings];
        }
        let uses = |sibling: &T| self.0.get(&weight(sibling).fingerprint());
        let (mut parts, mut by_groups) = (Vec::<Vec<T>>::new(), HashMap::default());
        for sibling in siblings {
            let part = match uses(&sibling) {
                // Some method needs it on its own.
                Some(uses) if uses.groups.len() < uses.methods.len() => parts.len(),
                uses => *by_groups.entry(uses.map(Uses::company)).or_insert(parts.len()),
            };
            parts.resize_with(parts.len().max(part + 1), Vec::new);
            parts[part].push(sibling);
        }
        for part in &mut parts {
            part.sort_by_cached_key(|sibling| uses(sibling).map(|uses| uses.position));
        }
        parts
    }
}

impl Uses {
    /// Equal for weights that lie in the same groups, and are turned alike from one to the next.
    fn company(&self) -> Vec<[usize; 3]> {
        let turned =
            |&[method, group, axis]: &[usize; 3]| [method, group, axis ^ self.groups[0][2]];
        self.groups.iter().map(turned).collect()
    }
}
