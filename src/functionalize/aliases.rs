//! Keeps the tensors that share memory in step.
//!
//! They form a tree, whose root owns the memory. A write is not carried up at once: the path from
//! the root to the last view written stays open, and closes only as far as a later read needs.
//! Other views are made again when they are next read. So a write costs nothing for the aliases
//! that are not read, however many there are.

use foldhash::HashMap;

use super::views::Link;
use super::{Pass, layout};
use crate::Result;
use crate::error::{ensure, unsupported};
use crate::graph::{Arg, Source, ValueId};

#[derive(Default)]
pub(super) struct Aliases {
    /// The tensor that each value of the original graph names.
    named: HashMap<ValueId, usize>,
    /// The values that a dissolved region bound to plain numbers.
    literals: HashMap<ValueId, Arg>,
    tensors: Vec<Alias>,
    trees: Vec<Tree>,
}

struct Alias {
    tree: usize,
    /// The parent, and the value that it had when `first` was made from it.
    parent: Option<(usize, ValueId)>,
    first: ValueId,
    latest: ValueId,
    /// How many of the tree's writes `latest` has seen.
    writes_seen: usize,
    is_open: bool,
    may_overlap: bool,
}

struct Tree {
    /// From the root down. Each but the last still lacks the latest value of the next.
    open: Vec<usize>,
    writes: usize,
    last_writer: Source,
    is_certain: bool,
}

impl Aliases {
    pub fn is_written(&self, value: ValueId) -> bool {
        self.tree_of(value).is_some_and(|tree| tree.writes > 0)
    }

    /// The value that owns the memory of this one, if that is known.
    pub fn owner(&self, value: ValueId) -> Option<ValueId> {
        let Some(tree) = self.tree_of(value) else { return Some(value) };
        tree.is_certain.then(|| self.tensors[tree.open[0]].first)
    }

    fn tree_of(&self, value: ValueId) -> Option<&Tree> {
        self.named.get(&value).map(|&tensor| &self.trees[self.tensors[tensor].tree])
    }

    /// A value that is not known as a view owns its memory.
    fn tensor(&mut self, value: ValueId) -> usize {
        *self.named.entry(value).or_insert_with(|| {
            let (root, last_writer) = (self.tensors.len(), Source::default());
            self.tensors.push(Alias {
                tree: self.trees.len(),
                parent: None,
                first: value,
                latest: value,
                writes_seen: 0,
                is_open: true,
                may_overlap: false,
            });
            self.trees.push(Tree { open: vec![root], writes: 0, last_writer, is_certain: true });
            root
        })
    }

    /// The tensors from this one upwards, until before the first that `stops`; and that one.
    fn climb(&self, mut tensor: usize, stops: impl Fn(&Alias) -> bool) -> (Vec<usize>, usize) {
        let mut path = Vec::new();
        while let Some((parent, _)) = self.tensors[tensor].parent
            && !stops(&self.tensors[tensor])
        {
            path.push(std::mem::replace(&mut tensor, parent));
        }
        (path, tensor)
    }
}

impl Pass<'_> {
    /// Makes `name` another name of a tensor.
    pub(super) fn rename(&mut self, name: ValueId, value: ValueId) {
        let tensor = self.aliases.tensor(value);
        self.aliases.named.insert(name, tensor);
    }

    /// As [`Pass::rename`], for any argument.
    pub(super) fn bind(&mut self, name: ValueId, arg: &Arg) {
        match arg {
            Arg::Value(value) => match self.aliases.literals.get(value).cloned() {
                Some(literal) => self.bind(name, &literal),
                None => self.rename(name, *value),
            },
            literal => _ = self.aliases.literals.insert(name, literal.clone()),
        }
    }

    /// Notes a view that was just made from the latest value of its parent.
    pub(super) fn add_view(&mut self, link: Link) {
        let source = self.read(link.parent);
        let parent = self.aliases.tensor(link.parent);
        let Aliases { named, tensors, trees, .. } = &mut self.aliases;
        let Alias { tree, may_overlap, .. } = tensors[parent];
        trees[tree].is_certain &= link.is_certain;
        named.insert(link.view, tensors.len());
        tensors.push(Alias {
            tree,
            parent: Some((parent, source)),
            first: link.view,
            latest: link.view,
            writes_seen: trees[tree].writes,
            is_open: false,
            may_overlap: may_overlap || link.may_overlap,
        });
    }

    /// The value that holds what this tensor has now.
    pub(super) fn read(&mut self, value: ValueId) -> ValueId {
        let Some(&tensor) = self.aliases.named.get(&value) else { return value };
        self.refresh(tensor);
        self.aliases.tensors[tensor].latest
    }

    pub(super) fn read_arg(&mut self, arg: &mut Arg) {
        match arg {
            Arg::Value(value) => match self.aliases.literals.get(value) {
                Some(literal) => *arg = literal.clone(),
                None => *value = self.read(*value),
            },
            Arg::List(items) => items.iter_mut().for_each(|item| self.read_arg(item)),
            _ => {}
        }
    }

    pub(super) fn write(&mut self, target: ValueId, update: ValueId, by: &Source) -> Result<()> {
        let tensor = self.aliases.tensor(target);
        self.check_write(tensor, target, update)?;
        self.refresh(tensor);
        let (path, _) = self.aliases.climb(tensor, |alias| alias.is_open);
        let Aliases { tensors, trees, .. } = &mut self.aliases;
        let tree = &mut trees[tensors[tensor].tree];
        path.iter().for_each(|&opened| tensors[opened].is_open = true);
        tree.open.extend(path.into_iter().rev());
        (tree.writes, tree.last_writer) = (tree.writes + 1, by.clone());
        tensors[tensor].latest = update;
        if tensors[tensor].may_overlap {
            // The write may show elsewhere in the view itself, so reads must come from the root.
            let (root, tree) = (tree.open[0], tensors[tensor].tree);
            self.close_to(root);
            self.aliases.trees[tree].writes += 1;
        }
        Ok(())
    }

    fn check_write(&self, tensor: usize, target: ValueId, update: ValueId) -> Result<()> {
        let owner = self.aliases.owner(target).ok_or_else(|| {
            unsupported!("the archive does not record which tensors share the memory it writes")
        })?;
        let is_input = self.inputs.contains(&owner);
        ensure!(
            !(is_input && self.record(owner).is_some_and(layout::repeats_elements)),
            unsupported!(
                "it writes {:?}, whose elements share memory",
                self.graph.value(owner).name
            )
        );
        let (Some(old), Some(new)) = (self.record(target), self.record(update)) else {
            return Ok(());
        };
        let mut sizes = old.shape.iter().flatten().zip(new.shape.iter().flatten());
        let resizes = old.shape.len() != new.shape.len() || sizes.any(|(a, b)| a.known_ne(b));
        let is_shared = is_input || self.aliases.tensors[tensor].parent.is_some();
        ensure!(!(resizes && is_shared), unsupported!("it resizes a view, an input or a weight"));
        Ok(())
    }

    fn refresh(&mut self, tensor: usize) {
        let tree = self.aliases.tensors[tensor].tree;
        let writes = self.aliases.trees[tree].writes;
        let (stale, known) =
            self.aliases.climb(tensor, |alias| alias.is_open || alias.writes_seen == writes);
        if self.aliases.tensors[known].is_open {
            self.close_to(known);
        }
        for view in stale.into_iter().rev() {
            self.follow("inplace.view_again", view, None);
        }
    }

    /// Carries writes up until this open tensor has them all.
    fn close_to(&mut self, tensor: usize) {
        let tree = self.aliases.tensors[tensor].tree;
        while let Some(view) = self.aliases.trees[tree].open.pop_if(|last| *last != tensor) {
            self.aliases.tensors[view].is_open = false;
            self.follow("inplace.write_back", view, Some(self.aliases.tensors[view].latest));
        }
    }

    /// Brings a view in step with its parent: by writing `update` back, or else by viewing again.
    fn follow(&mut self, op: &str, view: usize, update: Option<ValueId>) {
        let Alias { tree, parent, first, .. } = self.aliases.tensors[view];
        let Some((parent, source)) = parent else { return };
        let base = self.aliases.tensors[parent].latest;
        let (changed, like) = if update.is_some() { (parent, base) } else { (view, first) };
        let (result, writer) = (self.twin(like), self.aliases.trees[tree].last_writer.clone());
        let args = [("source", source), ("view", first), ("base", base)].into_iter();
        let args = args.chain(update.map(|update| ("update", update)));
        self.emit(op, args.map(|(name, value)| (name, Arg::Value(value))), result, &writer);
        self.aliases.tensors[changed].latest = result;
        self.aliases.tensors[view].writes_seen = self.aliases.trees[tree].writes;
    }
}
