//! FLOPs, categories, rates and the findings about a device's work, on PyTorch profiles.

use crate::support::{assert_says, recording, report};
use crate::time::MS;
use crate::traces::span;
use highwater_core::cards::Card;
use highwater_core::cost::LocalCostModel;
use highwater_core::report::{Bound, Category, CategoryTime, Finding, FindingKind, Options, Report};
use serde_json::{Value, json};
use wasm_bindgen_test::wasm_bindgen_test;

const BF16: &str = "c10::BFloat16";
const GEMM: &str = "sm90_xmma_gemm_bf16bf16";

/// One step on one GPU, which runs each op's kernel as soon as it has finished the one before.
struct Profile {
    events: Vec<Value>,
    host_us: u64,
    device_us: u64,
    gpu: Value,
}

impl Profile {
    fn on(name: &str, multiprocessors: u32) -> Self {
        let gpu = json!({"id": 0, "name": name, "numSms": multiprocessors, "totalGlobalMem": 30u64 << 30});
        Self { events: Vec::new(), host_us: 1, device_us: 10, gpu }
    }

    fn on_h100() -> Self {
        Self::on("NVIDIA H100 80GB HBM3", 132)
    }

    /// Adds a span on the host around whatever `inside` adds.
    fn within(&mut self, category: &str, name: &str, args: Value, inside: impl FnOnce(&mut Self)) {
        let start_us = self.host_us;
        self.host_us += 1;
        inside(self);
        self.host_us += 1;
        self.events.push(span(category, name, [1, start_us, self.host_us - start_us], args));
    }

    fn launch(&mut self, kernel: &str, duration_us: u64) {
        let args = json!({"device": 0, "correlation": self.host_us});
        self.within("cuda_runtime", "cudaLaunchKernel", args.clone(), |_| {});
        self.device_us = self.device_us.max(self.host_us);
        self.events.push(span("kernel", kernel, [7, self.device_us, duration_us], args));
        self.device_us += duration_us;
    }

    fn op(&mut self, name: &str, args: Value, kernel: &str, duration_us: u64) {
        self.within("cpu_op", name, args, |profile| profile.launch(kernel, duration_us));
    }

    fn matmul(&mut self, dtype: &str, [rows, depth, columns]: [u64; 3], kernel: &str, duration_us: u64) {
        self.op("aten::mm", inputs(dtype, json!([[rows, depth], [depth, columns]])), kernel, duration_us);
    }

    fn text(&self) -> String {
        let mut events = self.events.clone();
        events.push(span("user_annotation", "ProfilerStep#1", [1, 0, self.host_us + 1], json!({})));
        json!({"deviceProperties": [self.gpu], "traceEvents": events}).to_string()
    }

    fn report(&self) -> Report {
        report(self.text())
    }
}

/// An op's arguments. A list of sizes is a tensor, and a string is any other value as Python prints it.
fn inputs(dtype: &str, arguments: Value) -> Value {
    let arguments = arguments.as_array().unwrap();
    let each = |of_tensor: &dyn Fn(&Value) -> Value, of_value: &dyn Fn(&Value) -> Value| -> Vec<Value> {
        arguments.iter().map(|one| if one.is_array() { of_tensor(one) } else { of_value(one) }).collect()
    };
    json!({
        "Input Dims": each(&Value::clone, &|_| json!([])),
        "Input type": each(&|_| json!(dtype), &|_| json!("Scalar")),
        "Concrete Inputs": each(&|_| json!(""), &Value::clone),
    })
}

fn category(report: &Report, name: Category) -> &CategoryTime {
    report.time.categories.iter().find(|category| category.name == name).unwrap()
}

fn finding(report: &Report, kind: FindingKind) -> Option<&Finding> {
    report.findings.iter().find(|finding| finding.kind == kind)
}

#[wasm_bindgen_test(unsupported = test)]
fn each_formula_gives_the_flops_and_bytes_of_a_call() {
    let strided = json!([[2, 4, 9, 9], [6, 2, 3, 3], "", "[2, 2]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "2"]);
    let weight_gradient_only =
        json!([[2, 6, 5, 5], [2, 4, 9, 9], [6, 2, 3, 3], "", "", "", "", "False", "", "2", "[False, True, False]"]);
    let attention = json!([[1, 4, 8, 16], [1, 2, 10, 16], [1, 2, 10, 32], "0.", "False"]);
    let cases = [
        ("aten::addmm", json!([[5], [2, 3], [3, 5], "1", "1"]), 2 * 2 * 3 * 5, 6 + 15 + 10),
        ("aten::bmm", json!([[7, 2, 3], [7, 3, 5]]), 2 * 7 * 2 * 3 * 5, 7 * (6 + 15 + 10)),
        ("aten::convolution", strided, 2 * (2 * 5 * 5) * 108, 648 + 108 + 300),
        ("aten::convolution_backward", weight_gradient_only, 2 * (2 * 5 * 5) * 108, 300 + 648 + 108),
        ("aten::_scaled_dot_product_flash_attention", attention, 2 * 4 * 8 * 10 * (16 + 32), 512 + 320 + 640 + 1024),
        ("aten::mul_", json!([[4, 1], [6]]), 24, 4 + 6 + 24),
        ("aten::exp", json!([[24], [24]]), 24, 24 + 24),
        ("aten::zero_", json!([[4, 6]]), 0, 24),
        ("aten::sum", json!([[4, 6], "[0]"]), 24, 24),
        ("triton_poi_fused_embedding_0", json!([[1000, 8], [16], "16"]), 16, 16 + 16),
    ];
    for (op, arguments, flops, elements) in cases {
        let mut profile = Profile::on_h100();
        profile.op(op, inputs("float", arguments), "kernel", 10);
        let row = &profile.report().time.top_op_shapes[0];
        assert_eq!((row.flops, row.bytes), (Some(flops), Some(elements * 4)), "{op}");
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn absurd_shapes_leave_the_work_unknown_or_at_its_limit() {
    let huge = i64::MAX;
    for op in ["aten::mm", "aten::convolution", "aten::index_select", "aten::add", "triton_red_fused_0"] {
        for arguments in [
            json!([]),
            json!([[], [], []]),
            json!([[huge, huge, huge], [huge, huge, 0], [-5], "[0]", "[0]", "[0]", "False"]),
        ] {
            let mut profile = Profile::on_h100();
            profile.op(op, inputs("float", arguments), "kernel", 10);
            assert_eq!(profile.report().time.top_op_shapes[0].total_ns, 10_000);
        }
    }
}

#[wasm_bindgen_test(unsupported = test)]
fn a_product_counts_once_in_the_type_that_autocast_gave_it() {
    let shapes = json!([[64, 32], [32, 16]]);
    let mut profile = Profile::on_h100();
    profile.within("cpu_op", "aten::matmul", inputs("float", shapes.clone()), |profile| {
        profile.within("cpu_op", "aten::mm", inputs("float", shapes.clone()), |profile| {
            profile.op("aten::copy_", json!({}), "void vectorized_elementwise_kernel<4, to_bf16>(int)", 3);
            profile.within("cpu_op", "aten::mm", inputs(BF16, shapes), |profile| {
                profile.launch(GEMM, 20);
                profile.launch("void splitKreduce_kernel<32>(int)", 5);
            });
        });
    });
    let report = profile.report();
    let matmul = category(&report, Category::Matmul);
    assert_eq!((matmul.count, matmul.total_ns, matmul.flops), (2, 25_000, Some(2 * 64 * 32 * 16)));
    assert_eq!(category(&report, Category::Elementwise).total_ns, 3_000);
    assert_eq!(report.time.top_op_shapes[0].inputs, ["bfloat16[64, 32]", "bfloat16[32, 16]"]);
    assert_eq!(report.time.top_kernels[2].op.as_deref(), Some("aten::copy_"));

    let recording = recording(profile.text());
    let costs = LocalCostModel::from_recording(&recording);
    assert!(costs.nodes().map(|(_, cost)| cost.flops()).eq([matmul.flops]));
}

#[wasm_bindgen_test(unsupported = test)]
fn an_op_is_compared_with_the_rate_that_limits_it() {
    let mut profile = Profile::on_h100();
    profile.matmul(BF16, [10_000, 10_000, 9_894], GEMM, 4_000);
    profile.op("aten::zero_", inputs("float", json!([[837_500_000]])), "fill", 1_250);
    let time = profile.report().time;
    let [product, fill] = &time.top_op_shapes[..] else { panic!() };
    assert_eq!((product.bound, product.above_bound_ns), (Some(Bound::Compute), Some(2 * MS)));
    assert_eq!(product.flops_per_second, Some(494_700_000_000_000));
    assert_eq!((fill.bound, fill.efficiency.unwrap().get()), (Some(Bound::Memory), 0.8));

    let roofline = time.roofline.unwrap();
    let expected_mfu = 2e6 / time.steps.unwrap().median_ns as f64;
    assert!((roofline.mfu.unwrap().get() - expected_mfu).abs() < 1e-9);

    let mut options = Options::default();
    options.card = Card::named("mi300x").ok();
    let roofline = Report::with(&recording(profile.text()), &options).time.roofline.unwrap();
    assert_eq!(roofline.peak_flops_per_second, Some(1_307_400_000_000_000));
}

#[wasm_bindgen_test(unsupported = test)]
fn a_card_is_known_only_if_it_has_the_tables_rates() {
    let key =
        |name, multiprocessors, gib: u64| Some(Card::described_as(name, Some(multiprocessors), Some(gib << 30))?.key);
    assert_eq!(key("NVIDIA A100-PG509-200", 108, 39), Some("a100-40gb"));
    assert_eq!(key("NVIDIA A800 80GB PCIe", 108, 79), Some("a100-80gb"));
    assert_eq!(key("AMD Radeon Graphics", 104, 63), Some("mi250"));
    assert_eq!(key("", 304, 191), Some("mi300x"));
    assert_eq!(key("NVIDIA H100 PCIe", 114, 79), None);
    assert_eq!(key("NVIDIA H100 NVL", 132, 93), None);
    assert_eq!(key("NVIDIA H100 80GB HBM3", 60, 39), None);
    assert_eq!(key("AMD Instinct MI325X", 304, 255), None);
}

#[wasm_bindgen_test(unsupported = test)]
fn a_model_that_runs_inside_the_optimizers_step_is_not_the_optimizers_work() {
    let mut profile = Profile::on_h100();
    profile.within("user_annotation", "Optimizer.step#Adam.step", json!({}), |profile| {
        profile.within("python_function", "nn.Module: Linear_3", json!({}), |profile| {
            profile.op("aten::mm", json!({"Sequence number": 5}), GEMM, 10);
        });
        let backward = json!({"Sequence number": 5, "Fwd thread id": 1});
        profile.within("cpu_op", "autograd::engine::evaluate_function: MmBackward0", backward, |profile| {
            profile.op("aten::mm", json!({}), GEMM, 20);
        });
        profile.op("aten::add_", json!({}), "add", 4);
    });
    let report = profile.report();
    let matmul = category(&report, Category::Matmul);
    assert_eq!((matmul.total_ns, matmul.backward_ns, matmul.flops), (30_000, 20_000, None));
    assert_eq!(category(&report, Category::Optimizer).total_ns, 4_000);
    let module = &report.time.top_modules[0];
    assert_eq!((module.name.as_str(), module.forward_ns, module.backward_ns), ("Linear", 10_000, 20_000));
    assert!(report.missing.iter().any(|missing| missing.message.contains("record_shapes=True")));
}

fn healthy() -> Profile {
    let mut profile = Profile::on_h100();
    for _ in 0..4 {
        profile.matmul(BF16, [8192, 8192, 8192], GEMM, 1_500);
        profile.op("aten::gelu", inputs(BF16, json!([[8192, 8192]])), "gelu", 100);
    }
    profile
}

#[wasm_bindgen_test(unsupported = test)]
fn a_healthy_step_has_no_finding() {
    assert_eq!(healthy().report().findings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn elementwise_ops_are_a_finding_unless_they_are_compiled() {
    let with_kernels = |kernel: &str| {
        let mut profile = healthy();
        for op in ["aten::mul", "aten::add", "aten::tanh"].repeat(2) {
            profile.op(op, inputs(BF16, json!([[8192, 8192]])), kernel, 1_000);
        }
        profile.report()
    };
    let eager = with_kernels("elementwise_kernel");
    assert_eq!(finding(&eager, FindingKind::ElementwiseBound).unwrap().cost_ns, Some(6_400_000));
    assert_eq!(with_kernels("triton_poi_fused_0").findings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn attention_is_unfused_if_one_product_writes_the_scores_and_another_reads_them() {
    let with_second_product = |left: Value| {
        let mut profile = healthy();
        profile.op("aten::bmm", inputs(BF16, json!([[32, 1024, 64], [32, 64, 1024]])), GEMM, 100);
        profile.op("aten::_softmax", inputs(BF16, json!([[4, 8, 1024, 1024], "-1"])), "softmax", 900);
        profile.op("aten::bmm", inputs(BF16, json!([left, [32, 1024, 64]])), GEMM, 100);
        profile.report()
    };
    let unfused = with_second_product(json!([32, 1024, 1024]));
    let found = finding(&unfused, FindingKind::UnfusedAttention).unwrap();
    assert_says(&found.message, "bfloat16[4, 8, 1024, 1024]");
    assert!((MS..1_100_000).contains(&found.cost_ns.unwrap()));
    assert_eq!(with_second_product(json!([32, 8, 1024])).findings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn an_odd_size_is_a_finding_only_if_it_slows_the_product() {
    let with_head = |kernel: &str, duration_us| {
        let mut profile = healthy();
        profile.matmul(BF16, [8192, 1024, 50_257], kernel, duration_us);
        profile.report()
    };
    for kernel in ["cutlass_75_tensorop_bf16_s1688gemm_align1", GEMM] {
        let slow = with_head(kernel, 5_000);
        let found = finding(&slow, FindingKind::UnalignedMatmul).unwrap();
        assert_says(found.remedy.as_ref().unwrap(), "from 50,257 to 50,304");
    }
    assert_eq!(with_head(GEMM, 1_300).findings, []);
    assert_eq!(with_head("cutlass_80_tensorop_bf16_s16816gemm_align8", 5_000).findings, []);
}

#[wasm_bindgen_test(unsupported = test)]
fn full_precision_is_told_by_the_kernel_and_the_remedy_fits_the_card() {
    let remedy = |mut profile: Profile, kernel: &str| {
        profile.matmul("float", [4096, 4096, 4096], kernel, 10_000);
        finding(&profile.report(), FindingKind::FullPrecisionMatmul)?.remedy.clone()
    };
    assert_says(remedy(Profile::on_h100(), "sm80_xmma_gemm_f32f32_ffma").unwrap(), "set_float32_matmul_precision");
    assert_says(remedy(Profile::on("Tesla T4", 40), "unknown").unwrap(), "torch.float16");
    assert_eq!(remedy(Profile::on_h100(), "sm90_xmma_gemm_f32f32_tf32f32"), None);
    assert_eq!(remedy(Profile::on_h100(), "unknown"), None);
    assert_eq!(remedy(Profile::on("A new card", 1), "unknown"), None);
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "needs the corpus"]
fn the_corpus_has_little_other_work_and_no_step_beats_its_bound() {
    let mut bounded = 0;
    for (name, trace) in crate::support::corpus_files("pytorch/kineto", ".pt.trace.json") {
        let time = report(trace).time;
        let other = time.categories.iter().find(|category| category.name == Category::Other);
        assert!(other.map_or(0, |other| other.total_ns) * 100 < time.gpu_busy_ns.unwrap() * 3, "{name}");
        if let Some(least_ns) = time.roofline.and_then(|roofline| roofline.least_step_ns) {
            let steps = time.steps.map_or(1, |steps| steps.count);
            assert!(least_ns * steps <= time.kernel_ns.unwrap(), "{name}");
            bounded += 1;
        }
    }
    assert!(bounded >= 10);
}
