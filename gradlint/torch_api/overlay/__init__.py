"""Hand-written models, for what depends on strides, settings or state and so cannot be measured once."""
