//! The timed work by category and by module.

use super::calls::TimedCalls;
use crate::analysis::results::{CategoryTime, ModuleTime};
use crate::analysis::{Analysis, module_paths};
use crate::units::add_known;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The costliest first.
pub(super) fn categories(calls: &TimedCalls) -> Vec<CategoryTime> {
    let mut by_category = BTreeMap::new();
    for group in &calls.groups {
        let total = by_category.entry(group.category).or_insert(CategoryTime {
            name: group.category,
            count: 0,
            total_ns: 0,
            backward_ns: 0,
            flops: None,
            bytes: None,
            shaped_ns: 0,
        });
        total.count += group.spans;
        total.total_ns = total.total_ns.saturating_add(group.total_ns);
        total.backward_ns = total.backward_ns.saturating_add(group.backward_ns);
        let is_shaped = if group.category.is_product() { group.flops().is_some() } else { group.bytes().is_some() };
        if is_shaped && group.calls > 0 {
            total.flops = add_known(total.flops, group.flops());
            total.bytes = add_known(total.bytes, group.bytes());
            total.shaped_ns = total.shaped_ns.saturating_add(group.total_ns);
        }
    }
    let mut categories: Vec<CategoryTime> = by_category.into_values().collect();
    categories.sort_by_key(|category| Reverse(category.total_ns));
    categories
}

/// The `rows` costliest modules, with the same module of every repeated block as one.
pub(super) fn modules(analysis: Analysis, calls: &TimedCalls, rows: usize) -> Vec<ModuleTime> {
    let contexts = analysis.contexts();
    let mut by_name = BTreeMap::new();
    for (path, totals) in &calls.modules {
        let path = &contexts.modules[*path];
        let name = if contexts.has_own_names {
            module_paths::rolled_up(path)
        } else {
            module_paths::innermost_scopes(path, analysis.recording.is_from_pytorch())
        };
        if name.is_empty() {
            continue;
        }
        let module =
            by_name.entry(name.clone()).or_insert(ModuleTime { name, forward_ns: 0, backward_ns: 0, flops: None });
        module.forward_ns = module.forward_ns.saturating_add(totals.forward_ns);
        module.backward_ns = module.backward_ns.saturating_add(totals.backward_ns);
        module.flops = add_known(module.flops, totals.flops);
    }
    let mut modules: Vec<ModuleTime> = by_name.into_values().collect();
    modules.sort_by_key(|module| Reverse(module.forward_ns.saturating_add(module.backward_ns)));
    modules.truncate(rows);
    modules
}
