"""The sizes at which the kernels change their method or give up. Memory estimates read them too."""

# A direct convolution's work grows with the steps that are kept, and passes an FFT's at this many.
DIRECT_CONVOLUTION_STEPS = 256
# In a CPU's gated scan, a weight's gradient is summed in a vector for each entry. Past this many
# entries those outgrow the cache, and a separate product is as fast.
MOST_WEIGHTS = 128 * 128
# Inputs with at most this many features are projected element-wise, inside the time loop. That
# takes a few multiplications, where reading their projection would take a trip to main memory.
FUSED_DEPTH = 4
# A GPU's program holds all the rows of a head's state. So many leave its tile 16 columns, and with
# fewer the shares of a gradient would outgrow the checkpoints many times.
MOST_KEYS = 256


class DoesNotFit(Exception):
    """A kernel cannot hold operands of this size. The message says what it can hold."""
