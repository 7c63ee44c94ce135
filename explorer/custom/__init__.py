"""Running users' modules and optimizers, so that they train as they do in plain torch."""
