"""The peers' own virtual environment. They need an older gymnax, and get our version of JAX."""

import subprocess
import venv
from importlib import metadata

from benchmarks.worker import ROOT

PEERS = ("rejax==0.1.3", "gymnax==0.0.9")
_FOLDER = ROOT / ".venv-peers"


def peer_python():
    """The environment's interpreter. It is set up again whenever the requirements change."""
    python, record = _FOLDER / "bin" / "python", _FOLDER / "requirements.txt"
    requirements = [*PEERS, *_shared_with_us()]
    if not record.exists() or record.read_text().split() != requirements:
        print(f"Installing {', '.join(requirements)} in {_FOLDER.name}", flush=True)
        venv.create(_FOLDER, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        record.write_text("\n".join(requirements))
    return python


def _shared_with_us():
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    for name in sorted(installed):
        if name in ("jax", "jaxlib", "flax", "optax", "distrax", "numpy", "libtpu"):
            yield f"{name}=={installed[name]}"
        elif name.startswith("jax-cuda") and name.endswith("-plugin"):
            yield f"{name}[with-cuda]=={installed[name]}"
