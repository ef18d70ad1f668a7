"""Makes the fixtures of JAX's memory profile, TensorFlow's saved models, and PyTorch's pages and timelines.

Usage: python tools/make_format_fixtures.py
"""

import gzip
import pickle
import runpy
import tempfile
from pathlib import Path

import jax
import keras
import tensorflow as tf
import torch
from tensorflow.core.profiler.profile_pb2 import Profile
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from torch.cuda import _memory_viz

FIXTURES = Path(__file__).resolve().parents[1] / "tests/fixtures"

# It runs as train.py, and the tests rely on its line numbers.
JAX_PROGRAM = """\
import jax, jax.numpy as jnp
def make_layer():
    return jnp.ones((256, 256))
layers = [make_layer(), make_layer(), make_layer()]
batches = [jnp.ones((8, 256)) for _ in range(4)]
copy = jax.device_put(batches[0], jax.devices()[1])
profile = jax.profiler.device_memory_profile()
"""


def write(name: str, content: bytes) -> None:
    (FIXTURES / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


def write_jax_profile(folder: Path) -> None:
    jax.config.update("jax_num_cpu_devices", 2)
    program = folder / "train.py"
    program.write_text(JAX_PROGRAM)
    variables = runpy.run_path(str(program))
    profile = Profile.FromString(gzip.decompress(variables["profile"]))
    # The stacks must not tell where anything is on this machine.
    for index, text in enumerate(profile.string_table):
        if text.startswith("/"):
            _, packages, inside = text.partition("site-packages/")
            profile.string_table[index] = packages + inside or Path(text).name
    write("xla/live_arrays.prof", profile.SerializeToString())


class Branches(tf.Module):  # type: ignore[misc]
    """Has two signatures, an op with two outputs, a constant inside a branch, and a variable that nothing reads."""

    def __init__(self) -> None:
        self.kernel = tf.Variable(tf.ones((8, 4)), name="kernel")
        self.table = tf.Variable(tf.ones(10, tf.float16), name="table")
        self.unused = tf.Variable(tf.ones(1000), name="unused")

    def rank(self, x: tf.Tensor) -> tf.Tensor:
        _, indices = tf.math.top_k(x @ self.kernel, 3)
        return tf.cond(indices[0, 0] > 0, lambda: indices + tf.constant([[1, 2, 3]] * 2), lambda: indices)

    def look_up(self) -> tf.Tensor:
        return self.table.read_value()


def write_tensorflow_models(folder: Path) -> None:
    layers = [keras.layers.Dense(16, "relu", name="hidden"), keras.layers.Dense(4, name="out")]
    model = keras.Sequential([keras.Input((8,), batch_size=2, name="x"), *layers], name="mlp")
    model.export(folder / "keras", input_signature=[tf.TensorSpec((2, 8), name="x")])
    content = (folder / "keras/saved_model.pb").read_bytes()
    write("tensorflow/keras.saved_model.pb", content)
    write("tensorflow/keras.saved_model.pbtxt", str(SavedModel.FromString(content)).encode())

    function = tf.function(model).get_concrete_function(tf.TensorSpec((None, 8), name="x"))
    frozen = convert_variables_to_constants_v2(function)
    write("tensorflow/frozen.graphdef.pb", frozen.graph.as_graph_def().SerializeToString())

    module = Branches()
    rank = tf.function(module.rank, input_signature=[tf.TensorSpec((2, 8))])
    look_up = tf.function(module.look_up, input_signature=[])
    for name, signatures in [("branches", {"rank": rank, "table": look_up}), ("unsigned", {})]:
        tf.saved_model.save(module, folder / name, signatures)
        write(f"tensorflow/{name}.saved_model.pb", (folder / name / "saved_model.pb").read_bytes())


def write_session_model(folder: Path) -> None:
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 8), name="x")
        y = x @ v1.get_variable("kernel", (8, 4), use_resource=False)
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "session"), {"x": x}, {"y": y})
    write("tensorflow/session.saved_model.pb", (folder / "session/saved_model.pb").read_bytes())


def write_pytorch_files(folder: Path) -> None:
    snapshot = pickle.loads(gzip.decompress((FIXTURES / "pytorch/oom-expandable.pickle.gz").read_bytes()))
    write("pytorch/oom-expandable.html", _memory_viz.trace_plot(snapshot).encode())

    weight = torch.ones(4, 4)
    with torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True) as profile:
        (weight @ weight).relu()
    write("pytorch/profile_plot.html", _memory_viz.profile_plot(profile).encode())
    for name in ["timeline.json", "timeline.raw.json"]:
        profile.export_memory_timeline(str(folder / f"{name}.gz"), "cpu")
        write(f"pytorch/{name}", gzip.decompress((folder / f"{name}.gz").read_bytes()))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_jax_profile(Path(folder))
        write_tensorflow_models(Path(folder))
        write_session_model(Path(folder))
        write_pytorch_files(Path(folder))


if __name__ == "__main__":
    main()
