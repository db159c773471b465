site_name: purerl
site_description: Functional reinforcement learning in JAX
site_dir: build/manual
use_directory_urls: false # So that the pages open from disk, with no server.

theme:
  name: material
  font: false # The reader's own fonts, and no request to a font service.
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Getting started: index.md
  - Concepts: concepts.md
  - From other libraries: migrating.md
  - Running experiments:
      - Training: training.md
      - Managed runs: runs.md
      - Command line: cli.md
      - Debug a run: debugging.md
      - Scaling: scaling.md
      - Exporting to ONNX: export.md
  - Agents:
      - Algorithms: algorithms.md
      - PPO and A2C: ppo.md
      - Imitation: imitation.md
      - Networks: networks.md
      - Extending: extending.md
  - Tasks:
      - Environments: environments.md
      - Simulators outside JAX: simulators.md
      - The factory: factory.md
      - Driving: driving.md
      - Motion priors: amp.md
  - Reference:
      - API: api.md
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
