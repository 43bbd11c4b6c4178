"""Posterior draws by NUTS and SVI, and what follows from them."""
