//! Which values of a graph are read, so that an op whose results are not is never refused.

use crate::graph::{Arg, Graph, Node, Output, ValueId};

pub(super) struct Liveness {
    read: Vec<bool>,
}

impl Liveness {
    pub fn of(graph: &Graph) -> Self {
        let mut liveness = Self { read: vec![false; graph.values.len()] };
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
        !is_pure || results.peek().is_none() || results.any(|&result| self.is_read(result))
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
