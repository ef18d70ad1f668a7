"""Asks Keras 3 where its steps end, and which variables are parameters and optimizer state."""

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import imports
from .instances import find_instances
from .sampled_blocks import Label
from .sampled_loop import SampledLoop
from .session import Session


class WatchedMethod:
    """Reports each look-up of a method. Unlike a wrapper, it is in no traceback of an error in that method."""

    def __init__(self, method: Any, on_look_up: Callable[[Any], None]) -> None:
        self.method = method
        self.on_look_up = on_look_up

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None:
            self.on_look_up(instance)
        return self.method.__get__(instance, owner)


class KerasVariables:
    def __init__(self) -> None:
        # These are by id, since a program's class may define equality.
        self.layers = weakref.WeakValueDictionary[int, Any]()
        self.optimizers = weakref.WeakValueDictionary[int, Any]()
        self.running_models = weakref.WeakValueDictionary[int, Any]()

    def labels(self) -> dict[int, Label]:
        """The label of each variable's value, by the id of that array or TensorFlow variable."""
        moved_values = dict(self.moved_values())
        labels = {}
        for variable, label in self.labelled_variables():
            # The public `value` would initialise a variable that has none.
            labels[id(moved_values.get(id(variable), variable._value))] = label
        return labels

    def labelled_variables(self) -> Iterator[tuple[Any, Label]]:
        for layer in list(self.layers.values()):
            for variable in [*layer._trainable_variables, *layer._non_trainable_variables]:
                yield variable, Label("parameters", module_of(variable))
        for optimizer in list(self.optimizers.values()):
            # A slot is named after its parameter, as in `adam/dense_kernel_momentum`.
            parameters = getattr(optimizer, "_trainable_variables", [])
            modules = {parameter.path.replace("/", "_"): module_of(parameter) for parameter in parameters}
            for variable in optimizer._variables:
                yield variable, Label("optimizer-state", module_of_slot(variable.name, modules))

    def moved_values(self) -> Iterator[tuple[int, object]]:
        """While a loop runs on JAX, the model holds its variables' arrays apart from them."""
        for model in list(self.running_models.values()):
            state = getattr(model, "_jax_state", None)
            if not state or model._jax_state_synced:
                continue
            for group in ("trainable_variables", "non_trainable_variables"):
                yield from zip(map(id, getattr(model, group)), state.get(group) or [], strict=False)
            if state.get("optimizer_variables"):
                yield from zip(map(id, model.optimizer.variables), state["optimizer_variables"], strict=False)


def module_of(variable: Any) -> str:
    return ".".join(variable.path.split("/")[:-1])


def module_of_slot(name: str, modules_by_parameter: dict[str, str]) -> str:
    while name and name not in modules_by_parameter:
        name = name.rpartition("_")[0]
    return modules_by_parameter.get(name, "")


class KerasLoops:
    """Each batch of `fit`, `evaluate` and `predict` is a step, except for those that run in the middle of a `fit`."""

    def __init__(self, loop: SampledLoop, variables: KerasVariables) -> None:
        self.loop = loop
        self.variables = variables
        # A `fit` that raises never says that it has ended, but its callbacks are then freed.
        self.training_callbacks = weakref.WeakSet[Any]()
        self.is_first_batch = True

    def on_begin(self, mode: str, callbacks: Any) -> None:
        if mode == "train":
            self.training_callbacks.add(callbacks)
        model = getattr(callbacks, "_model", None)
        if model is not None:
            self.variables.running_models[id(model)] = model
        self.is_first_batch = True

    def on_batch_begin(self, _mode: str, _callbacks: Any) -> None:
        self.loop.begin_marked_step(self.is_first_batch)

    def on_batch_end(self, mode: str, _callbacks: Any) -> None:
        is_counted = mode == "train" or not self.training_callbacks
        self.loop.end_marked_step(is_counted, self.is_first_batch)
        self.is_first_batch = False

    def on_end(self, mode: str, callbacks: Any) -> None:
        self.loop.is_in_marked_step = False
        self.is_first_batch = True
        if mode == "train":
            self.training_callbacks.discard(callbacks)


def attach(backend: str, session: Session, loop: SampledLoop, variables: KerasVariables) -> None:
    """Watches Keras once it is imported, if it runs on this backend."""

    def watch(module_name: str, class_name: str, watchers: dict[str, Callable[[Any], None]]) -> None:
        def on_imported(module: Any) -> None:
            config = sys.modules.get("keras.src.backend.config")
            if config is None or config.backend() != backend:
                return
            owner = getattr(module, class_name)
            for name, watcher in watchers.items():
                session.changes.replace(owner, name, WatchedMethod(vars(owner)[name], session.guarded(watcher)))

        imports.when_imported(module_name, session.guarded(on_imported))

    loops = KerasLoops(loop, variables)
    events = {"begin": loops.on_begin, "batch_begin": loops.on_batch_begin, "batch_end": loops.on_batch_end}
    loop_watchers: dict[str, Callable[[Any], None]] = {}
    for mode in ("train", "test", "predict"):
        for event, watcher in {**events, "end": loops.on_end}.items():
            loop_watchers[f"on_{mode}_{event}"] = partial(watcher, mode)
    watch("keras.src.callbacks.callback_list", "CallbackList", loop_watchers)
    watch("keras.src.layers.layer", "Layer", {"add_weight": partial(remember, variables.layers)})
    optimizer_watchers: dict[str, Callable[[Any], None]] = {"build": partial(remember, variables.optimizers)}
    watch("keras.src.optimizers.base_optimizer", "BaseOptimizer", optimizer_watchers)
    if session.is_region:
        remember_existing(variables.layers, "keras.src.layers.layer", "Layer")
        remember_existing(variables.optimizers, "keras.src.optimizers.base_optimizer", "BaseOptimizer")


def remember_existing(objects: weakref.WeakValueDictionary[int, Any], module_name: str, class_name: str) -> None:
    module = sys.modules.get(module_name)
    if module is not None:
        for instance in find_instances(getattr(module, class_name)):
            remember(objects, instance)


def remember(objects: weakref.WeakValueDictionary[int, Any], instance: object) -> None:
    objects[id(instance)] = instance
