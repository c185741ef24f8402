"""Universal perturbations (patches and noise): training, saving and applying them."""
