"""`purerl render`."""

from purerl.cli.default_folders import output_file
from purerl.cli.main import Parser
from purerl.envs.ids import is_host
from purerl.envs.registry import jax_env_of
from purerl.experiment.compilation_cache import compilation_cache
from purerl.experiment.reports.rendering import file_kinds, render
from purerl.experiment.runs.policies import load


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a run folder, its best/, or a checkpoint")
    add("--best", action="store_true", help="the run's best policy, and not its last")
    add("--out", metavar="FILE", help="a .gif or .mp4, or for Brax .html [a new episode.gif]")
    add("--seed", type=int, metavar="S", help="the policy of this seed [the first]")
    add("--episode", type=int, default=0, metavar="N", help="the seed of the episode [0]")
    add("--sample", action="store_true", help="explore as in training, and do not act greedily")
    add("--untrained", action="store_true", help="a fresh policy for the run's config")
    add("--max-steps", type=int, default=1_000, metavar="N", help="[1000]")
    add("--fps", type=float, help="steps shown in a second")
    parsed = parser.parse(arguments)

    cfg, state = load(parsed.directory, parsed.seed, best=parsed.best)
    kinds = [] if is_host(cfg.env) else file_kinds(jax_env_of(cfg))
    with compilation_cache():
        rendering = render(
            cfg,
            None if parsed.untrained else state,
            output_file(parsed.out, f"episode{kinds[0] if kinds else '.gif'}"),
            seed=parsed.episode,
            greedy=not parsed.sample,
            max_steps=parsed.max_steps,
            fps=parsed.fps,
        )
    print(f"Saved {rendering.path}")
