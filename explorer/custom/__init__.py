"""Users' own classes and functions. Its three parts sit at different heights among the layers."""
