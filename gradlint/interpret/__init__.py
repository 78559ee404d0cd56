"""An abstract interpreter for Python. It knows nothing about torch."""
