"""A model of autograd: memory, version counters, views and graph nodes. It knows no syntax."""
