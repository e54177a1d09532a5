"""Programming tasks: their tests, and the sandbox that runs them."""
