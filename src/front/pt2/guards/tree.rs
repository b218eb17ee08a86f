//! The containers in which `forward` took its arguments, as export's `in_spec` describes them.

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::inputs::Step;
use crate::front::pt2::schema::GraphModule;

pub(super) struct Arguments {
    /// Of the positional arguments, then of the keywords. Those of `*rest` are `rest_0`, ….
    names: Vec<String>,
    /// A pair of the positional arguments and the keywords.
    root: Tree,
}

struct Tree {
    /// Its leaves are the flattened arguments from this one on.
    first: usize,
    count: usize,
    is_leaf: bool,
    /// One for each child, unless it is a sequence.
    keys: Vec<Step>,
    is_sequence: bool,
    children: Vec<Tree>,
}

#[derive(Deserialize)]
struct Call {
    signature: Option<Signature>,
}

#[derive(Deserialize)]
struct Signature {
    in_spec: String,
    forward_arg_names: Vec<String>,
}

#[derive(Deserialize)]
struct Spec {
    r#type: Option<String>,
    context: Value,
    children_spec: Vec<Spec>,
}

#[derive(Deserialize)]
struct Fields {
    field_names: Vec<String>,
}

impl Arguments {
    /// The JSON parser's own depth limit bounds the tree.
    pub fn of(module: &GraphModule) -> Option<Self> {
        let calls: Vec<&serde_json::value::RawValue> =
            serde_json::from_str(module.module_call_graph?.get()).ok()?;
        let signature = serde_json::from_str::<Call>(calls.first()?.get()).ok()?.signature?;
        let (_protocol, spec): (u32, Spec) = serde_json::from_str(&signature.in_spec).ok()?;
        let tuples = module.treespec_namedtuple_fields;
        let tuples = tuples.and_then(|text| serde_json::from_str(text.get()).ok());
        let root = Tree::new(&spec, 0, &tuples.unwrap_or_default());
        (root.children.len() == 2).then_some(Self { names: signature.forward_arg_names, root })
    }

    pub fn leaf_count(&self) -> usize {
        self.root.count
    }

    pub fn has(&self, name: &str) -> bool {
        self.named(name).is_some()
    }

    /// Which of the flattened arguments a path from the locals of `forward` leads to.
    pub fn position(&self, path: &[Step]) -> Option<usize> {
        let (Step::Key(name), rest) = path.split_first()? else { return None };
        let (start, rest) = match (self.named(name), rest) {
            (Some(tree), _) => (tree, rest),
            (None, [Step::Index(index), rest @ ..]) => {
                (self.named(&format!("{name}_{index}"))?, rest)
            }
            (None, [keyword, rest @ ..]) => (self.root.children[1].child(keyword)?, rest),
            (None, []) => return None,
        };
        let end = rest.iter().try_fold(start, Tree::child)?;
        end.is_leaf.then_some(end.first)
    }

    fn named(&self, name: &str) -> Option<&Tree> {
        let (positional, keywords) = (&self.root.children[0], &self.root.children[1]);
        let found = self.names.iter().zip(&positional.children).find(|(own, _)| *own == name);
        found.map(|(_, tree)| tree).or_else(|| keywords.child(&Step::Key(name.into())))
    }
}

impl Tree {
    fn new(spec: &Spec, first: usize, tuples: &HashMap<String, Fields>) -> Self {
        let is_leaf = spec.r#type.is_none();
        let (mut count, mut children) = (usize::from(is_leaf), Vec::new());
        for child in &spec.children_spec {
            let child = Tree::new(child, first + count, tuples);
            count += child.count;
            children.push(child);
        }
        let kind = spec.r#type.as_deref().unwrap_or_default();
        let is_sequence = matches!(
            kind,
            "builtins.tuple" | "builtins.list" | "collections.deque" | "collections.namedtuple"
        ) || kind.ends_with("immutable_list");
        let keys = match spec.context.as_str().and_then(|name| tuples.get(name)) {
            Some(fields) => Some(fields.field_names.iter().cloned().map(Step::Key).collect()),
            None => keys(&spec.context),
        };
        let keys = keys.filter(|keys| keys.len() == children.len()).unwrap_or_default();
        Self { first, count, is_leaf, keys, is_sequence, children }
    }

    fn child(&self, step: &Step) -> Option<&Tree> {
        self.children.get(match step {
            Step::Index(index) if self.is_sequence => usize::try_from(*index).ok()?,
            _ => self.keys.iter().position(|key| key == step)?,
        })
    }
}

/// A dictionary's keys, or the fields of a dataclass, which come before those that are `None`.
fn keys(context: &Value) -> Option<Vec<Step>> {
    let context = match context {
        Value::String(text) => &serde_json::from_str(text).ok()?,
        other => other,
    };
    let listed = context.get("dict_context").unwrap_or(context).as_array()?;
    let listed = listed.first().and_then(Value::as_array).unwrap_or(listed);
    let step = |key: &Value| match key {
        Value::String(key) => Some(Step::Key(key.clone())),
        other => other.as_i64().map(Step::Index),
    };
    listed.iter().map(step).collect()
}
