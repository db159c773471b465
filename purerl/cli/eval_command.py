"""`purerl eval`."""

import jax
import numpy as np

from purerl.cli.main import Parser
from purerl.core.paths import as_path
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.loading import SavedPolicies
from purerl.training.evaluation import evaluate


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a run folder, its best/, or a checkpoint")
    add("--episodes", type=float, default=128, metavar="N", help="for each seed [128]")
    add("--seed", type=int, metavar="S", help="only the policy of this seed")
    add("--env", metavar="ID", help="another environment with the same spaces")
    add("--sample", action="store_true", help="explore as in training, and do not act greedily")
    parsed = parser.parse(arguments)

    saved = SavedPolicies(as_path("DIR", parsed.directory))
    cfg, options = saved.config(), {"env": parsed.env, "greedy": not parsed.sample}
    with compilation_cache():
        for seed in saved.seeds if parsed.seed is None else [parsed.seed]:
            state = saved.state(cfg, seed)
            played = evaluate(cfg, state, jax.random.key(0), parsed.episodes, **options)
            returns, lengths = np.asarray(played.returns), np.asarray(played.lengths)
            steps = int(state.iteration) * cfg.num_envs * cfg.num_steps
            print(
                f"seed {seed} at {steps:,} steps: return {returns.mean():.5g} "
                f"(deviation {returns.std():.3g}), length {lengths.mean():.5g}, "
                f"over {len(returns)} episodes"
            )
