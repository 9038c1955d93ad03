site_name: Shapefinder
theme: readthedocs
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/settings_tables.py
validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Install: install.md
  - Tutorial: tutorial.md
  - How to:
      - Use existing TPS files: tps.md
      - Compare groups: statistics.md
      - Read scales from rulers: rulers.md
      - Track animals in video: video.md
      - Search stacks and slides: stacks.md
      - Run a large study: cluster.md
      - Improve poor results: poor-results.md
  - Reference:
      - Widgets: widgets.md
      - Command line: cli.md
      - Python API: api.md
      - Pretrained backbone: backbone.md
      - Formats: formats.md
      - Image files: image-files.md
      - Scales: scales.md
      - Output files: output-files.md
  - About:
      - Method: method.md
      - Benchmark: benchmark.md
      - Architecture: architecture.md
      - Changelog: changelog.md
