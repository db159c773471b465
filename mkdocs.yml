site_name: purerl
site_description: Functional reinforcement learning in JAX
site_dir: build/manual
use_directory_urls: false # So that the pages open from disk, with no server.

theme:
  name: material
  font: false # The reader's own fonts, and no request to a font service.
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Tutorial: index.md
  - Concepts: concepts.md
  - How to:
      - Train and evaluate: training.md
      - Log, resume and sweep: runs.md
      - Compare methods: comparing.md
      - Use an environment in JAX: environments.md
      - Use a simulator outside JAX: simulators.md
      - Use a benchmark suite: suites.md
      - Train a team of agents: teams.md
      - Change the networks: networks.md
      - Write an algorithm: writing.md
      - Register code, or write a loop: extending.md
      - Debug a run: debugging.md
      - Imitate an expert: imitation.md
      - Add a curriculum or a bonus: curricula.md
      - Train for a robot: robots.md
      - Use several devices: scaling.md
      - Export to ONNX: export.md
      - Come from another library: migrating.md
  - Built-in tasks:
      - The factory: factory.md
      - Driving: driving.md
      - Motion priors: amp.md
  - Reference:
      - Settings and metrics: settings.md
      - Algorithms: algorithms.md
      - PPO and A2C: ppo.md
      - Command line: cli.md
      - API: api.md
      - Parts: parts.md
      - Formats: formats.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
