//! The finding that functions are compiled again and again.

use super::{Finding, FindingKind};
use crate::analysis::compilations::{self, Recompiled};
use crate::frameworks::compilers::Compiler;
use crate::units::{format_ns, format_plural};
use crate::{Basis, Recording};

pub(super) fn finding(recording: &Recording) -> Option<Finding> {
    let functions = compilations::recompiled_functions(recording);
    let worst = functions.iter().max_by_key(|function| function.total_ns)?;
    let total_ns = functions.iter().map(|function| function.total_ns).fold(0, u64::saturating_add);
    let step_count = recording.steps.iter().filter(|step| !step.is_warm_up).count() as u64;

    let mut message = describe(worst);
    if step_count > 0 {
        message += &format!(" in {}", format_plural(step_count, "step"));
    }
    message += &format!(", which takes {}.", format_ns(worst.total_ns));
    if functions.len() > 1 {
        let others = format_plural(functions.len() as u64 - 1, "other function");
        message += &format!(" The same happens to {others}, for {}.", format_ns(total_ns - worst.total_ns));
    }
    if recording.steps.is_empty() {
        message += " The recording marks no steps, so this may be warm-up.";
    }
    Some(Finding {
        remedy: Some(remedy(worst.compiler).to_owned()),
        cost_ns: Some(total_ns / step_count.max(1)),
        ..Finding::new(FindingKind::Recompilation, None, message, Basis::Measured)
    })
}

fn describe(recompiled: &Recompiled) -> String {
    let times = if recompiled.count == 1 { "once".to_owned() } else { format_plural(recompiled.count, "time") };
    match (recompiled.compiler, recompiled.function) {
        (_, None) => format!("torch.compile still compiles after the first step, {times}"),
        (Compiler::Dynamo, Some(frame)) => format!("torch.compile recompiles a function (frame {frame}) {times}"),
        (Compiler::Jax, Some(function)) => format!("JAX recompiles {function} {times}"),
        (Compiler::Tensorflow, Some(function)) => format!("TensorFlow retraces {function} {times}"),
    }
}

fn remedy(compiler: Compiler) -> &'static str {
    match compiler {
        Compiler::Dynamo => {
            "Run with TORCH_LOGS=recompiles to see which guard fails. If a size changes, pad it to a few fixed sizes \
             or mark it with torch._dynamo.mark_dynamic. If a Python number changes, pass it as a tensor."
        }
        Compiler::Jax => {
            "Run with JAX_EXPLAIN_CACHE_MISSES=1 to see what changes. Pad the inputs to a few fixed shapes, keep \
             changing values out of static_argnums, and call jax.jit once, outside the loop."
        }
        Compiler::Tensorflow => {
            "Pass tensors instead of Python numbers, and give tf.function an input_signature with None for each size \
             that changes, or reduce_retracing=True. Create the tf.function once, outside the loop."
        }
    }
}
