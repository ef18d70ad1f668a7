//! The copies between host and device, in words.

use super::Screen;
use highwater_core::memory_types::MemoryType;
use highwater_core::report::Placement;
use highwater_core::units::{format_bytes, format_count, format_plural};

const ROWS: usize = 8;

pub(crate) fn placement(placement: &Placement) -> String {
    let mut screen = Screen::new();
    let outputs = placement.nodes.iter().flat_map(|node| &node.outputs);
    let on_host = outputs.clone().filter(|output| **output == MemoryType::Host).count() as u64;
    let (nodes, tensors) =
        (format_plural(placement.nodes.len() as u64, "node"), format_plural(outputs.count() as u64, "tensor"));
    screen.paragraph(
        "",
        &format!(
            "{} ({nodes}). On one GPU, {} of its {tensors} would be in host memory.",
            placement.file,
            format_count(on_host)
        ),
    );
    if placement.copies.is_empty() {
        screen.line("Nothing would have to be copied between host and device.");
    }

    for to in [MemoryType::Host, MemoryType::Device] {
        let copies: Vec<_> = placement.copies.iter().filter(|copy| copy.to == to).collect();
        if copies.is_empty() {
            continue;
        }
        let known = copies.iter().filter_map(|copy| copy.bytes).reduce(u64::saturating_add).map(format_bytes);
        let moved = match (known, copies.iter().filter(|copy| copy.bytes.is_none()).count()) {
            (None, _) => "of unknown size".to_owned(),
            (Some(bytes), 0) => format!("{bytes} in all"),
            (Some(bytes), unknown) => format!("{bytes} and {unknown} of unknown size"),
        };
        screen.line("");
        screen.line(&format!("Copied to the {to}: {}, {moved}", format_plural(copies.len() as u64, "tensor")));
        for copy in copies.iter().take(ROWS) {
            let more = (copy.consumers.len() > 1).then(|| format!(" and {} more", copy.consumers.len() - 1));
            let size = format!("{:>11}  ", copy.bytes.map_or("?".to_owned(), format_bytes));
            screen.paragraph(
                &size,
                &format!("{}:{}, for {}{}", copy.src, copy.src_slot, copy.consumers[0], more.unwrap_or_default()),
            );
        }
        if copies.len() > ROWS {
            screen.line(&format!("{:13}and {} more, which --json lists", "", copies.len() - ROWS));
        }
    }
    screen.warnings(&placement.warnings, None);
    screen.finish()
}
