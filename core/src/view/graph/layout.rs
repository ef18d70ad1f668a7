//! A layered, top-down layout for the children of one scope, of which there are only a few dozen.
//!
//! The long edges that leave one box share one lane down the page, so that the forward-to-backward edges of a training
//! graph cost a line for each source, not for each edge.

use hashbrown::HashMap;

const MAX_BOXES_IN_LAYER: usize = 6;
const LAYER_GAP: f32 = 38.0;
const BOX_GAP: f32 = 18.0;
const SWEEPS: usize = 8;

pub(super) type Point = [f32; 2];

pub(super) struct Layout {
    pub(super) size: Point,
    /// The top left corner of each box.
    pub(super) corners: Vec<Point>,
    /// For each edge, the points that it passes, from its source on.
    pub(super) routes: Vec<Vec<Point>>,
}

/// A box, or a lane's place in one layer.
struct Cell {
    layer: usize,
    size: Point,
    /// Of its centre.
    x: f32,
    neighbours: Vec<usize>,
}

/// In a cycle, the box of least depth comes first.
pub(super) fn lay_out(sizes: &[Point], depths: &[u32], edges: &[(usize, usize)]) -> Layout {
    let order = topological_order(depths, edges);
    let mut position = vec![0; sizes.len()];
    order.iter().enumerate().for_each(|(at, index)| position[*index] = at);
    // An edge that closes a cycle is laid out backwards.
    let downward: Vec<_> =
        edges.iter().map(|&(a, b)| if position[a] < position[b] { (a, b) } else { (b, a) }).collect();
    let layers = assign_layers(&order, &downward);

    let cell = |(size, layer): (&Point, usize)| Cell { layer, size: *size, x: 0.0, neighbours: Vec::new() };
    let mut cells: Vec<Cell> = sizes.iter().zip(layers).map(cell).collect();
    let chains = add_lanes(&mut cells, &downward);
    let mut rows = vec![Vec::new(); cells.iter().map(|cell| cell.layer + 1).max().unwrap_or(0)];
    cells.iter().enumerate().for_each(|(index, cell)| rows[cell.layer].push(index));
    arrange(&mut cells, &mut rows);

    let left = cells.iter().map(|cell| cell.x - cell.size[0] / 2.0).fold(f32::MAX, f32::min);
    cells.iter_mut().for_each(|cell| cell.x -= left);
    let mut bottom = -LAYER_GAP;
    let band = |row: &Vec<usize>| {
        let top = bottom + LAYER_GAP;
        bottom = top + row.iter().map(|index| cells[*index].size[1]).fold(0.0, f32::max);
        (top, bottom)
    };
    let bands: Vec<(f32, f32)> = rows.iter().map(band).collect();

    let route = |(chain, edge): (&Vec<usize>, &(usize, usize))| {
        let mut points = trace(chain, &cells, &bands);
        if chain[0] != edge.0 {
            points.reverse();
        }
        points
    };
    Layout {
        size: [cells.iter().map(|cell| cell.x + cell.size[0] / 2.0).fold(0.0, f32::max), bottom.max(0.0)],
        corners: cells[..sizes.len()].iter().map(|cell| [cell.x - cell.size[0] / 2.0, bands[cell.layer].0]).collect(),
        routes: chains.iter().zip(edges).map(route).collect(),
    }
}

fn topological_order(depths: &[u32], edges: &[(usize, usize)]) -> Vec<usize> {
    let count = depths.len();
    let mut waiting_for = vec![Some(0); count];
    edges.iter().for_each(|(_, to)| waiting_for[*to] = waiting_for[*to].map(|sources| sources + 1));
    let next = || {
        let (.., next) = (0..count).filter_map(|index| Some((waiting_for[index]? > 0, depths[index], index))).min()?;
        waiting_for[next] = None;
        for (_, to) in edges.iter().filter(|(from, _)| *from == next) {
            waiting_for[*to] = waiting_for[*to].map(|sources| sources - 1);
        }
        Some(next)
    };
    std::iter::from_fn(next).collect()
}

fn assign_layers(order: &[usize], edges: &[(usize, usize)]) -> Vec<usize> {
    let (mut layers, mut filled) = (vec![0; order.len()], vec![0; order.len() + 1]);
    let is_source =
        |index: usize| edges.iter().all(|(_, to)| *to != index) && edges.iter().any(|(from, _)| *from == index);
    // Sources are placed second, as near to their consumers as there is room, so that they do not crowd the top.
    for &index in order.iter().filter(|index| !is_source(**index)) {
        let earliest =
            edges.iter().filter(|(_, to)| *to == index).map(|(from, _)| layers[*from] + 1).max().unwrap_or(0);
        layers[index] = (earliest..order.len()).find(|layer| filled[*layer] < MAX_BOXES_IN_LAYER).unwrap_or(earliest);
        filled[layers[index]] += 1;
    }
    let mut layers: Vec<isize> = layers.into_iter().map(|layer| layer as isize).collect();
    let mut filled: HashMap<isize, usize> = (0..).zip(filled).collect();
    for &index in order.iter().filter(|index| is_source(**index)) {
        let consumer = edges.iter().filter(|(from, _)| *from == index).map(|(_, to)| layers[*to]).min().unwrap_or(0);
        let has_room = |layer: &isize| filled.get(layer).is_none_or(|boxes| *boxes < MAX_BOXES_IN_LAYER);
        layers[index] = (isize::MIN..consumer).rev().find(has_room).unwrap_or(0);
        *filled.entry(layers[index]).or_default() += 1;
    }
    let top = layers.iter().copied().min().unwrap_or(0);
    layers.into_iter().map(|layer| (layer - top) as usize).collect()
}

/// Returns, for each edge, the cells that it passes.
fn add_lanes(cells: &mut Vec<Cell>, edges: &[(usize, usize)]) -> Vec<Vec<usize>> {
    let mut lanes = HashMap::new();
    let chain = |&(from, to): &(usize, usize)| {
        let mut chain = vec![from];
        for layer in cells[from].layer + 1..cells[to].layer {
            chain.push(*lanes.entry((from, layer)).or_insert_with(|| {
                cells.push(Cell { layer, size: [0.0; 2], x: 0.0, neighbours: Vec::new() });
                cells.len() - 1
            }));
        }
        chain.push(to);
        for pair in chain.windows(2) {
            if !cells[pair[0]].neighbours.contains(&pair[1]) {
                cells[pair[0]].neighbours.push(pair[1]);
                cells[pair[1]].neighbours.push(pair[0]);
            }
        }
        chain
    };
    edges.iter().map(chain).collect()
}

/// Sweeps down and up, moving each cell towards its neighbours: first to settle the order, then to straighten edges.
fn arrange(cells: &mut [Cell], rows: &mut [Vec<usize>]) {
    rows.iter().for_each(|row| place(cells, row, &vec![0.0; row.len()]));
    for sweep in 0..3 * SWEEPS {
        let (is_downward, is_ordering) = (sweep % 2 == 0, sweep < SWEEPS);
        for step in 0..rows.len() {
            let layer = if is_downward { step } else { rows.len() - 1 - step };
            let wanted = |index: &usize| {
                let neighbours = cells[*index].neighbours.iter().map(|other| &cells[*other]);
                let pulling = neighbours.filter(|other| !is_ordering || (other.layer < layer) == is_downward);
                let (sum, count) = pulling.fold((0.0, 0.0), |(sum, count), other| (sum + other.x, count + 1.0));
                if count > 0.0 { sum / count } else { cells[*index].x }
            };
            if is_ordering {
                rows[layer].sort_by(|a, b| wanted(a).total_cmp(&wanted(b)));
            }
            let wanted: Vec<f32> = rows[layer].iter().map(wanted).collect();
            place(cells, &rows[layer], &wanted);
        }
    }
}

/// Puts a row's cells as near to `wanted` as their order and widths allow, by pooling those that would overlap.
fn place(cells: &mut [Cell], row: &[usize], wanted: &[f32]) {
    let mut edge = 0.0;
    let packed = |index: &usize| {
        let width = cells[*index].size[0];
        let room = if width > 0.0 { width + BOX_GAP } else { BOX_GAP / 2.0 };
        edge += room;
        edge - room / 2.0
    };
    let packed: Vec<f32> = row.iter().map(packed).collect();
    let mut pools: Vec<(f32, usize)> = Vec::new();
    for (wanted, packed) in wanted.iter().zip(&packed) {
        let (mut shift, mut count) = (wanted - packed, 1);
        while let Some((other, others)) = pools.pop_if(|(other, _)| *other > shift) {
            shift = (shift * count as f32 + other * others as f32) / (count + others) as f32;
            count += others;
        }
        pools.push((shift, count));
    }
    let shifts = pools.into_iter().flat_map(|(shift, count)| std::iter::repeat_n(shift, count));
    row.iter().zip(packed).zip(shifts).for_each(|((index, packed), shift)| cells[*index].x = packed + shift);
}

/// Edges run straight down within a layer and bend only between layers, so they cross no box.
fn trace(chain: &[usize], cells: &[Cell], bands: &[(f32, f32)]) -> Vec<Point> {
    let mut points = Vec::new();
    for (at, cell) in chain.iter().map(|index| &cells[*index]).enumerate() {
        let (top, bottom) = bands[cell.layer];
        points.push([cell.x, if at == 0 { top + cell.size[1] } else { top }]);
        points.extend((at + 1 < chain.len()).then_some([cell.x, bottom]));
    }
    points.dedup();
    points
}
