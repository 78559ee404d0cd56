- id: gradlint
  name: gradlint
  description: Find the in-place write that breaks a PyTorch backward pass
  entry: gradlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
