site_name: klplug
site_dir: build/docs
use_directory_urls: false # the site works from file:// URLs
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # it loads from a CDN; Pygments highlights at build time instead
  navigation_depth: 3
extra_css: [site.css]
hooks: [docs/mkdocs_hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [klplug_builtin]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Guide:
      - data.md
      - data-checks.md
      - backtests.md
      - limits.md
      - costs.md
      - model.md
      - strategies.md
      - signals.md
      - fusion.md
      - sweeps.md
      - reports.md
      - live.md
      - plugins.md
      - verification.md
      - moving-over.md
  - Reference:
      - reference.md
      - hooks.md
      - command-line.md
  - Results:
      - lemmas.md
      - conjectures.md
      - out-of-sample.md
      - performance.md
  - Development:
      - architecture.md
      - contributing.md
