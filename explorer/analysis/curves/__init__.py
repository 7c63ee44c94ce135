"""The measures of one curve, which is the loss against lr at one memory."""
