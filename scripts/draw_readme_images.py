"""Trains the policies that the README shows, and draws docs/images."""

import argparse
import tempfile
from pathlib import Path

from PIL import Image, ImageSequence

import purerl

IMAGES = Path(__file__).parent.parent / "docs" / "images"
HEIGHT, COLORS = 200, 48


def trained(cfg, folder):
    purerl.run(cfg, folder, resume=True)
    return purerl.load(folder)


def draw_curves(folder):
    cfg = purerl.preset("ppo-cartpole").replace(total_timesteps=102_400)
    grid = {"learning_rate": [1e-5, 1e-4, 1e-3, 1e-2]}
    figure = purerl.plot(purerl.sweep(cfg, grid, seeds=8, directory=folder))
    figure.set_size_inches(8, 3)
    figure.axes[0].get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(IMAGES / "curves.png", dpi=100)


def film(name, cfg, state, **options):
    with tempfile.TemporaryDirectory() as folder:
        rendering = purerl.render(cfg, state, Path(folder, "large.gif"), **options)
        with Image.open(rendering.path) as large:
            size = round(large.width * HEIGHT / large.height), HEIGHT
            frames = [
                frame.convert("RGB").resize(size, Image.Resampling.BOX)
                for frame in ImageSequence.Iterator(large)
            ]
    # With one palette, a GIF stores only what changes from frame to frame.
    strip = Image.new("RGB", (size[0], HEIGHT * len(frames)))
    for index, frame in enumerate(frames):
        strip.paste(frame, (0, HEIGHT * index))
    palette = strip.quantize(COLORS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [frame.info["duration"] for frame in frames]
    first.save(
        IMAGES / f"{name}.gif", save_all=True, append_images=rest, duration=durations, loop=0
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="?", type=Path, default="runs/readme", help="finished ones are kept"
    )
    runs = parser.parse_args().runs

    draw_curves(runs / "rates")
    factory = trained(purerl.preset("ppo-factory"), runs / "factory")
    film("factory", *factory, greedy=False, max_steps=150)
    cfg = purerl.preset("shail-roundabout").replace(num_logs=50)
    cfg, state = trained(cfg, runs / "driving")
    unseen = cfg.replace(env_options={**cfg.env_options, "scene_seed": 1000})
    film("driving", unseen, state, fps=5)
    film("humanoid", *purerl.load("pretrained/amp-humanoid-walk-small"), max_steps=100)


if __name__ == "__main__":
    main()
