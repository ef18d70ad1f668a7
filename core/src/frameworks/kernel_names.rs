//! Short names for kernels, whose own are C++ signatures of up to several thousand characters.

use hashbrown::HashMap;

/// A longer name ends after its tile size, since the rest only lists a library's settings.
const LONGEST_WHOLE_NAME: usize = 40;

/// Kernels that run whichever functor their template is given. Their names end like this.
const GENERIC_KERNELS: [&str; 9] = [
    "elementwise_kernel",
    "elementwise_kernel_manual_unroll",
    "elementwise_kernel_with_index",
    "elementwise_grid_stride_kernel",
    "multi_tensor_apply_kernel",
    "EigenMetaKernel",
    "device_kernel",
    "kentry",
    "kernel_entry",
];
const GENERIC_NAMES: [&str; 4] = ["Kernel", "Kernel2", "kernel", "reduce_kernel"];

/// Words of a template's arguments that do not say what the kernel computes. They begin like this.
const PLUMBING: [&str; 25] = [
    "gpu_kernel_impl",
    "TensorIterator",
    "TensorListMetadata",
    "TensorListScalarListMetadata",
    "FusedOptimizerTensorListMetadata",
    "TensorEvaluator",
    "TensorAssignOp",
    "TensorMap",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "BinaryFunctor",
    "BinaryOp",
    "UnaryOpFunctor",
    "ReduceOp",
    "func_wrapper",
    "enable_sm",
    "lambda",
    "operator",
    "const",
    "unsigned",
    "signed",
    "void",
    "true",
    "false",
    "array",
];
const TYPES: [&str; 13] = [
    "float", "double", "Half", "BFloat16", "__half", "bool", "char", "short", "int", "long", "complex", "Array",
    "Tensor",
];

/// A word of a signature: a name or a number.
struct Word<'a> {
    text: &'a str,
    /// Whether it only qualifies the next word, as a namespace does.
    is_qualifier: bool,
    /// Whether it is among a template's or the function's arguments.
    is_argument: bool,
}

/// The function's own name, or for a generic kernel what it computes, as in `vectorized_elementwise: MulFunctor`.
pub(crate) fn short_name(name: &str) -> String {
    // A TPU's kernel may be a whole HLO instruction, as in "%fusion.2 = f32[8] fusion(%x)".
    if let Some((instruction, _)) = name.split_once(" = ") {
        return instruction.trim_start_matches('%').to_owned();
    }
    let is_signature = name.starts_with("_Z") || name.contains("::") || name.contains('<') || name.ends_with(')');
    // A copy is named in words, as in "Memcpy HtoD (Pageable -> Device)".
    if !is_signature || name.starts_with("Mem") {
        return without_settings(name).to_owned();
    }
    let words = words_of(name);
    let Some(position) = position_of_function(&words) else { return name.to_owned() };
    let function = words[position].text;
    let is_generic = GENERIC_NAMES.contains(&function) || GENERIC_KERNELS.iter().any(|end| function.ends_with(end));
    let functor = words[position + 1..].iter().find(|word| is_telling(word));
    match functor {
        Some(functor) if is_generic => match kind_of_generic(function) {
            Some(kind) => format!("{kind}: {}", without_settings(functor.text)),
            None => without_settings(functor.text).to_owned(),
        },
        _ => without_settings(function).to_owned(),
    }
}

/// A short name for each of some different kernels, no two of them the same.
pub(crate) fn distinct_short_names(names: &[&str]) -> Vec<String> {
    let mut short_names: Vec<String> = names.iter().map(|name| short_name(name)).collect();
    for namesakes in groups_of_equal(&short_names) {
        let details: Vec<Vec<&str>> = namesakes.iter().map(|position| details_of(names[*position])).collect();
        for (position, own) in namesakes.iter().zip(&details) {
            if let Some(detail) = telling_detail(own, &details) {
                short_names[*position] += &format!(" ({detail})");
            }
        }
    }
    for namesakes in groups_of_equal(&short_names) {
        for (number, position) in (1..).zip(namesakes) {
            short_names[position] += &format!(" #{number}");
        }
    }
    short_names
}

/// The positions of each name that occurs more than once.
fn groups_of_equal(names: &[String]) -> Vec<Vec<usize>> {
    let mut positions_by_name = HashMap::<&str, Vec<usize>>::new();
    for (position, name) in names.iter().enumerate() {
        positions_by_name.entry(name).or_default().push(position);
    }
    positions_by_name.into_values().filter(|positions| positions.len() > 1).collect()
}

fn details_of(name: &str) -> Vec<&str> {
    let words = words_of(name).into_iter().filter(|word| !word.is_qualifier);
    let mut details = Vec::new();
    for word in words {
        if word.is_argument { details.push(word.text) } else { details.extend(word.text.split('_')) }
    }
    details
}

/// No more namesakes than this are compared, so that a file of nothing else is still read quickly.
const MAX_COMPARED_NAMESAKES: usize = 16;

/// A detail that one of the namesakes lacks. An element type says the most, and a bare number nothing.
fn telling_detail<'a>(own: &[&'a str], all: &[Vec<&str>]) -> Option<&'a str> {
    let is_shared = |detail: &&str| all.iter().take(MAX_COMPARED_NAMESAKES).all(|other| other.contains(detail));
    let differing = own.iter().copied().filter(|detail| !is_shared(detail) && detail.len() <= LONGEST_WHOLE_NAME / 2);
    differing.filter(|detail| detail.parse::<u64>().is_err()).min_by_key(|detail| !TYPES.contains(detail))
}

fn is_number(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit())
}

fn is_telling(word: &Word) -> bool {
    let is_plumbing = PLUMBING.iter().any(|start| word.text.starts_with(start)) || TYPES.contains(&word.text);
    !word.is_qualifier && !is_plumbing && !is_number(word.text)
}

fn kind_of_generic(function: &str) -> Option<&'static str> {
    if function.contains("elementwise") {
        Some("elementwise")
    } else if function.starts_with("multi_tensor") {
        Some("foreach")
    } else if function.starts_with("reduce") {
        Some("reduce")
    } else {
        None
    }
}

/// The function is the last name outside all brackets. A return type may come before it.
fn position_of_function(words: &[Word]) -> Option<usize> {
    words.iter().rposition(|word| !word.is_argument && !word.is_qualifier)
}

fn without_settings(name: &str) -> &str {
    if name.len() <= LONGEST_WHOLE_NAME {
        return name;
    }
    let mut end = 0;
    for part in name.split('_') {
        end += part.len();
        let is_tile = part.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b'x', b'0'..=b'9']));
        if is_tile {
            return &name[..end];
        }
        end += 1;
    }
    name
}

fn words_of(name: &str) -> Vec<Word<'_>> {
    match name.strip_prefix("_Z") {
        Some(mangled) => mangled_words(mangled),
        None => signature_words(name),
    }
}

fn signature_words(name: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let mut depth = 0usize;
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        let length =
            rest.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(rest.len());
        if let Some(after) = rest.strip_prefix("(anonymous namespace)") {
            rest = after;
        } else if length > 0 {
            let (text, after) = rest.split_at(length);
            words.push(Word { text, is_qualifier: after.starts_with("::"), is_argument: depth > 0 });
            rest = after;
        } else {
            match first {
                '<' | '(' | '[' => depth += 1,
                '>' | ')' | ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            rest = &rest[first.len_utf8()..];
        }
    }
    words
}

/// The names in a mangled symbol, each of which follows its length. Profilers leave a symbol mangled where their
/// demangler has given up or the name was cut short, so this does not attempt the whole grammar.
fn mangled_words(mangled: &str) -> Vec<Word<'_>> {
    let mut words: Vec<Word> = Vec::new();
    let mut is_argument = false;
    let mut rest = mangled;
    while let Some(start) = rest.find(|character: char| character.is_ascii_digit()) {
        let (before, from_digits) = rest.split_at(start);
        let after_digits = from_digits.trim_start_matches(|character: char| character.is_ascii_digit());
        let length = from_digits[..from_digits.len() - after_digits.len()].parse().unwrap_or(usize::MAX);
        is_argument |= !words.is_empty() && !before.is_empty();
        // These digits are a literal, as in `Li256E`, or a substitution, as in `S4_`.
        let is_length = !before.ends_with(['i', 'b', 'j', 'l', 'm', 'S', 'T', 'F']);
        match after_digits.split_at_checked(length) {
            Some((text, after)) if is_length && length > 0 => {
                let is_qualifier = after.starts_with(|next: char| next.is_ascii_digit());
                words.push(Word { text, is_qualifier, is_argument });
                rest = after;
            }
            _ => rest = after_digits,
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::{distinct_short_names, short_name};
    use wasm_bindgen_test::wasm_bindgen_test;

    #[wasm_bindgen_test(unsupported = test)]
    fn a_short_name_says_what_the_kernel_computes() {
        let cases = [
            ("void ns::(anonymous namespace)::pool<float, 4>(int, float const*)", "pool"),
            ("std::enable_if<(8>0), void>::type lib::rms_kernel<c10::Half>(int)", "rms_kernel"),
            ("void at::reduce_kernel<512, at::ReduceOp<float, at::MeanOps<float> > >(int)", "reduce: MeanOps"),
            (
                "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_256x128_64x3_tn_align2>(P)",
                "cutlass_80_tensorop_bf16_s16816gemm_256x128",
            ),
            ("_ZN3lib6detail11scan_kernelIfLi256EEEvPT_", "scan_kernel"),
            ("_ZN4tile6kentryILi2ENS_10FmhaKernelIfEEEEv", "FmhaKernel"),
            ("%fusion.7 = f32[8]{0} fusion(%x)", "fusion.7"),
            ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
            ("_Z99999999999999999999é", "_Z99999999999999999999é"),
        ];
        for (name, expected) in cases {
            assert_eq!(short_name(name), expected);
        }
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn namesakes_are_told_apart_by_type_or_else_by_number() {
        let names = ["void add<float, 2>(int)", "void add<double, 2>(int)", "void mul<2>(int)", "void mul<4>(int)"];
        assert_eq!(distinct_short_names(&names), ["add (float)", "add (double)", "mul #1", "mul #2"]);
    }
}
