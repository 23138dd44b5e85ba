site_name: neurometa
site_description: Make a model notice its own mistakes, repair them, and prove that it helped.
strict: true
hooks: [docs/generated_pages.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

# The hook adds the reference and the examples.
nav:
  - Start:
      - index.md
      - concepts.md
      - certificates.md
      - guarantee.md
  - Finding and repairing errors:
      - cues.md
      - rules.md
      - suggested-rules.md
      - debugging-rules.md
      - scenes.md
      - reasoners.md
      - text.md
      - hierarchies.md
      - learned-rules.md
  - Judging the result:
      - report.md
      - review.md
      - analysis.md
  - In your project:
      - pytorch.md
      - command-line.md
      - files.md
      - serving.md
  - Spending compute, labels and trust:
      - cascades.md
      - hd-glue.md
      - drift.md
      - active-learning.md
      - federated.md
  - Learning with knowledge:
      - nasr.md
      - abductive-learning.md
      - new-concepts.md
      - language.md
  - The project:
      - reference.md
      - extending.md
      - architecture.md
      - benchmarks.md
      - speed.md
      - data.md
