"""A dataset's spec. `model` needs no library; `loading` reads a YAML file with pydantic."""
