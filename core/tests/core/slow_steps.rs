//! The findings of recompilation and of nodes that fall back to the CPU.

use crate::support::{assert_says, recording, report};
use highwater_core::export;
use highwater_core::report::{Finding, FindingKind};
use wasm_bindgen_test::wasm_bindgen_test;

const STEP_US: usize = 1_000;

/// The finding of one kind, from a trace that was stored and read again.
fn finding(kind: FindingKind, events: &[String]) -> Option<Finding> {
    let stored = export::highwater(&recording(format!("[{}]", events.join(","))));
    report(stored).findings.into_iter().find(|finding| finding.kind == kind)
}

fn event(category: &str, name: &str, [start_us, duration_us]: [usize; 2], args: &str) -> String {
    format!(
        r#"{{"ph":"X","pid":1,"tid":1,"cat":"{category}","name":"{name}","ts":{start_us},"dur":{duration_us},"args":{{{args}}}}}"#
    )
}

/// Each step has the id of what Dynamo compiles in it, or nothing.
fn dynamo(compiled_ids: &[&str]) -> Option<Finding> {
    let mut events = Vec::new();
    for (step, id) in compiled_ids.iter().enumerate() {
        let start_us = step * STEP_US;
        events.push(event("user_annotation", &format!("ProfilerStep#{step}"), [start_us, STEP_US], ""));
        if !id.is_empty() {
            events.push(event("user_annotation", "_compile.compile_inner (dynamo_timed)", [start_us + 1, 600], ""));
            events.push(event("cpu_op", &format!("Torch-Compiled Region: {id}"), [start_us + 700, 100], ""));
        }
    }
    finding(FindingKind::Recompilation, &events)
}

#[wasm_bindgen_test(unsupported = test)]
fn a_frame_that_dynamo_keeps_compiling_costs_its_compilations() {
    let finding = dynamo(&["0/0", "0/1", "0/2", "0/3"]).unwrap();
    assert_says(&finding.message, "recompiles a function (frame 0) 3 times in 4 steps");
    assert_eq!(finding.cost_ns, Some(3 * 600_000 / 4));
    assert_says(finding.remedy.unwrap(), "TORCH_LOGS=recompiles");
    assert_eq!(dynamo(&["", "2/5"]).unwrap().cost_ns, Some(600_000 / 2));
}

#[wasm_bindgen_test(unsupported = test)]
fn warm_up_and_first_compilations_are_healthy() {
    assert_eq!(dynamo(&["0/0", "0/1", "", ""]), None);
    assert_eq!(dynamo(&["0/0", "1/0", "2/0", "3/0"]), None);
}

/// Two runs of a model whose nodes are each an op, a provider and an output, and take 100 microseconds.
fn fallback(nodes: &[[&str; 3]]) -> Option<Finding> {
    let mut events = Vec::new();
    for start_us in [0, STEP_US] {
        events.push(event("Session", "model_run", [start_us, STEP_US], ""));
        for (position, [op, provider, output]) in nodes.iter().enumerate() {
            let args =
                format!(r#""op_name":"{op}","provider":"{provider}ExecutionProvider","output_type_shape":[{output}]"#);
            events.push(event("Node", &format!("{op}_kernel_time"), [start_us + position * 100, 100], &args));
        }
    }
    finding(FindingKind::CpuFallback, &events)
}

#[wasm_bindgen_test(unsupported = test)]
fn only_real_work_on_the_cpu_beside_an_accelerator_is_a_fallback() {
    let image = r#"{"float":[1,3,64,64]}"#;
    let convolution = ["Conv", "CUDA", image];
    let finding = fallback(&[convolution, ["MemcpyToHost", "CUDA", image], ["Gather", "CPU", image]]).unwrap();
    assert_says(&finding.message, "1 node (Gather) on the CPU instead of CUDAExecutionProvider");
    assert_eq!(finding.cost_ns, Some(200_000));

    assert_eq!(fallback(&[convolution, ["Gather", "CPU", r#"{"int64":[2]}"#]]), None);
    assert_eq!(fallback(&[["Conv", "CPU", image], ["Resize", "CPU", image]]), None);
    assert_eq!(fallback(&[["Conv", "Xnnpack", image], ["Resize", "CPU", image]]), None);
}
