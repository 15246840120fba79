//! Decides which values exist in memory, and in which kernel every other one is computed.
//!
//! The graph is walked from its outputs. A value that must be stored starts a kernel. Its operands join
//! that kernel for as long as nothing would be computed twice, and at most one anchor joins.

use tosac_ir::{Graph, Node, NodeId, Op, ValueId};
use tosac_target::Target;

use super::access::{self, Class, Piece, Use};
use crate::index::Index;

/// Operators in one kernel. The C compiler's time grows faster than the size of a function.
const MAX_OPERATORS: usize = 1000;
/// Operators after an anchor, which are repeated for every element of a tile.
const MAX_EPILOGUE: usize = 24;
/// The same where code has room. A swish or a GELU fits.
const MAX_ROOMY_EPILOGUE: usize = 64;
/// Divisions in the coordinates of a view, and places that read it, before it is cheaper to copy.
const MAX_VIEW_COST: usize = 24;

/// A kernel to be.
pub struct Group {
    pub piece: Piece,
    anchor: Option<NodeId>,
    operators: usize,
    /// Points of the reduction's iteration space.
    inner_points: usize,
}

pub struct Grouping {
    pub groups: Vec<Group>,
    /// By value: whether kernels load it from memory.
    pub stored: Vec<bool>,
    /// By node: the places where its result is computed.
    pub sites: Vec<Vec<Use>>,
    /// By node: the kernels that write its result to memory.
    pub writers: Vec<Vec<usize>>,
}

/// Groups the nodes of `graph`. The values `kept` are stored.
pub fn group(graph: &Graph, kept: &[ValueId], target: &Target) -> Grouping {
    let mut grouper = Grouper {
        graph,
        most_epilogue: if target.is_roomy() { MAX_ROOMY_EPILOGUE } else { MAX_EPILOGUE },
        chains: chains(graph),
        uses: vec![Vec::new(); graph.value_count()],
        result: Grouping {
            groups: Vec::new(),
            stored: vec![false; graph.value_count()],
            sites: vec![Vec::new(); graph.nodes().len()],
            writers: vec![Vec::new(); graph.nodes().len()],
        },
    };
    grouper.store(kept);
    grouper.store(graph.inputs());
    graph.node_ids().rev().for_each(|id| grouper.visit(id));
    grouper.result
}

/// For each value that follows from an anchor alone: that anchor, and the narrowest element on the way.
///
/// If the anchor cannot join the kernel that uses such a value, the cut belongs where the data is narrowest.
fn chains(graph: &Graph) -> Vec<Option<(NodeId, usize)>> {
    let counts = graph.use_counts();
    let mut chains: Vec<Option<(NodeId, usize)>> = vec![None; graph.value_count()];
    for id in graph.node_ids() {
        let node = graph.node(id);
        let &[result] = &node.outputs[..] else { continue };
        let size = graph.ty(result).dtype.size();
        let mut variable = node.inputs.iter().filter(|&&input| graph.constant(input).is_none());
        chains[result.index()] = match (access::class(graph, node), variable.next(), variable.next()) {
            (Class::Anchor, ..) => Some((id, size)),
            (class, Some(&input), None)
                if (class == Class::Elementwise
                    || matches!(node.op, Op::Reshape | Op::Cast { .. } | Op::Rescale { .. }))
                    && !access::stored_operands(graph, node).contains(&access::unreshaped(graph, input))
                    && counts[input.index()] == 1
                    && graph.ty(input).elements() == graph.ty(result).elements() =>
            {
                chains[input.index()].map(|(anchor, narrowest)| (anchor, narrowest.min(size)))
            }
            _ => None,
        };
    }
    chains
}

struct Grouper<'a> {
    graph: &'a Graph,
    chains: Vec<Option<(NodeId, usize)>>,
    most_epilogue: usize,
    uses: Vec<Vec<Use>>,
    result: Grouping,
}

impl Grouper<'_> {
    fn store(&mut self, values: &[ValueId]) {
        values.iter().for_each(|value| self.result.stored[value.index()] = true);
    }

    fn visit(&mut self, id: NodeId) {
        let node = self.graph.node(id);
        let class = access::class(self.graph, node);
        if matches!(class, Class::Opaque | Class::Assembly) {
            self.store(&node.outputs);
            self.store(&access::stored_operands(self.graph, node));
            for (operand, piece) in access::pieces(self.graph, node) {
                let site = self.start(id, piece);
                self.need(
                    operand,
                    site.at(access::broadcast(&site.coordinates, &self.graph.ty(operand).shape)),
                );
            }
            return;
        }
        let value = node.outputs[0];
        let mut sites = std::mem::take(&mut self.uses[value.index()]);
        if !self.result.stored[value.index()] && sites.is_empty() {
            return;
        }
        if self.result.stored[value.index()] || !self.joins(value, class, &sites) {
            self.store(&[value]);
            sites = vec![self.start(id, Piece::whole(&self.graph.ty(value).shape))];
        }
        for site in &sites {
            self.compute(id, node, class, site);
        }
        self.result.sites[id.index()] = sites;
    }

    fn start(&mut self, id: NodeId, piece: Piece) -> Use {
        let kernel = self.result.groups.len();
        let coordinates = Index::counters(0, &piece.shape);
        self.result.groups.push(Group { piece, anchor: None, operators: 0, inner_points: 0 });
        self.result.writers[id.index()].push(kernel);
        Use { kernel, inner: false, coordinates }
    }

    fn need(&mut self, value: ValueId, site: Use) {
        let uses = &mut self.uses[value.index()];
        if self.graph.constant(value).is_none() && uses.len() <= MAX_VIEW_COST && !uses.contains(&site) {
            uses.push(site);
        }
    }

    /// Whether `value` is computed where it is used.
    fn joins(&mut self, value: ValueId, class: Class, sites: &[Use]) -> bool {
        let ty = self.graph.ty(value);
        let cut = self.chains[value.index()].filter(|&(_, narrowest)| narrowest == ty.dtype.size());
        if class == Class::View && cut.is_none() {
            let divisions = |site: &Use| site.coordinates.iter().map(Index::complexity).sum::<usize>();
            return sites.len() <= MAX_VIEW_COST && sites.iter().all(|site| divisions(site) <= MAX_VIEW_COST);
        }
        let [site] = sites else { return false };
        let group = &mut self.result.groups[site.kernel];
        let shape = &group.piece.shape;
        let points = if site.inner { group.inner_points } else { shape.iter().product() };
        let Some((anchor, _)) = cut else {
            return points <= ty.elements() && group.operators < MAX_OPERATORS;
        };
        let in_step = points == ty.elements()
            && Index::linear(&site.coordinates, &ty.shape)
                == Index::linear(&Index::counters(0, shape), shape);
        let free = group.anchor.is_none() && group.operators <= self.most_epilogue;
        let joins = in_step && !site.inner && (free || group.anchor == Some(anchor));
        if joins {
            group.anchor = Some(anchor);
        }
        joins
    }

    fn compute(&mut self, id: NodeId, node: &Node, class: Class, site: &Use) {
        let group = &mut self.result.groups[site.kernel];
        group.operators += usize::from(class == Class::Elementwise);
        if class == Class::Anchor {
            group.anchor = Some(id);
            group.inner_points = self.graph.ty(node.inputs[0]).elements();
        }
        self.store(&access::stored_operands(self.graph, node));
        for (operand, at) in access::operand_uses(self.graph, node, site) {
            self.need(operand, at);
        }
    }
}
