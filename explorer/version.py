"""The package's version, in the one place that the build and the store both read."""

__version__ = "0.1.0"
