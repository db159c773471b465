"""A virtual environment for each peer, since they need other versions. All get our JAX."""

import subprocess
import venv
from importlib import metadata

from benchmarks.worker import ROOT

PEERS = {
    "rejax": ("rejax==0.1.3", "gymnax==0.0.9"),
    "sbx": (
        "sbx-rl==0.28.0",
        "gymnasium[mujoco]",
        "mujoco<4",
        "torch==2.13.0",
        "lazy-loader",
        "pillow",
        "tqdm",
    ),
    "flashbax": ("flashbax==0.1.3", "lazy-loader", "pillow", "tqdm"),
    "skrl": ("skrl==2.1.1", "torch==2.13.0", "lazy-loader", "pillow", "tqdm"),
    "rliable": ("rliable==1.2.0", "pandas<3"),
}


def peer_python(peer):
    """The environment's interpreter. It is set up again whenever the requirements change."""
    peer = "sbx" if peer == "sb3" else peer  # SBX brings it.
    folder = ROOT / ".venv-peers" / peer
    python, record = folder / "bin" / "python", folder / "requirements.txt"
    requirements = [*PEERS[peer], *_shared_with_us()]
    if not record.exists() or record.read_text().split() != requirements:
        print(f"Installing {', '.join(requirements)} in {folder.relative_to(ROOT)}", flush=True)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        record.write_text("\n".join(requirements))
    return python


def _shared_with_us():
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    for name in sorted(installed):
        if name in ("jax", "jaxlib", "flax", "optax", "distrax", "numpy", "ml-dtypes", "libtpu"):
            yield f"{name}=={installed[name]}"
        elif name.startswith("jax-cuda") and name.endswith("-plugin"):
            yield f"{name}[with-cuda]=={installed[name]}"
