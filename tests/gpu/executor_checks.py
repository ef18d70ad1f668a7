"""Highwater's own CUDA code: the allocators, the executor's kernels, and tuning with cuDNN and cuBLASLt."""

import gzip

from machine import ROOT, Check, require

TOLERANCE = 1e-4
CONVOLUTION = ["conv", "--input", "8x64x56x56", "--filters", "64x64x3x3", "--padding", 1]
PRODUCT = ["matmul", "--m", 1024, "--k", 768, "--n", 3072]
# The stand-in computes on the host.
SMALL_CONVOLUTION = ["conv", "--input", "2x8x9x11", "--filters", "8x8x3x3", "--padding", 1]
SMALL_PRODUCT = ["matmul", "--m", 16, "--k", 32, "--n", 8]


def doctor(here):
    checks = here.ask("doctor", statuses=(0, 1))["checks"]
    here.figures = {check["name"]: f"{check['status']}: {check['detail']}" for check in checks}
    not_ok = [check for check in checks if check["status"] != "ok"]
    assert not not_ok, not_ok


def cuda_tests(here):
    command = [here.machine.binaries / "cuda-tests", "--ignored", "--test-threads=1", "any_driver"]
    summary = here.execute(command, here.machine.driver_variables).strip().splitlines()[-1]
    here.figures["summary"] = summary
    assert " 0 passed" not in summary, summary


def tuner(here):
    convolution = CONVOLUTION if here.is_real else SMALL_CONVOLUTION
    product = PRODUCT if here.is_real else SMALL_PRODUCT
    problems = [[*convolution, "--kind", kind] for kind in ["forward", "backward-data", "backward-filter", "fused"]]
    faults = []
    for problem in [*problems, product]:
        for dtype in ["f32", "f16", "bf16"]:
            [tuning] = here.ask("tune", *problem, "--device", "cuda", "--dtype", dtype)["tuning"]
            title = f"{tuning['problem']['op']} {dtype}"
            times_ns = {each["name"]: each["time_ns"] for each in tuning["candidates"] if each["time_ns"]}
            here.figures[title] = {"fastest": tuning["fastest"], "times_ns": times_ns}
            if len(times_ns) < 2:
                faults.append(f"{title}: no library's algorithm ran")
            for candidate in tuning["candidates"]:
                if candidate["failure"] and candidate["failure"]["kind"] not in ["unsupported", "skipped"]:
                    faults.append(f"{title}: {candidate['name']}: {candidate['failure']['message']}")
    assert not faults, faults


def compare_with_onnx_runtime(here, name, model, inputs, *more_flags):
    import onnx
    import reference_models

    arguments = reference_models.save(model, inputs, here.folder)
    flags = ["--device", "cuda", "--outputs", name, "-o", f"{name}.highwater", "--steps", 5, *more_flags]
    [summary] = here.ask("run", *arguments, *flags)["recordings"]
    errors = []
    for index, wanted in enumerate(reference_models.peer(model).run(None, inputs)):
        got = onnx.numpy_helper.to_array(onnx.load_tensor(here.folder / name / f"output_{index}.pb"))
        errors.append(float(abs(got - wanted).max() / abs(wanted).max()))
    here.figures[name] = {
        "errors": errors,
        "step_ns": summary["time"]["steps"]["median_ns"],
        "tuned_shapes": len(summary["tuning"]),
        "warnings": [warning["message"] for warning in summary["warnings"]],
    }
    assert all(error < TOLERANCE for error in errors), f"{name} differs from ONNX Runtime by {errors}"


def executor_on_transformers(here):
    require("onnx", "onnxruntime", "huggingface_hub")
    import numpy
    import onnx

    tokens = numpy.random.default_rng(0).integers(32, size=(3, 11))
    arrays = {"input_ids": tokens, "attention_mask": (numpy.arange(11) < [[11], [7], [2]]).astype(numpy.int64)}
    for name in ["bert", "gpt2", "llama"]:
        model = onnx.load_from_string(gzip.decompress((ROOT / f"tests/fixtures/onnx/{name}.onnx.gz").read_bytes()))
        compare_with_onnx_runtime(here, name, model, {value.name: arrays[value.name] for value in model.graph.input})


def executor_on_image_models(here):
    require("onnx", "onnxruntime", "huggingface_hub")
    import reference_models

    if not here.is_real:
        # The stand-in would take minutes to tune even one of them.
        compare_with_onnx_runtime(here, "shufflenet", *reference_models.light("shufflenet"), "--tune", "off")
        return
    for name in ["resnet50", "shufflenet", "inception_v1"]:
        compare_with_onnx_runtime(here, name, *reference_models.light(name))


def executor_on_exported_models(here):
    require("onnx", "onnxruntime", "huggingface_hub", "torchvision")
    import vision_models

    for name in vision_models.MODELS if here.is_real else ["unet"]:
        compare_with_onnx_runtime(here, name, *vision_models.exported(name, dynamo=False))


CHECKS = [
    Check("doctor", doctor, needs_whole_card=True),
    Check("cuda-tests", cuda_tests, needs_whole_card=True),
    Check("tuner", tuner, needs_whole_card=True),
    Check("executor-transformers", executor_on_transformers),
    Check("executor-exported-models", executor_on_exported_models),
    Check("executor-image-models", executor_on_image_models, needs_whole_card=True),
]
