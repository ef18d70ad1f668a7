//! A report's lists in words, so that the terminal and the page say the same.

use crate::Basis;
use crate::report::{Holder, Memory, Report};
use crate::tune::Tuning;
use crate::units::{format_bytes, format_count, format_ns, format_plural};

pub struct Table {
    pub title: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub amount: String,
    /// The amount's part of the whole, from 0 to 1.
    pub share: Option<f64>,
    pub count: String,
    pub name: String,
    /// The name before it was shortened.
    pub full_name: String,
    pub note: String,
}

pub struct Peak {
    pub kind: &'static str,
    pub meaning: &'static str,
    pub bytes: u64,
    pub basis: Basis,
}

pub fn peaks(memory: &Memory) -> Vec<Peak> {
    let kinds = [
        ("requested", "what the program asked for", memory.peak.requested_bytes, Some(memory.basis)),
        ("allocated", "the whole blocks it was given", memory.peak.allocated_bytes, memory.allocated_basis),
        ("reserved", "taken from the device, cache included", memory.peak.reserved_bytes, memory.reserved_basis),
    ];
    let known = |(kind, meaning, bytes, basis)| Some(Peak { kind, meaning, bytes: bytes?, basis: basis? });
    kinds.into_iter().filter_map(known).collect()
}

/// What one run of a model costs, as far as that is known.
pub fn model_costs(report: &Report) -> Option<String> {
    let graph = report.graph.as_ref()?;
    let costs = [
        graph.macs.map(|macs| format_plural(macs, "multiply-add")),
        graph.parameter_bytes.map(|bytes| format!("{} of parameters", format_bytes(bytes))),
    ];
    costs
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first} and {second}"))
        .map(|costs| format!("One run takes {costs}."))
}

fn tensors(report: &Report) -> Option<String> {
    let graph = report.graph.as_ref()?;
    let (tensors, storages) = (format_plural(graph.tensors?, "tensor"), format_plural(graph.storages?, "storage"));
    Some(format!("It names {tensors}, in {storages} of {} in all.", format_bytes(graph.storage_bytes?)))
}

fn steps(report: &Report) -> Option<String> {
    let steps = report.time.steps.as_ref()?;
    let [median, fastest, slowest] = [steps.median_ns, steps.fastest_ns, steps.slowest_ns].map(format_ns);
    let spread = if steps.count > 1 {
        format!(" (the median of {}, from {fastest} to {slowest})", steps.count)
    } else {
        String::new()
    };
    let warm_up = (steps.warm_up_count > 0)
        .then(|| format!(" Warm-up took {}, and counts for memory only.", format_ns(steps.warm_up_ns)));
    Some(format!("A step takes {median}{spread}.{}", warm_up.unwrap_or_default()))
}

fn tuning(report: &Report) -> Option<String> {
    let count =
        |is_counted: fn(&Tuning) -> bool| report.tuning.iter().filter(|tuning| is_counted(tuning)).count() as u64;
    let (now, untuned) = (count(|it| it.measured > 0), count(|it| it.candidates.iter().all(|it| it.time_ns.is_none())));
    let counts = [
        (now, "tuned in this run"),
        (count(|_| true).saturating_sub(now + untuned), "from the cache"),
        (untuned, "not tuned"),
    ];
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")).collect();
    (!parts.is_empty()).then(|| format!("Shapes of convolutions and products: {}.", parts.join(", ")))
}

/// What is known of a run as a whole, a sentence or two each.
pub fn overview(report: &Report) -> impl Iterator<Item = String> {
    [model_costs(report), tensors(report), steps(report), tuning(report)].into_iter().flatten()
}

pub fn peak_moment(memory: &Memory) -> String {
    match (memory.end.events, memory.peak_at.events, memory.peak_at.time_ns.zip(memory.end.time_ns)) {
        (0, ..) => "at the moment of the snapshot".to_owned(),
        (_, 0, _) => "at the start of the recording".to_owned(),
        (.., Some((at, end @ 1..))) => format!("at {} of {}", format_ns(at), format_ns(end)),
        (end, at, _) => format!("at event {} of {}", format_count(at), format_count(end)),
    }
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// The last two parts of a path tell files apart, and the rest is noise.
pub fn short_site(site: &str) -> &str {
    site.rmatch_indices(['/', '\\']).nth(1).map_or(site, |(at, _)| &site[at + 1..])
}

fn who(site: Option<&String>, op: Option<&String>, is_older: bool) -> (String, String) {
    let unknown = if is_older { "(older than the recording)" } else { "(no stack recorded)" };
    let full_name = site.or(op).map_or(unknown, String::as_str);
    (if site.is_some() { short_site(full_name) } else { full_name }.to_owned(), full_name.to_owned())
}

fn notes<'a>(parts: impl IntoIterator<Item = Option<&'a str>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// At most `limit` rows, the last of which sums up the rest.
pub fn holders(memory: &Memory, limit: usize) -> Table {
    let live = &memory.live_at_peak;
    let is_whole = live.holders.len() <= limit && live.holders.iter().map(|h| h.bytes).sum::<u64>() == live.bytes;
    let shown = &live.holders[..live.holders.len().min(if is_whole { limit } else { limit.saturating_sub(1) })];
    let row = |bytes, count, (name, full_name), note| Row {
        amount: format_bytes(bytes),
        share: share(bytes, live.bytes),
        count: if count > 0 { format_plural(count, "block") } else { String::new() },
        name,
        full_name,
        note,
    };
    let holder = |holder: &Holder| {
        let (site, op, is_older) = (holder.site.as_ref(), holder.op.as_ref(), holder.older_bytes == holder.bytes);
        if holder.count == 0 && !is_older {
            return row(holder.bytes, 0, ("(recorded by no op)".to_owned(), String::new()), String::new());
        }
        let age = (is_older && site.or(op).is_some()).then_some("older than the recording");
        let note = notes([holder.function.as_deref(), site.and(op).map(String::as_str), age]);
        row(holder.bytes, holder.count, who(site, op, is_older), note)
    };
    let mut rows: Vec<_> = shown.iter().map(holder).collect();
    if !is_whole {
        let (bytes, count) =
            shown.iter().fold((live.bytes, live.count), |(b, c), holder| (b - holder.bytes, c - holder.count));
        rows.push(row(bytes, count, ("(all others)".to_owned(), String::new()), String::new()));
    }
    Table { title: format!("Live at the peak: {}", format_bytes(live.bytes)), rows }
}

pub fn largest_blocks(memory: &Memory) -> Table {
    let rows = memory.live_at_peak.largest.iter().map(|block| {
        let (name, full_name) = who(block.site.as_ref(), block.node.as_ref().or(block.op.as_ref()), block.older);
        let op = block.op.as_deref().filter(|op| !name.ends_with(op));
        let (amount, share) = (format_bytes(block.bytes), share(block.bytes, memory.live_at_peak.bytes));
        Row { amount, share, count: String::new(), name, full_name, note: notes([op]) }
    });
    Table { title: "Largest blocks at the peak".to_owned(), rows: rows.collect() }
}

/// Those of kernels, op types and nodes that have rows, the most telling first.
pub fn times(report: &Report) -> Vec<Table> {
    let time = &report.time;
    let row = |name: &String, count: Option<u64>, ns, whole: Option<u64>| Row {
        amount: format_ns(ns),
        share: whole.and_then(|whole| share(ns, whole)),
        count: count.map_or("longest run".to_owned(), |count| format_plural(count, "run")),
        name: name.clone(),
        full_name: name.clone(),
        note: String::new(),
    };
    let kernels =
        time.top_kernels.iter().map(|each| row(&each.name, Some(each.count), each.total_ns, time.gpu_busy_ns));
    let titled = |what: &str, whole: Option<u64>, of: &str| {
        whole.map_or_else(|| format!("Costliest {what}"), |ns| format!("Costliest {what}, of {} {of}", format_ns(ns)))
    };
    // With kernels, a node's time is theirs, and so is no part of the ops' time on the host.
    let node_whole = time.op_ns.filter(|_| time.top_kernels.is_empty());
    let ops = time.top_ops.iter().map(|op| row(&op.name, Some(op.count), op.self_ns, time.op_ns));
    let nodes = time.top_nodes.iter().map(|node| row(&node.name, node.count, node.total_ns, node_whole));
    let tables = [
        Table { title: titled("kernels", time.gpu_busy_ns, "busy"), rows: kernels.collect() },
        Table { title: titled("ops", time.op_ns, "in all"), rows: ops.collect() },
        Table { title: titled("nodes", None, ""), rows: nodes.collect() },
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}
