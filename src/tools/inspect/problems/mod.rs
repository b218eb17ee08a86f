//! Finds what the runtime would refuse or misread, without running anything or reading a weight.
//!
//! Time and memory follow the size of the file, never a count that it claims.

mod flow;
mod load;
mod method;
mod nodes;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::summary::{Delegate, Method};
use crate::serialize::releases::{Need, needs};
use crate::serialize::{PteFile, Ranges, limits};
use crate::wire::MLXGraph;
use crate::{Result, Target};

const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Problems {
    #[serde(rename = "problem_count")]
    pub count: usize,
    /// The first of them, each as `place: cause`.
    #[serde(rename = "problems")]
    pub listed: Vec<String>,
}

impl Problems {
    /// Those that every release has with the file.
    pub fn of(file: &PteFile, methods: &[Method], delegates: &[Delegate]) -> Self {
        let mut problems = Self::default();
        let tables = file.program().table_count() as u64;
        problems.check("the program", limits::check_count(tables, "FlatBuffer tables"));
        for (index, graph) in graphs(delegates) {
            let place = format!("delegate {index}");
            load::check_graph(graph, &place, &mut problems);
            load::check_constants(graph, file, &place, &mut problems);
            if let Some(ranges) = problems.check(&place, Ranges::of(graph)) {
                flow::check(graph, &ranges, index, &mut problems);
            }
        }
        methods.iter().for_each(|each| method::check(each, delegates, file, &mut problems));
        problems
    }

    /// Adds the first use, in each delegate, of each node that is too new. One that never runs
    /// fails the load too.
    pub fn with_target(mut self, target: Target, delegates: &[Delegate]) -> Self {
        for (delegate, graph) in graphs(delegates) {
            let mut seen = HashSet::new();
            for need in needs(graph).into_iter().filter(|need| need.release > target) {
                if seen.insert(need.node.tag()) {
                    let Need { chain, index, node, .. } = need;
                    let site = Site { delegate, chain, index, node: node.name() };
                    self.add(site, format_args!("{need}; the target is {target}"));
                }
            }
        }
        self
    }

    fn add(&mut self, place: impl Display, cause: impl Display) {
        self.count += 1;
        if self.listed.len() < MAX_LISTED {
            self.listed.push(format!("{place}: {cause}"));
        }
    }

    fn check<T>(&mut self, place: impl Display, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.add(place, error)).ok()
    }
}

fn graphs(delegates: &[Delegate]) -> impl Iterator<Item = (usize, &MLXGraph)> {
    let numbered = delegates.iter().enumerate();
    numbered.filter_map(|(index, delegate)| Some((index, &delegate.mlx.as_ref()?.graph)))
}

/// Where an instruction is.
#[derive(Clone, Copy)]
struct Site {
    delegate: usize,
    chain: usize,
    index: usize,
    node: &'static str,
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { delegate, chain, index, node } = self;
        write!(f, "delegate {delegate}, chain {chain}, instruction {index} ({node})")
    }
}
