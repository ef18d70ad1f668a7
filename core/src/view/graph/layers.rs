//! The first stage of the layout: puts each box in a layer, so that edges run down the page.

use hashbrown::HashMap;

/// Further boxes go in another layer, so that the picture stays readable at the width of a screen. In pixels, this is
/// room for five closed boxes.
const MAX_LAYER_WIDTH: f32 = 1000.0;

/// An edge between two boxes, which are given by their positions.
#[derive(Clone, Copy)]
pub(super) struct LayoutEdge {
    pub(super) from: usize,
    pub(super) to: usize,
}

pub(super) struct Layering {
    /// The layer of each box. The top layer is 0.
    pub(super) layers: Vec<usize>,
    /// The given edges in the same order, with those that close a cycle turned round.
    pub(super) downward_edges: Vec<LayoutEdge>,
}

impl Layering {
    /// `widths` and `depths` have an entry for each box. In a cycle, the box of least depth comes first.
    pub(super) fn of(widths: &[f32], depths: &[u32], edges: &[LayoutEdge]) -> Self {
        let order = topological_order(depths, edges);
        let mut ranks = vec![0; order.len()];
        for (rank, index) in order.iter().enumerate() {
            ranks[*index] = rank;
        }
        let mut downward_edges = edges.to_vec();
        for edge in &mut downward_edges {
            if ranks[edge.from] > ranks[edge.to] {
                std::mem::swap(&mut edge.from, &mut edge.to);
            }
        }
        Self { layers: assign_layers(&order, widths, &downward_edges), downward_edges }
    }
}

/// Orders the boxes so that each comes after its inputs. Where a cycle prevents that, the least deep box goes next.
fn topological_order(depths: &[u32], edges: &[LayoutEdge]) -> Vec<usize> {
    let mut missing_inputs = vec![0; depths.len()];
    for edge in edges {
        missing_inputs[edge.to] += 1;
    }
    let mut is_ordered = vec![false; depths.len()];
    let mut order = Vec::with_capacity(depths.len());
    loop {
        let remaining = (0..depths.len()).filter(|index| !is_ordered[*index]);
        let Some(next) = remaining.min_by_key(|index| (missing_inputs[*index] > 0, depths[*index])) else {
            return order;
        };
        is_ordered[next] = true;
        order.push(next);
        for reader in readers_of(edges, next) {
            missing_inputs[reader] -= 1;
        }
    }
}

fn assign_layers(order: &[usize], widths: &[f32], edges: &[LayoutEdge]) -> Vec<usize> {
    // Layers may be negative until the end, as a source can be pushed above the top one.
    let mut layers = vec![0isize; order.len()];
    let mut occupancy = LayerOccupancy::default();
    for &index in order {
        if !is_source(edges, index) {
            let below_inputs = inputs_of(edges, index).map(|input| layers[input] + 1).max().unwrap_or(0);
            let free_layer =
                (below_inputs..order.len() as isize).find(|layer| occupancy.has_room(*layer, widths[index]));
            layers[index] = free_layer.unwrap_or(below_inputs);
            occupancy.add_box(layers[index], widths[index]);
        }
    }
    // Sources go as near to their readers as there is room, so that they do not all crowd the top.
    for &index in order {
        if is_source(edges, index) {
            let first_reader_layer = readers_of(edges, index).map(|reader| layers[reader]).min().unwrap_or(0);
            layers[index] = first_reader_layer - 1;
            while !occupancy.has_room(layers[index], widths[index]) {
                layers[index] -= 1;
            }
            occupancy.add_box(layers[index], widths[index]);
        }
    }
    let top = layers.iter().copied().min().unwrap_or(0);
    layers.into_iter().map(|layer| (layer - top) as usize).collect()
}

/// A source is a box that has readers and no inputs.
fn is_source(edges: &[LayoutEdge], index: usize) -> bool {
    inputs_of(edges, index).next().is_none() && readers_of(edges, index).next().is_some()
}

fn inputs_of(edges: &[LayoutEdge], index: usize) -> impl Iterator<Item = usize> {
    edges.iter().filter(move |edge| edge.to == index).map(|edge| edge.from)
}

fn readers_of(edges: &[LayoutEdge], index: usize) -> impl Iterator<Item = usize> {
    edges.iter().filter(move |edge| edge.from == index).map(|edge| edge.to)
}

#[derive(Default)]
struct LayerOccupancy {
    width_by_layer: HashMap<isize, f32>,
}

impl LayerOccupancy {
    /// An empty layer has room for a box of any width.
    fn has_room(&self, layer: isize, width: f32) -> bool {
        self.width_by_layer.get(&layer).is_none_or(|taken| taken + width <= MAX_LAYER_WIDTH)
    }

    fn add_box(&mut self, layer: isize, width: f32) {
        *self.width_by_layer.entry(layer).or_default() += width;
    }
}
