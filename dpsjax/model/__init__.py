"""What a user declares, and its functions as recorded JAX programs."""
