# The Python hooks use the active virtual environment, so they have the same versions as CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types: [python]
      - id: eslint
        name: eslint
        entry: eslint
        language: node
        additional_dependencies: [eslint@9.39.5]
        types: [javascript]
