"""`purerl eval`."""

import jax
import numpy as np

from purerl.cli.field_flags import add_field_flags, given_fields, whole_number
from purerl.cli.main import Parser
from purerl.core.files import as_path
from purerl.envs.registry import env_of, share_options
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.configs.files import changed
from purerl.experiment.runs.policies import SavedPolicies
from purerl.training.evaluation import evaluate
from purerl.training.states import for_spaces_of


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a run folder, its best/, or a checkpoint")
    add("--best", action="store_true", help="the run's best policy, and not its last")
    add("--episodes", type=whole_number, default=128, metavar="N", help="for each seed [128]")
    add("--seed", type=int, metavar="S", help="only the policy of this seed")
    add("--env", metavar="ID", help="another environment with the same spaces")
    add("--sample", action="store_true", help="explore as in training, and do not act greedily")
    parsed = parser.parse(add_field_flags(parser, arguments, only="env_options"))

    saved = SavedPolicies(as_path("DIR", parsed.directory), best=parsed.best)
    cfg = saved.config()
    own = cfg.env
    if parsed.env is not None:
        kept = cfg.env_options if share_options(parsed.env, cfg.env) else {}
        cfg = cfg.replace(env=parsed.env, env_options=kept)
    cfg = changed(cfg, given_fields(parsed))
    with compilation_cache():
        for seed in saved.seeds if parsed.seed is None else [parsed.seed]:
            state = saved.state(cfg, seed)
            if parsed.env not in (None, own):
                state = for_spaces_of(env_of(cfg).spec, state)
            played = evaluate(
                cfg, state, jax.random.key(0), parsed.episodes, greedy=not parsed.sample
            )
            returns, lengths = np.asarray(played.returns), np.asarray(played.lengths)
            steps = int(state.iteration) * cfg.num_envs * cfg.num_steps
            print(
                f"seed {seed} at {steps:,} steps: return {returns.mean():.5g} "
                f"(deviation {returns.std():.3g}), length {lengths.mean():.5g}, "
                f"over {len(returns)} episodes"
            )
            if means := [f"{name} {_mean(x):.4g}" for name, x in played.extras.items()]:
                print(f"  an episode's extras: {', '.join(means)}")


def _mean(values: jax.Array) -> float:
    """Over the episodes that gave one."""
    given = np.asarray(values)[~np.isnan(np.asarray(values))]
    return float(given.mean()) if len(given) else np.nan
