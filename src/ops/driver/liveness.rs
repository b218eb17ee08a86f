//! Which values of a graph are read, so that an op whose results are not is never refused.

use crate::front::graph::{Arg, Graph, Node, Output, ValueId};

pub(super) struct Liveness {
    read: Vec<bool>,
    /// The numbers that follow from where PyTorch placed a view in its storage.
    about_storage: Vec<bool>,
}

impl Liveness {
    pub fn of(graph: &Graph) -> Self {
        let none = vec![false; graph.values.len()];
        let mut liveness = Self { read: none.clone(), about_storage: none };
        liveness.follow_offsets(&graph.nodes);
        for output in &graph.outputs {
            match output {
                Output::User(arg) => liveness.mark(arg),
                Output::Update { value, .. } => liveness.mark(&Arg::Value(*value)),
            }
        }
        liveness.sweep(&graph.nodes);
        liveness
    }

    pub fn is_read(&self, value: ValueId) -> bool {
        self.read[value.0 as usize]
    }

    /// A node with no result is a check, and an op from elsewhere may have effects.
    pub fn needs(&self, node: &Node) -> bool {
        let is_pure = ["aten.", "operator.", "math.", "torch.", "inplace."]
            .iter()
            .any(|space| node.op.starts_with(space));
        let mut results = node.results.iter().flatten().peekable();
        // Export asserts the range of a view's offset, which says nothing about any value.
        let is_check = results.peek().is_none() && !self.reads_offset(node);
        !is_pure || is_check || results.any(|&result| self.is_read(result))
    }

    fn reads_offset(&self, node: &Node) -> bool {
        let mut args = node.args.iter();
        args.any(|(_, arg)| matches!(arg, Arg::Value(id) if self.about_storage[id.0 as usize]))
    }

    fn follow_offsets(&mut self, nodes: &[Node]) {
        for node in nodes {
            if node.op.starts_with("aten.sym_storage_offset")
                || node.op.starts_with("operator.") && self.reads_offset(node)
            {
                for result in node.results.iter().flatten() {
                    self.about_storage[result.0 as usize] = true;
                }
            }
            node.regions().for_each(|region| self.follow_offsets(&region.nodes));
        }
    }

    fn sweep(&mut self, nodes: &[Node]) {
        for node in nodes.iter().rev() {
            if self.needs(node) {
                node.args.iter().for_each(|(_, arg)| self.mark(arg));
            }
        }
    }

    fn mark(&mut self, arg: &Arg) {
        match arg {
            Arg::Value(value) => self.read[value.0 as usize] = true,
            Arg::List(items) => items.iter().for_each(|item| self.mark(item)),
            Arg::Region(region) => {
                region.results.iter().for_each(|result| self.mark(result));
                self.sweep(&region.nodes);
            }
            _ => {}
        }
    }
}
