site_name: reelwright
site_description: From your own videos to a trained model in one command.
use_directory_urls: false  # so that the built pages also open from a disk

theme:
  name: material
  font: false  # web fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}
extra_css: [theme/style.css]

nav:
  - Home: index.md
  - Concepts: concepts.md
  - Tutorials:
      - Classify clips: tutorial-classify.md
      - Find events: tutorial-events.md
      - Forecast frames: tutorial-forecast.md
      - Segment objects: tutorial-segment.md
  - How to:
      - Bring your data: data.md
      - Label and correct on a page: review.md
      - Use an annotation tool's export: annotations.md
      - Train a classifier: training.md
      - Use the default classifier: probe.md
      - Fine-tune a model: fine-tuning.md
      - Classify by words: zero-shot.md
      - Evaluate, compare and extract features: evaluation.md
      - Label long videos and streams: streams.md
      - Find events in long recordings: events.md
      - Read the scores of events: events-scores.md
      - Use found events: events-outputs.md
      - Train a forecaster: forecast.md
      - Gaps, NetCDF and Zarr: fields.md
      - Segment and track objects: segment.md
      - Measure and cut out tracked objects: tracks.md
      - Export to ONNX: onnx.md
      - Load clips in your own loop: video.md
      - Scale to many GPUs: scaling.md
      - Use object storage: storage.md
      - Manage the cache: cache.md
      - Migrate from another system: migrating.md
  - Reference:
      - Commands and flags: cli.md
      - Python API: api.md
      - Classification models: models.md
      - Output files: outputs.md
      - Pack format: pack-format.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Licences: licences.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/theme/flags.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [src]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false  # each class names its public members
            separate_signature: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
