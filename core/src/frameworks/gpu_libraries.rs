//! What GPU and communication libraries call their kernels, and what accelerators are called.
//!
//! The tables hold names in the form that [`words_of`] gives, so one entry matches `AllReduce` and `all-reduce` alike.

/// Every kernel of these libraries communicates.
const COMMUNICATION_LIBRARIES: [&str; 17] = [
    "nccl",
    "rccl",
    "msccl",
    "oneccl",
    "hccl",
    // DeepEP, whose namespaces are also found without the library's own.
    "deep_ep_",
    "hybrid_ep_",
    "internode_",
    "intranode_",
    // NVSHMEM's collectives have no prefix, as in `barrier_on_stream_kernel`.
    "nvshmem",
    "rocshmem",
    "on_stream_kernel",
    // The custom all-reduces of vLLM, SGLang and AITER.
    "cross_device_reduce",
    "quickreduce",
    // PyTorch's symmetric memory.
    "symmetric_memory_",
    "multimem_",
    // Transformer Engine.
    "userbuffers_",
];

/// The collectives whose names no local op has. A plain reduce, gather, scatter or broadcast is usually local.
const COLLECTIVES: [&str; 10] = [
    "all_reduce",
    "allreduce",
    "all_gather",
    "allgather",
    "all_to_all",
    "alltoall",
    "reduce_scatter",
    "reducescatter",
    "collective_permute",
    "collective_broadcast",
];

/// These kernels compute, though a collective may be in their names. Inductor and XLA name a fusion after the ops in
/// and around it, and a matrix product with a fused collective hides that collective.
const COMPUTING_KERNELS: [&str; 8] =
    ["triton_poi_", "triton_red_", "triton_per_", "triton_tem_", "loop_", "input_", "gemm_", "matmul_"];

/// The kernel with which DeepEP counts the local tokens for each expert.
const DEEP_EP_LAYOUT_KERNEL: &str = "get_dispatch_layout";

/// The backends of `torch.distributed` that communicate on the host, with spans such as `gloo:all_reduce`. NCCL's spans
/// on the host only enqueue its kernels.
const HOST_BACKENDS: [&str; 2] = ["gloo:", "mpi:"];

/// Whether a kernel exchanges data with other devices, as an all-reduce does.
pub(crate) fn is_communication_kernel(name: &str) -> bool {
    let words = words_of(&own_name(name));
    let has = |part: &&str| words.match_indices(part).any(|(start, _)| words[..start].ends_with('_'));
    if has(&DEEP_EP_LAYOUT_KERNEL) {
        return false;
    }
    COMMUNICATION_LIBRARIES.iter().any(has) || (COLLECTIVES.iter().any(has) && !COMPUTING_KERNELS.iter().any(has))
}

/// Whether a span on the host lasts as long as a collective that the host itself carries out.
pub(crate) fn is_host_collective(name: &str) -> bool {
    HOST_BACKENDS.iter().any(|backend| name.starts_with(backend))
}

/// A kernel's name without its arguments, whose types and names say nothing of what the kernel does.
pub(crate) fn own_name(name: &str) -> String {
    // A TPU's kernel may be a whole HLO instruction, as in "%psum.1 = f32[8] all-reduce(%fusion.2)".
    if let Some((_, instruction)) = name.split_once(" = ") {
        let calls = instruction.split(' ').filter_map(|word| word.split_once('('));
        let mut callees = calls.map(|(callee, _)| callee);
        let is_opcode = |callee: &&str| !callee.is_empty() && !callee.contains(['[', '{']);
        return callees.find(is_opcode).unwrap_or(name).to_owned();
    }
    let mut name = name.replace("(anonymous namespace)", "").replace("<unnamed>", "");
    if let Some(arguments_start) = name.find(['<', '(']) {
        name.truncate(arguments_start);
    }
    name
}

/// A name in lower case, with an underscore on either side of each word. Digits divide words, as in a mangled name.
fn words_of(name: &str) -> String {
    let mut words = String::from("_");
    let mut follows_lower_case = false;
    for character in name.chars() {
        let is_letter = character.is_ascii_alphabetic();
        let ends_word = !is_letter || (follows_lower_case && character.is_ascii_uppercase());
        if ends_word && !words.ends_with('_') {
            words.push('_');
        }
        if is_letter {
            words.push(character.to_ascii_lowercase());
        }
        follows_lower_case = character.is_ascii_lowercase();
    }
    words + "_"
}

/// What a sentence calls an accelerator: "GPU", "TPU" or "device". Only sources of GPU kernels leave it unnamed.
pub(crate) fn accelerator_noun(device: Option<&str>) -> &'static str {
    let Some(device) = device else { return "GPU" };
    let device = device.to_ascii_lowercase();
    if device.contains("tpu") {
        "TPU"
    } else if ["gpu", "cuda", "hip", "xpu"].iter().any(|kind| device.contains(kind)) {
        "GPU"
    } else {
        "device"
    }
}
