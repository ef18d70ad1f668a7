//! Short names for the recordings that are open together.

use hashbrown::HashMap;

/// A joined recording is named after its files, with this between them.
pub const JOINER: &str = " + ";

/// Each recording's name without its folders, except for as many as tell it from the others.
pub fn short_names(names: &[String]) -> Vec<String> {
    let mut short: Vec<String> = names.iter().map(|name| last_components(name, 1)).collect();
    let deepest = names.iter().map(|name| name.split(['/', '\\']).count()).max().unwrap_or(0);
    for depth in 2..=deepest {
        for position in ambiguous_positions(&short, names) {
            short[position] = last_components(&names[position], depth);
        }
    }

    // A browser does not tell the folder of a dropped file, so two may have the very same name.
    let mut counts = HashMap::<String, usize>::new();
    for name in &mut short {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            *name += &format!(" ({count})");
        }
    }
    short
}

/// The positions of the short names that stand for more than one whole name.
fn ambiguous_positions(short: &[String], names: &[String]) -> Vec<usize> {
    let mut meanings = HashMap::<&str, Vec<&str>>::new();
    for (short_name, name) in short.iter().zip(names) {
        meanings.entry(short_name).or_default().push(name);
    }
    let is_ambiguous = |position: &usize| meanings[&*short[*position]].iter().any(|name| *name != names[*position]);
    (0..names.len()).filter(is_ambiguous).collect()
}

/// Cuts each path in a recording's name down to this many components.
fn last_components(name: &str, count: usize) -> String {
    let mut paths = Vec::new();
    for path in name.split(JOINER) {
        match path.rmatch_indices(['/', '\\']).nth(count - 1) {
            Some((separator, _)) => paths.push(&path[separator + 1..]),
            None => paths.push(path),
        }
    }
    paths.join(JOINER)
}

#[cfg(test)]
mod tests {
    #[wasm_bindgen_test::wasm_bindgen_test(unsupported = test)]
    fn folders_stay_only_where_they_tell_names_apart() {
        let names = ["/a/old/run/t.json", "/a/new/run/t.json", "/a/p.json + /a/et.json", "/a/s.pb", "/a/s.pb"];
        let short = super::short_names(&names.map(str::to_owned));
        assert_eq!(short, ["old/run/t.json", "new/run/t.json", "p.json + et.json", "s.pb", "s.pb (2)"]);
    }
}
