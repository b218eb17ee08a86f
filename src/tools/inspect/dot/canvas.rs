//! Writes Graphviz's language. Text from a file appears only inside quoted labels.

use crate::base::text::plain;

/// Graphviz refuses very long strings, and nobody could read them.
const LONGEST_LINE: usize = 300;

pub(super) const STEP: &str = "";
pub(super) const PORT: &str = ", shape=ellipse, style=filled, fillcolor=lightblue";
pub(super) const CONSTANT: &str = ", style=filled, fillcolor=gray92";
pub(super) const STATE: &str = ", shape=cylinder, style=filled, fillcolor=khaki";
pub(super) const CONTROL: &str = ", style=\"rounded,filled\", fillcolor=palegreen";
pub(super) const KERNEL: &str = ", style=filled, fillcolor=mistyrose";

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source(usize);

#[derive(Default)]
pub(super) struct Canvas {
    nodes: String,
    /// Kept apart, since an edge inside a cluster would pull both its ends in.
    edges: String,
    clusters: usize,
    /// Each source's node, and the edges into that node that wait for the source to be read.
    sources: Vec<(usize, Vec<Source>)>,
}

impl Canvas {
    pub fn open_cluster(&mut self, title: &str) {
        self.clusters += 1;
        self.nodes +=
            &format!("subgraph cluster{} {{\nlabel={};\n", self.clusters, label(&[title]));
    }

    pub fn close_cluster(&mut self) {
        self.nodes += "}\n";
    }

    /// Adds a node, with one edge from each of the operands.
    pub fn node(&mut self, lines: &[&str], style: &str, mut operands: Vec<Source>) -> Source {
        let node = self.sources.len();
        self.nodes += &format!("n{node} [label={}{style}];\n", label(lines));
        self.sources.push((node, Vec::new()));
        operands.sort_unstable();
        operands.dedup();
        operands.into_iter().for_each(|operand| self.edge(operand, Source(node), ""));
        Source(node)
    }

    /// A value that `chooser` takes from one of `options`. Their edges are drawn if it is read.
    pub fn choice(&mut self, chooser: Source, options: Vec<Source>) -> Source {
        self.sources.push((self.sources[chooser.0].0, options));
        Source(self.sources.len() - 1)
    }

    /// An edge to the next step of a loop, or to the next call.
    pub fn feed_back(&mut self, from: Source, to: Source) {
        if from != to {
            self.edge(from, to, " [style=dashed, constraint=false]");
        }
    }

    fn edge(&mut self, from: Source, to: Source, style: &str) {
        let mut pending = vec![(from, to, style)];
        while let Some((from, to, style)) = pending.pop() {
            let (tail, head) = (self.sources[from.0].0, self.sources[to.0].0);
            self.edges += &format!("n{tail} -> n{head}{style};\n");
            pending.extend(self.sources[from.0].1.drain(..).map(|option| (option, from, "")));
        }
    }

    pub fn finish(self) -> String {
        let Self { nodes, edges, .. } = self;
        format!(
            "digraph program {{\ngraph [fontname=Helvetica, labeljust=l];\n\
             node [fontname=Helvetica, shape=box];\n{nodes}{edges}}}\n"
        )
    }
}

/// Graphviz expands backslashes and HTML entities in a quoted label. Braces and angle brackets
/// mean something only in records and HTML labels, and there are none.
fn label(lines: &[&str]) -> String {
    let escaped = |line: &&str| {
        let line = match line.char_indices().nth(LONGEST_LINE) {
            Some((end, _)) => plain(&line[..end]) + "...",
            None => plain(line),
        };
        line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escaped).collect::<Vec<_>>().join(r"\n"))
}
