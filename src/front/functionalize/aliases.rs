//! Keeps the tensors that share memory in step.
//!
//! They form a tree, whose root owns the memory. A write is not carried up at once: the path from
//! the root to the last view written stays open, and closes only as far as a later read needs.
//! Other views are made again when they are next read. So a write costs nothing for the aliases
//! that are not read, however many there are.
//!
//! Whether `reshape` or `contiguous` gives a view can depend on a call's sizes. Such a result is in
//! the tree too, and writes cross between it and its parent only on the calls where it is a view.

use foldhash::HashMap;

use super::layout::{both, either};
use super::views::{Link, Sharing};
use super::{Pass, layout};
use crate::Result;
use crate::base::error::{ensure, unsupported};
use crate::base::size::Size;
use crate::front::graph::{Arg, Source, ValueId};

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
    /// The highest tensor whose memory it shares on every call.
    owner: usize,
    /// True on the calls where it shares its parent's memory.
    shares: Size,
    /// True on the calls where `shares` can be trusted.
    is_decided: Size,
    /// True on the calls where it has the recorded strides.
    has_recorded_strides: Size,
    /// True on the calls where `latest` has a write that no parent has yet.
    is_changed: Size,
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

    /// True on the calls that write this owner of memory. It must have been read since the last write.
    pub fn when_written(&self, value: ValueId) -> Size {
        self.alias(value).map_or(Size::ZERO, |alias| alias.is_changed.clone())
    }

    /// The value that owns the memory of this one, if that is known.
    pub fn owner(&self, value: ValueId) -> Option<ValueId> {
        let Some(alias) = self.alias(value) else { return Some(value) };
        self.trees[alias.tree].is_certain.then(|| self.tensors[alias.owner].first)
    }

    pub fn has_recorded_strides(&self, value: ValueId) -> Size {
        self.alias(value).map_or(Size::ONE, |alias| alias.has_recorded_strides.clone())
    }

    fn alias(&self, value: ValueId) -> Option<&Alias> {
        self.named.get(&value).map(|&tensor| &self.tensors[tensor])
    }

    fn tree_of(&self, value: ValueId) -> Option<&Tree> {
        self.alias(value).map(|alias| &self.trees[alias.tree])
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
                owner: root,
                shares: Size::ONE,
                is_decided: Size::ONE,
                has_recorded_strides: Size::ONE,
                is_changed: Size::ZERO,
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
        let Alias { tree, may_overlap, owner, .. } = tensors[parent];
        let Sharing { when, reads_strides, strays } = link.sharing;
        trees[tree].is_certain &= when.is_some();
        let shares = when.unwrap_or(Size::ONE);
        let inherited = tensors[parent].has_recorded_strides.clone();
        named.insert(link.view, tensors.len());
        tensors.push(Alias {
            tree,
            parent: Some((parent, source)),
            first: link.view,
            latest: link.view,
            writes_seen: trees[tree].writes,
            is_open: false,
            may_overlap: may_overlap && shares == 1 || link.may_overlap,
            owner: if shares == 1 { owner } else { tensors.len() },
            shares,
            is_decided: if reads_strides { inherited.clone() } else { Size::ONE },
            has_recorded_strides: both(inherited, strays.negated()),
            is_changed: Size::ZERO,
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
        self.keep_unknown_maker(tensor, by);
        self.refresh(tensor);
        let (path, _) = self.aliases.climb(tensor, |alias| alias.is_open);
        let Aliases { tensors, trees, .. } = &mut self.aliases;
        let tree = &mut trees[tensors[tensor].tree];
        path.iter().for_each(|&opened| tensors[opened].is_open = true);
        tree.open.extend(path.into_iter().rev());
        (tree.writes, tree.last_writer) = (tree.writes + 1, by.clone());
        (tensors[tensor].latest, tensors[tensor].is_changed) = (update, Size::ONE);
        if tensors[tensor].may_overlap {
            // The write may show elsewhere in the view itself, so reads must come from the root.
            let (root, tree) = (tree.open[0], tensors[tensor].tree);
            self.close_to(root);
            self.aliases.trees[tree].writes += 1;
        }
        Ok(())
    }

    /// An op that we do not know may give a view, so it is not dead if its result is written.
    fn keep_unknown_maker(&mut self, tensor: usize, by: &Source) {
        let Aliases { tensors, trees, .. } = &self.aliases;
        let root = tensors[trees[tensors[tensor].tree].open[0]].first;
        if self.of_unknown_ops.remove(&root) {
            self.emit_effect("aten._assert_tensor_metadata.default", ("a", Arg::Value(root)), by);
        }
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
            self.view_again(view);
        }
    }

    /// Carries writes up until this open tensor has them all.
    fn close_to(&mut self, tensor: usize) {
        let tree = self.aliases.tensors[tensor].tree;
        while let Some(view) = self.aliases.trees[tree].open.pop_if(|last| *last != tensor) {
            self.aliases.tensors[view].is_open = false;
            self.write_back(view);
        }
    }

    fn view_again(&mut self, view: usize) {
        let Alias { first, latest, ref shares, .. } = self.aliases.tensors[view];
        let (when, result) = (shares.clone(), self.fresh_like(first));
        let kept = (when != 1).then_some(("kept", latest));
        self.follow("inplace.view_again", view, kept, when, result);
        self.aliases.tensors[view].latest = result;
    }

    fn write_back(&mut self, view: usize) {
        let alias = &mut self.aliases.tensors[view];
        let (Some((parent, _)), update) = (alias.parent, alias.latest) else { return };
        let when = both(std::mem::replace(&mut alias.is_changed, Size::ZERO), alias.shares.clone());
        let result = self.fresh_like(self.aliases.tensors[parent].latest);
        self.follow("inplace.write_back", view, Some(("update", update)), when.clone(), result);
        let parent = &mut self.aliases.tensors[parent];
        (parent.latest, parent.is_changed) = (result, either(parent.is_changed.clone(), when));
    }

    /// Emits the op that brings a view and its parent in step, on the calls where `when` is true.
    fn follow(
        &mut self,
        op: &str,
        view: usize,
        own: Option<(&str, ValueId)>,
        when: Size,
        result: ValueId,
    ) {
        let Alias { tree, parent, first, ref is_decided, .. } = self.aliases.tensors[view];
        let Some((parent, source)) = parent else { return };
        let base = self.aliases.tensors[parent].latest;
        let writer = self.aliases.trees[tree].last_writer.clone();
        let mut args = vec![("source", source), ("view", first), ("base", base)];
        args.extend(own);
        for (name, truth) in [("when", when), ("is_decided", is_decided.clone())] {
            args.extend((truth != 1).then(|| (name, self.truth(truth, &writer))));
        }
        let args = args.into_iter().map(|(name, value)| (name, Arg::Value(value)));
        self.emit(op, args, result, &writer);
        self.aliases.tensors[view].writes_seen = self.aliases.trees[tree].writes;
    }
}
