site_name: rapcal_hf
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - check.md
      - calibrate.md
      - teachers.md
      - train.md
      - fine_tune.md
      - answer.md
      - best_of.md
      - abstain.md
      - evaluate.md
      - grade.md
      - data.md
      - outputs.md
      - api.md
      - serve.md
      - routes.md
      - monitor.md
      - share.md
      - reward.md
      - scale.md
      - speed.md
      - gpu.md
      - calibrators.md
      - compare.md
  - Tasks:
      - chat.md
      - choice.md
      - json.md
      - reasoning.md
  - Reference:
      - glossary.md
      - method.md
      - results.md
      - architecture.md
      - reference.md
theme:
  name: readthedocs
  highlightjs: false
extra_css:
  - tables.css
markdown_extensions:
  - pymdownx.superfences
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/fence_doctests.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
