"""`purerl export`."""

from purerl.cli.default_folders import output_file
from purerl.cli.main import Parser
from purerl.experiment.export import export_onnx
from purerl.experiment.runs.policies import load


def main(parser: Parser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="a run folder, its best/, or a checkpoint")
    add("--best", action="store_true", help="the run's best policy, and not its last")
    add("--out", metavar="FILE", help="an .onnx file [policy.onnx, numbered if that is taken]")
    add("--seed", type=int, metavar="S", help="the policy of this seed [the first]")
    add("--history", action="store_true", help="keep the History wrapper's stack in the model")
    parsed = parser.parse(arguments)

    path = output_file(parsed.out, "policy.onnx")
    cfg, state = load(parsed.directory, parsed.seed, best=parsed.best)
    print(f"Saved {export_onnx(cfg, state, path, history=parsed.history)}")
