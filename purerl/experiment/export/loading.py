"""An exported file as a policy again, so that what is evaluated is what the robot will run."""

import dataclasses
import hashlib
import importlib.util
import json
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import Agent, TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.files import PathLike, as_path, existing, too_large
from purerl.core.rollout import MEMORY, Row
from purerl.core.spaces import MASK, array_dtype
from purerl.core.standard_spaces import from_standard_obs, to_standard_action
from purerl.envs.curricula import with_fixed_options
from purerl.envs.registry import env_of, options_for
from purerl.envs.wrapping import RANDOMIZE, WRAPPER_OPTIONS
from purerl.experiment.configs.as_data import with_arrays
from purerl.experiment.export.named_policy import by_name, open_session
from purerl.experiment.formats import check_format

MAX_BYTES = 2**31  # Protocol buffers hold no more.
_TYPES = {"float": "float32", "double": "float64"}


@dataclasses.dataclass(frozen=True)
class Model:
    """A session of onnxruntime, which compares by its file's contents."""

    digest: str
    session: Any = dataclasses.field(compare=False, repr=False)

    @property
    def inputs(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Of one row."""
        return {x.name: _row_of(x) for x in self.session.get_inputs()}

    @property
    def outputs(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {x.name: _row_of(x) for x in self.session.get_outputs()}

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, jax.Array]:
        """On a batch, from within a compiled program."""
        size, dtypes = len(next(iter(inputs.values()))), self.inputs
        like = {
            name: jax.ShapeDtypeStruct((size, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype))
            for name, x in self.outputs.items()
        }

        def run(inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
            given = {name: np.asarray(x).astype(dtypes[name].dtype) for name, x in inputs.items()}
            outputs = zip(like, self.session.run(list(like), given), strict=True)
            return {name: x.astype(like[name].dtype) for name, x in outputs}

        return jax.pure_callback(run, like, inputs, vmap_method="sequential")


def _row_of(value: Any) -> jax.ShapeDtypeStruct:
    name = value.type.removeprefix("tensor(").removesuffix(")")
    return jax.ShapeDtypeStruct(tuple(value.shape[1:]), np.dtype(_TYPES.get(name, name)))


class OnnxConfig(Config):
    """Its agent only acts, by running `model`."""

    model: Model

    _takes_teams = "whole"

    def build(self, spec: EnvSpec) -> Agent:
        own, model = spec.origin or spec, self.model
        _check_fit(model, own)
        kept = {name: x for name, x in model.inputs.items() if name.startswith("memory.")}

        def init_memory(num_envs: int) -> Any:
            return {k: jnp.zeros((num_envs, *x.shape), array_dtype(x)) for k, x in kept.items()}  # type: ignore[arg-type]

        def act(
            state: TrainState, memory: Any, row: Row, key: jax.Array, *, greedy: bool = False
        ) -> tuple[Any, Row]:
            if not greedy:
                raise ValueError("An ONNX policy is greedy; do not ask it to sample.")
            given = by_name("obs", from_standard_obs(own.observation_space, row["obs"]))
            given |= memory | {"first": row["first"]}
            outputs = model({name: given[name] for name in model.inputs})
            parts = [outputs[name] for name in by_name("action", own.action_space)]
            action = jax.tree.unflatten(jax.tree.structure(own.action_space), parts)
            fields = {"action": to_standard_action(own.action_space, action)}
            following = {name: outputs[f"next_{name}"] for name in kept}
            return following, fields | ({MEMORY: memory} if kept else {})

        def refuse(*_: Any) -> Any:
            raise TypeError("An ONNX policy only acts; to train on, load the run's checkpoint.")

        return Agent(
            init=lambda key: TrainState(spec),
            act=act,
            update=refuse,
            value=refuse,
            init_memory=init_memory,
        )


def _check_fit(model: Model, spec: EnvSpec) -> None:
    given = by_name("obs", spec.observation_space) | by_name("action", spec.action_space)
    for name, x in (model.inputs | model.outputs).items():
        if name.startswith(("obs", "action")) and x.shape != getattr(
            given.get(name), "shape", None
        ):
            shapes = {name: part.shape for name, part in given.items()}
            raise ValueError(
                f"The model's {name} has shape {x.shape}, and env has {shapes}; use the "
                "environment and the wrappers that it was trained in."
            )


class ExportedPolicy:
    """What `SavedPolicies` is to a run folder, for a file of `export_onnx`."""

    seeds = (0,)

    def __init__(self, path: PathLike) -> None:
        self.path = file = existing(as_path("path", path))
        if not importlib.util.find_spec("onnxruntime"):
            raise ValueError(f'{file} needs onnxruntime; run `pip install "purerl[onnx]"`.')
        if (size := file.stat().st_size) > MAX_BYTES:
            raise too_large(file, size, MAX_BYTES)
        content = file.read_bytes()
        try:
            session = open_session(content)
            notes = session.get_modelmeta().custom_metadata_map
            self._version, self._env = int(notes["format"]), notes["env"]
            self._training = json.loads(notes.get("training", "{}"))  # Format 1 has none.
        except Exception as error:  # onnxruntime raises errors of many kinds.
            raise ValueError(
                f"{file} is damaged, or is no model of purerl's ({error!r}); export it again."
            ) from None
        check_format(file, self._version)
        self._model = Model(hashlib.sha256(content).hexdigest(), session)

    def config(self) -> Config:
        read = {name.split(".")[1] for name in self._model.inputs if name.startswith("obs.")}
        return OnnxConfig(
            model=self._model,
            env=self._env,
            env_options=with_arrays(self._training.get("env_options", {})),
            num_envs=self._training.get("num_envs", 1),
            num_steps=1,
            obs_groups={"actor": tuple(sorted(read - {MASK}))} if read else {},
        )

    def state(self, cfg: Config, seed: Any = 0) -> TrainState:
        if missing := [x for x in self._training.get("omitted", ()) if x not in cfg.env_options]:
            warnings.warn(
                f"{self.path} was trained with the options {', '.join(missing)}, which it does not "
                "hold; give them again, or the environment has its defaults.",
                stacklevel=3,
            )
        steps = checks.whole(0)("The model's steps", self._training.get("steps", 0))
        return TrainState(env_of(cfg).spec, iteration=np.int32(min(steps, 2**31 - 1)))


def load_onnx(
    path: PathLike, env: Any = None, env_options: Mapping[str, Any] | None = None
) -> tuple[Config, TrainState]:
    """A file of `export_onnx` as a config and a state, for `evaluate`, `robustness` and `render`.

    onnxruntime computes its actions. The environment is built: by default that of the file's id,
    with those of its options that are numbers. Another `env` keeps its wrappers but
    `Randomize`, and `env_options` set further values. A file may have
    2 GB, and needs the `onnx` extra.
    """
    exported = ExportedPolicy(path)
    cfg = exported.config()
    if env is not None:
        wrappers = {
            k: x for k, x in cfg.env_options.items() if k in WRAPPER_OPTIONS and k != RANDOMIZE
        }
        cfg = cfg.replace(env=env, env_options=options_for(env, cfg) | wrappers)
    cfg = with_fixed_options(cfg, env_options or {})
    return cfg, exported.state(cfg)
