site_name: offline_rep
site_description: A benchmark for representation learning in offline reinforcement learning
use_directory_urls: false  # So that site/index.html opens without a web server.
exclude_docs: hooks/

theme:
  name: material
  font: false  # The site loads nothing from the network.
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [style.css]

nav:
  - Start:
      - Overview: index.md
      - installation.md
      - tutorial.md
      - glossary.md
  - Experiments:
      - training.md
      - online.md
      - grids.md
      - reports.md
      - exporting.md
      - python.md
      - extending.md
  - Data:
      - built_in.md
      - datasets.md
      - importing.md
      - collecting.md
      - reverb.md
  - Methods:
      - methods.md
      - learners.md
      - objectives.md
      - encoders.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - reference/cli.md
      - reference/gin.md
      - reference/api.md
      - architecture.md

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/hooks/references.py, docs/hooks/mathml.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
