//! The paths that PyTorch gives a model's modules, such as `model.layers.3.mlp.gate_proj`.

/// Stands for the numbers of all the modules in a list.
const ANY_NUMBER: &str = "*";

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// Turns `model.layers.3.mlp.gate_proj` into `model.layers.*.mlp`: the same part of every repeated block.
pub(crate) fn rolled_up(path: &str) -> String {
    let mut parts: Vec<&str> = path.split('.').collect();
    if let Some(position) = parts.iter().position(|part| is_number(part)) {
        parts.truncate(position + 2);
    }
    without_numbers(&parts.join("."))
}

/// Turns `model.layers.3.mlp.gate_proj` into `model.layers.*.mlp.gate_proj`.
pub(crate) fn without_numbers(path: &str) -> String {
    let parts: Vec<&str> = path.split('.').map(|part| if is_number(part) { ANY_NUMBER } else { part }).collect();
    parts.join(".")
}

/// The paths of the modules around a module, outermost first, and then its own. A list that holds the repeated blocks
/// is left out, since it is never called.
pub(crate) fn enclosing(path: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    let mut has_passed_list = false;
    for (dot, _) in path.match_indices('.') {
        let is_list = !has_passed_list && path[dot + 1..].split('.').next().is_some_and(is_number);
        has_passed_list |= is_list;
        if !is_list {
            paths.push(&path[..dot]);
        }
    }
    paths.push(path);
    paths
}

/// How many scopes name a module where the model's own names are unknown.
const NAMING_SCOPES: usize = 2;

/// Turns the scopes `Model_0/Block_3/Mlp_3/Linear_7` into `Mlp/Linear`. PyTorch's profiler numbers every module, so
/// there a scope without a number is no module.
pub(crate) fn innermost_scopes(path: &str, are_modules_numbered: bool) -> String {
    let mut names = Vec::new();
    for scope in path.split('/') {
        match scope.rsplit_once(['_', '.']) {
            Some((name, number)) if is_number(number) => names.push(name),
            _ if are_modules_numbered => {}
            _ => names.push(scope),
        }
    }
    names[names.len().saturating_sub(NAMING_SCOPES)..].join("/")
}
