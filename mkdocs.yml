site_name: structlens-fast
site_dir: build/site
# Pages open straight from the disk, and load nothing from the network.
use_directory_urls: false
strict: true
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

hooks:
  - tools/docs_hooks.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            heading_level: 3
            inherited_members: [save]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Tasks:
      - analysis.md
      - recording.md
      - figures.md
      - controls.md
      - comparing.md
      - models.md
      - data.md
      - pruning.md
      - pruning-method.md
      - evaluation.md
      - lenses.md
      - trees.md
      - clustering.md
      - edits.md
      - drop-ins.md
      - scaling.md
  - Results:
      - findings.md
      - benchmarks.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/formats.md
      - reference/model-types.md
      - reference/intervals.md
      - reference/papers.md
  - contributing.md
