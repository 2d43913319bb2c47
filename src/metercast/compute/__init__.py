"""Layer lists and the back ends that run them."""
