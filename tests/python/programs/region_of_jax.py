"""Records regions of a JAX function that was compiled before them."""

import jax
from region_checks import MIB, measured_roles, memory_of, phase_peaks, process_state, summary_of

import highwater

traced_shapes = []


@jax.jit
def step(params, batch):
    traced_shapes.append(batch.shape)
    gradients = jax.grad(lambda params: jax.numpy.tanh(batch @ params["weight"]).sum())(params)
    return {"weight": params["weight"] - gradients["weight"]}


params = {"weight": jax.numpy.ones((512, 512))}
batch = jax.numpy.ones((1024, 512))
params = step(params, batch)
before = process_state()
for steps in (1, 4):
    with highwater.record() as recording:
        highwater.mark("train")
        for _ in range(steps):
            params = step(params, batch)
        highwater.mark("eval")
        jax.numpy.ones((256, 512))
    summary = summary_of(recording, at="eval")
    memory = memory_of(summary, "arrays on cpu:0")
    assert phase_peaks(memory)["train"] > phase_peaks(memory)["eval"] >= 3.5 * MIB
    assert memory["live_at"]["bytes"] < 3.6 * MIB
    assert measured_roles(memory["live_at"])["parameters"] == MIB
    assert summary["coverage"]["last_timed_step"] == min(steps, 3)
    assert process_state() == before
assert len(traced_shapes) == 1
