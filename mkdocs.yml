site_name: trio_sse
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: [aclose, receive, receive_nowait]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
            heading_level: 2
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - reading.md
      - clients.md
      - fan-out.md
      - reconnection.md
      - many-streams.md
      - reading-recipes.md
      - without-trio.md
      - llm.md
      - fallback.md
      - gateway.md
      - serving.md
      - listener.md
      - hub.md
      - hub-command.md
      - serving-recipes.md
      - deployment.md
      - testing.md
      - command.md
      - from-httpx-sse.md
  - Reference:
      - errors.md
      - llm-reference.md
      - serving-reference.md
      - hub-reference.md
      - formats.md
      - reading-reference.md
      - reconnection-reference.md
      - api/trio_sse.md
      - api/llm.md
      - api/server.md
      - api/testing.md
  - Background:
      - design.md
      - benchmarks.md
